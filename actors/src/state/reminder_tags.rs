//! Keeps other people's text from passing for a reminder.
//!
//! Messages are stored as they were written, and escaped on their way into a request.

use onbook_protocol::{Body, Media, Part, Text};

pub const REMINDER_TAG: &str = "system-reminder";

/// Keeps text from closing the reminder that holds it, or from opening another.
pub fn escape_reminder_tags(text: &str) -> String {
    escape(text, false).unwrap_or_else(|| text.to_owned())
}

/// The message with its reminder tags escaped, if it is a user's or a checkpoint, and has any.
pub fn escaped(body: &Body) -> Option<Body> {
    match body {
        Body::Checkpoint(text) => Some(Body::Checkpoint(escape(text, false)?.into())),
        Body::User(parts) => {
            let escape_at = |index: usize| escape_part(&parts[index], index + 1 < parts.len());
            (0..parts.len()).find_map(escape_at)?;
            let all = (0..parts.len()).map(|at| escape_at(at).unwrap_or_else(|| parts[at].clone()));
            Some(Body::User(all.collect()))
        }
        _ => None,
    }
}

fn escape_part(part: &Part, is_continued: bool) -> Option<Part> {
    match part {
        Part::Text(text) => Some(Part::Text(escape(text, is_continued)?.into())),
        Part::Media(media) => {
            let mut media = Media::clone(media);
            media.name = Some(Text::from(escape(media.name.as_ref()?, false)?));
            Some(Part::Media(media))
        }
    }
}

/// `None` if there is nothing to escape. If the text `is_continued` by another part, the start of a
/// tag at its end counts too.
fn escape(text: &str, is_continued: bool) -> Option<String> {
    let mut escaped = String::new();
    let mut done = 0;
    for (at, _) in text.match_indices('<') {
        let name = text[at + 1..].trim_start_matches(|c: char| c == '/' || c.is_whitespace());
        let length =
            if is_continued { name.len().min(REMINDER_TAG.len()) } else { REMINDER_TAG.len() };
        if name.get(..length).is_some_and(|name| name.eq_ignore_ascii_case(&REMINDER_TAG[..length]))
        {
            escaped.extend([&text[done..at], "&lt;"]);
            done = at + 1;
        }
    }
    (done > 0).then(|| escaped + &text[done..])
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Topic;

    use super::*;
    use crate::fixtures::{id, model_text, reminder_on, synthetic, tool_result, user};

    const TAG: &str = "<system-reminder>";
    const ESCAPED: &str = "&lt;system-reminder>";

    #[test]
    fn only_a_users_message_and_a_checkpoint_are_escaped() {
        let file = |name| Body::User([Part::media(Some(name), "application/pdf", "")].into());
        let cases = [
            (user(TAG), Some(user(ESCAPED))),
            (Body::Checkpoint(TAG.into()), Some(Body::Checkpoint(ESCAPED.into()))),
            (file(TAG), Some(file(ESCAPED))),
            (file("name"), None),
            (user(ESCAPED), None),
            (synthetic(TAG), None),
            (reminder_on(Topic::Mode, TAG), None),
            (model_text(TAG), None),
            (Body::Tool(tool_result(&id("call"), TAG)), None),
        ];
        for (body, expected) in cases {
            assert_eq!(escaped(&body), expected, "{body:?}");
        }
    }

    #[test]
    fn a_tag_cannot_be_split_between_parts() {
        let message =
            |texts: &[&str]| Body::User(texts.iter().map(|&it| Part::Text(it.into())).collect());
        let cases: [(&[&str], Option<&[&str]>); 5] = [
            (&["a <system-", "reminder>"], Some(&["a &lt;system-", "reminder>"])),
            (&["<", "/", "system-reminder>"], Some(&["&lt;", "/", "system-reminder>"])),
            (&["plain", TAG], Some(&["plain", ESCAPED])),
            (&["<system> <é", "b"], None),
            (&["a", "<system-"], None),
        ];
        for (parts, expected) in cases {
            assert_eq!(escaped(&message(parts)), expected.map(message), "{parts:?}");
        }
    }
}
