//! The seals of the Responses API: what it needs in order to take an item back.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ItemSeal<'a> {
    /// A reasoning item. The text beside the seal is its summary.
    Encrypted { id: &'a str, data: &'a str },
    /// A reasoning item of a server that shows it in full.
    Plain { id: &'a str },
    /// The `phase` of the message before this seal.
    Phase(&'a str),
}

impl<'a> ItemSeal<'a> {
    pub fn to_stored(self) -> String {
        match self {
            Self::Encrypted { id, data } => format!("encrypted:{}:{data}", id.replace(':', "_")),
            Self::Plain { id } => format!("plain:{id}"),
            Self::Phase(phase) => format!("phase:{phase}"),
        }
    }

    /// `None` for another provider's seal. If `stored` is JSON-escaped, so are the fields.
    pub fn from_stored(stored: &'a str) -> Option<Self> {
        match stored.split_once(':')? {
            ("encrypted", rest) => {
                rest.split_once(':').map(|(id, data)| Self::Encrypted { id, data })
            }
            ("plain", id) => Some(Self::Plain { id }),
            ("phase", phase) => Some(Self::Phase(phase)),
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
            (ItemSeal::Encrypted { id: "rs_1", data: "a:b" }, "encrypted:rs_1:a:b"),
            (ItemSeal::Plain { id: "rs_1" }, "plain:rs_1"),
            (ItemSeal::Phase("commentary"), "phase:commentary"),
        ];
        for (seal, stored) in cases {
            assert_eq!(seal.to_stored(), stored);
            assert_eq!(ItemSeal::from_stored(stored), Some(seal));
        }
        for other in ["", "encrypted:a", "signed:a", "reasoning"] {
            assert_eq!(ItemSeal::from_stored(other), None, "{other:?}");
        }
    }
}
