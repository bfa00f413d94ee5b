//! Checks and changes the texts that the host gives a session.

use onbook_protocol::{Error, Result, SessionContext};

const MAX_TEXTS: usize = 64;
const MAX_NAME_CHARS: usize = 64;
/// For all names and texts together. They are in every request.
const MAX_BYTES: usize = 64 * 1024;

/// The context with `changes`, in which `None` removes a name.
pub fn changed(
    context: Option<&SessionContext>,
    changes: Vec<(String, Option<String>)>,
) -> Result<SessionContext> {
    let mut context = context.cloned().unwrap_or_default();
    for (name, text) in changes {
        if name.trim().is_empty()
            || name.chars().count() > MAX_NAME_CHARS
            || name.contains(char::is_control)
        {
            return Err(Error::invalid(format!(
                "{} is not a name for context: give one line of at most {MAX_NAME_CHARS} characters",
                Error::quote(&name)
            )));
        }
        match text {
            Some(text) => context.insert(name, text.into()),
            None => context.remove(&name),
        };
    }
    let bytes: usize = context.iter().map(|(name, text)| name.len() + text.len()).sum();
    if context.len() > MAX_TEXTS || bytes > MAX_BYTES {
        let message = format!(
            "a session's context may have {MAX_TEXTS} texts, with {MAX_BYTES} bytes in all"
        );
        return Err(Error::too_large(message));
    }
    Ok(context)
}

#[cfg(test)]
mod tests {
    use onbook_protocol::ErrorCode;

    use super::*;
    use crate::fixtures::error_code;

    #[test]
    fn a_change_keeps_the_other_names_and_stays_within_the_limits() {
        let set = |name: &str, text: &str| (name.to_owned(), Some(text.to_owned()));
        let first = changed(None, vec![set("plan", "Free"), set("region", "EU"), set("tier", "1")])
            .unwrap();
        let second =
            changed(Some(&first), vec![set("plan", "Pro"), ("tier".to_owned(), None)]).unwrap();
        let pairs =
            Vec::from_iter(second.iter().map(|(name, text)| (name.as_str(), text.as_str())));
        assert_eq!(pairs, [("plan", "Pro"), ("region", "EU")]);

        let cases = [
            (vec![set(" ", "x")], ErrorCode::InvalidInput),
            (vec![set("a\nb", "x")], ErrorCode::InvalidInput),
            (vec![set("big", &"x".repeat(MAX_BYTES))], ErrorCode::LimitExceeded),
            ((0..MAX_TEXTS).map(|n| set(&n.to_string(), "x")).collect(), ErrorCode::LimitExceeded),
        ];
        for (changes, code) in cases {
            assert_eq!(error_code(changed(Some(&second), changes)), Some(code));
        }
    }
}
