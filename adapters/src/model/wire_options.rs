//! The switches that change how a request is encoded.

/// One switch. Its value is the letter that stands for it in a stored recipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum WireOption {
    /// User and assistant messages take turns, and no user message follows a tool result.
    AlternatingRoles = b'a',
    /// The cap is called `max_completion_tokens`, not `max_tokens`.
    MaxCompletionTokens = b'c',
    /// The request does not ask for encrypted reasoning.
    NoEncryptedReasoning = b'e',
    /// The request has `cache_control` markers.
    CacheMarkers = b'm',
    /// Reminders and tool changes use the API's mid-conversation forms.
    NativeUpdates = b'n',
    /// Every earlier answer has `reasoning_content`.
    ReasoningContent = b'r',
    /// Calls without a thought signature get a placeholder for one.
    ThoughtSignatures = b's',
    /// The request has no `stream_options`.
    NoStreamOptions = b'u',
}

/// A set of switches, with one bit for each letter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WireOptions(u32);

impl WireOptions {
    pub const fn of(options: &[WireOption]) -> Self {
        match options {
            [] => Self(0),
            [first, rest @ ..] => Self(bit(*first as u8) | Self::of(rest).0),
        }
    }

    pub fn has(self, option: WireOption) -> bool {
        self.0 & bit(option as u8) != 0
    }

    pub fn set(&mut self, option: WireOption, is_on: bool) {
        self.0 &= !bit(option as u8);
        if is_on {
            self.0 |= bit(option as u8);
        }
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn to_letters(self) -> String {
        (b'a'..=b'z').filter(|letter| self.0 & bit(*letter) != 0).map(char::from).collect()
    }

    /// Reads the lower-case letters at the start of `text`, and returns the rest too.
    pub fn from_letters(text: &str) -> (Self, &str) {
        let rest = text.trim_start_matches(|c: char| c.is_ascii_lowercase());
        let letters = text[..text.len() - rest.len()].bytes();
        (Self(letters.fold(0, |bits, letter| bits | bit(letter))), rest)
    }
}

const fn bit(letter: u8) -> u32 {
    1 << (letter - b'a')
}
