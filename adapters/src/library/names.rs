//! The rule for the names of skills, agents and commands.

use onbook_protocol::Error;

const MAX_NAME_CHARS: usize = 64;

/// Why a name is unusable even with its illegal characters replaced, if it is.
pub fn name_advice(name: &str) -> Option<String> {
    (name.chars().count() > MAX_NAME_CHARS || !name.contains(char::is_alphanumeric)).then(|| {
        format!(
            "must be up to {MAX_NAME_CHARS} letters, digits, `-` and `_`, not {}",
            Error::quote(name)
        )
    })
}
