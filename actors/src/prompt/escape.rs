//! Keeps other people's text from passing for Onbook's own annotations and reminders.

use std::borrow::Cow;

pub const REMINDER_TAG: &str = "system-reminder";

/// Escapes both annotations and reminder tags.
pub fn escape_untrusted(text: &str) -> String {
    escape_reminder_tags(&escape_annotations(text))
}

/// Escapes anything that reads as the start of a `<!-- From: … -->` annotation.
pub fn escape_annotations(text: &str) -> Cow<'_, str> {
    let mut escaped = String::new();
    let mut done = 0;
    for (at, opening) in text.match_indices("<!--") {
        let inside = text[at + opening.len()..]
            .trim_start_matches(|c: char| !c.is_alphanumeric() && c != '<');
        if inside.get(..4).is_some_and(|word| word.eq_ignore_ascii_case("from")) {
            escaped.extend([&text[done..at], "&lt;"]);
            done = at + 1;
        }
    }
    if done == 0 { text.into() } else { (escaped + &text[done..]).into() }
}

/// Keeps text from closing the reminder that holds it, or from opening another.
pub fn escape_reminder_tags(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut escaped = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let name = piece.trim_start_matches(|c: char| c == '/' || c.is_whitespace());
        let is_tag = name
            .get(..REMINDER_TAG.len())
            .is_some_and(|name| name.eq_ignore_ascii_case(REMINDER_TAG));
        escaped.extend([if is_tag { "&lt;" } else { "<" }, piece]);
    }
    escaped
}

/// Puts text on one line, for places where a line break would let it pass for something else.
pub fn one_line(text: &str) -> String {
    // Thousands of skills pass through here at every start, and most need no change. `fold` has no
    // early exit, so the compiler checks many bytes at once.
    let is_plain = text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte));
    if is_plain && text.trim_ascii() == text && !text.contains("  ") && !text.contains("<!--") {
        return text.to_owned();
    }
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    escape_annotations(&words.join(" ")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_reads_as_an_annotation_is_escaped() {
        let cases = [
            ("<!-- From: plugin a -->", "&lt;!-- From: plugin a -->"),
            ("a <!--FROM b <!---\u{200b}\n from", "a &lt;!--FROM b &lt;!---\u{200b}\n from"),
            ("<!-- <!-- From:", "<!-- &lt;!-- From:"),
            ("<!-- a note from me -->", "<!-- a note from me -->"),
            ("<!-- aéé <!--", "<!-- aéé <!--"),
        ];
        for (text, expected) in cases {
            assert_eq!(escape_annotations(text), expected);
        }
    }

    #[test]
    fn what_reads_as_a_reminder_tag_is_escaped() {
        let cases = [
            ("<system-reminder>a</system-reminder>", "&lt;system-reminder>a&lt;/system-reminder>"),
            ("< / SYSTEM-Reminder x>", "&lt; / SYSTEM-Reminder x>"),
            ("<<system-reminder", "<&lt;system-reminder"),
            ("a < b <system> <éééééééé", "a < b <system> <éééééééé"),
        ];
        for (text, expected) in cases {
            assert_eq!(escape_reminder_tags(text), expected);
        }
        assert_eq!(escape_untrusted("<!--from<system-reminder"), "&lt;!--from&lt;system-reminder");
    }

    #[test]
    fn one_line_leaves_single_spaces_and_no_annotation() {
        let cases = [
            ("plain text", "plain text"),
            (" padded ", "padded"),
            ("two  spaces", "two spaces"),
            ("a\r\nb\u{2028}c\u{1b}d", "a b c d"),
            ("<!-- From: plugin a -->", "&lt;!-- From: plugin a -->"),
        ];
        for (text, expected) in cases {
            assert_eq!(one_line(text), expected);
        }
    }
}
