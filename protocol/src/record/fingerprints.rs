//! Which version of each plugin's text a system prompt has.

use crate::{ids::PluginId, text::Hash};

/// A part of what the model is told that a reminder can replace on its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    /// The skills listing.
    Skills,
    /// The description of the `task` tool, which lists the profiles.
    TaskTool,
    /// A plugin's instructions.
    Plugin(PluginId),
}

/// A short hash of a section's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    pub fn of(text: &str) -> Self {
        let hash = Hash::of(text.as_bytes());
        Self(u64::from_be_bytes(std::array::from_fn(|index| hash.as_bytes()[index])))
    }
}

/// The version of each of some sections. `None` means that the section has been withdrawn.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fingerprints(pub Vec<(Section, Option<Fingerprint>)>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_the_first_64_bits_of_blake3() {
        // BLAKE3's published hash of no input, and a block as format 1 stored it.
        let cases = [
            ("", 0xaf13_49b9_f5f9_a1a6),
            ("<!-- From: plugin style -->\nUse simple words.", 0x09b8_82bf_837d_e7ce),
        ];
        for (text, bits) in cases {
            assert_eq!(Fingerprint::of(text), Fingerprint(bits));
        }
    }
}
