//! The seal of a thinking block: what the Messages API needs in order to accept the block back.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ThinkingSeal<'a> {
    /// A `thinking` block, whose text is stored beside the seal.
    Signed { signature: &'a str },
    /// A `redacted_thinking` block.
    Redacted { data: &'a str },
}

impl<'a> ThinkingSeal<'a> {
    pub fn to_stored(self) -> String {
        match self {
            Self::Signed { signature } => format!("signed:{signature}"),
            Self::Redacted { data } => format!("redacted:{data}"),
        }
    }

    /// `None` for another provider's seal. If `stored` is JSON-escaped, so is the field.
    pub fn from_stored(stored: &'a str) -> Option<Self> {
        match stored.split_once(':')? {
            ("signed", signature) => Some(Self::Signed { signature }),
            ("redacted", data) => Some(Self::Redacted { data }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seals_keep_their_stored_form() {
        let cases = [
            (ThinkingSeal::Signed { signature: "abc" }, "signed:abc"),
            (ThinkingSeal::Signed { signature: "" }, "signed:"),
            (ThinkingSeal::Redacted { data: "signed:a" }, "redacted:signed:a"),
        ];
        for (seal, stored) in cases {
            assert_eq!(seal.to_stored(), stored);
            assert_eq!(ThinkingSeal::from_stored(stored), Some(seal));
        }
    }

    #[test]
    fn other_text_is_not_a_seal() {
        for stored in ["", "signed", "Signed:a", "reasoning", "details:[]"] {
            assert_eq!(ThinkingSeal::from_stored(stored), None, "{stored:?}");
        }
    }
}
