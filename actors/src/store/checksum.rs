//! Checksums for stored JSON. An object's last field, `crc`, is the CRC-32 of its location and of
//! the bytes before that field, so an object that is altered or moved no longer matches.
//!
//! This finds accidents. Whoever can write to the store can also work out a checksum.

use std::fmt;

use onbook_protocol::{Generation, Seq, SessionId, TenantId};

const OPENING: &[u8] = br#","crc":""#;
const DIGITS: usize = 8;
const CLOSING: &[u8] = br#""}"#;

/// Where something is stored. It displays as that thing's name.
#[derive(Clone, Copy)]
pub enum StoreLocation<'a> {
    Record(&'a TenantId, &'a SessionId, Seq),
    /// A record in an export, which any tenant may import.
    Exported(&'a SessionId, Seq),
    /// A listing's body holds its session's id.
    Listing(&'a TenantId),
    Catalog(&'a TenantId, Generation),
    Token(&'a TenantId, &'a str),
    Document {
        tenant: &'a TenantId,
        collection: &'a str,
        key: &'a str,
    },
}

impl StoreLocation<'_> {
    /// Adds the checksum to `json`, an object with at least one field.
    pub fn add_checksum(self, json: &mut Vec<u8>) {
        json.pop();
        let digits = self.digits(json);
        for part in [OPENING, &digits, CLOSING] {
            json.extend_from_slice(part);
        }
    }

    /// Whether `json` has the right checksum, or `None` if it has none.
    pub fn matches(self, json: &str) -> Option<bool> {
        let (rest, digits) = json.as_bytes().strip_suffix(CLOSING)?.split_last_chunk()?;
        Some(self.digits(rest.strip_suffix(OPENING)?) == *digits)
    }

    fn digits(self, content: &[u8]) -> [u8; DIGITS] {
        let (kind, names, number) = match self {
            Self::Record(tenant, session, seq) => {
                (b'r', [tenant.as_str(), session.as_str(), ""], seq)
            }
            Self::Exported(session, seq) => (b'e', ["", session.as_str(), ""], seq),
            Self::Listing(tenant) => (b'l', [tenant.as_str(), "", ""], 0),
            Self::Catalog(tenant, generation) => (b'c', [tenant.as_str(), "", ""], generation),
            Self::Token(tenant, id) => (b't', [tenant.as_str(), id, ""], 0),
            Self::Document { tenant, collection, key } => {
                (b'd', [tenant.as_str(), collection, key], 0)
            }
        };
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&[kind]);
        for name in names {
            hasher.update(name.as_bytes());
            hasher.update(&[0]);
        }
        hasher.update(&number.to_le_bytes());
        hasher.update(content);
        let sum = hasher.finalize();
        std::array::from_fn(|at| b"0123456789abcdef"[(sum >> (28 - 4 * at)) as usize & 15])
    }
}

impl fmt::Display for StoreLocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record(_, session, seq) | Self::Exported(session, seq) => {
                write!(f, "record {seq} of session {session}")
            }
            Self::Listing(_) => f.write_str("a session's listing"),
            Self::Catalog(tenant, _) => write!(f, "the plugin state of tenant {tenant}"),
            Self::Token(_, id) => write!(f, "token {id}"),
            Self::Document { tenant, collection, key } => {
                write!(f, "entry {key} in the {collection} of tenant {tenant}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::id;

    fn with_checksum(at: StoreLocation<'_>) -> String {
        let mut json = br#"{"a":1}"#.to_vec();
        at.add_checksum(&mut json);
        String::from_utf8(json).unwrap()
    }

    #[test]
    fn a_line_of_a_format_1_export_matches() {
        let line = r#"{"v":1,"at":1773489600000,"data":{"configured":{"mode":"default"}},"crc":"6c8ec8db"}"#;
        assert_eq!(StoreLocation::Exported(&SessionId::from_bits(1), 12).matches(line), Some(true));
    }

    #[test]
    fn an_object_matches_only_where_it_was_stored() {
        let tenants: [TenantId; 2] = [id("a"), id("ab")];
        let sessions: [SessionId; 2] = [id("bc"), id("c")];
        let [tenant, other] = &tenants;
        let locations = [
            StoreLocation::Record(tenant, &sessions[0], 1),
            StoreLocation::Record(tenant, &sessions[0], 2),
            StoreLocation::Record(tenant, &sessions[1], 1),
            StoreLocation::Record(other, &sessions[1], 1),
            StoreLocation::Exported(&sessions[0], 1),
            StoreLocation::Listing(tenant),
            StoreLocation::Catalog(tenant, 0),
            StoreLocation::Catalog(tenant, 1),
            StoreLocation::Token(tenant, "bc"),
            StoreLocation::Document { tenant, collection: "bc", key: "" },
            StoreLocation::Document { tenant, collection: "b", key: "c" },
        ];
        for (written, from) in locations.into_iter().enumerate() {
            for (read, to) in locations.into_iter().enumerate() {
                assert_eq!(
                    to.matches(&with_checksum(from)),
                    Some(written == read),
                    "{from} as {to}"
                );
            }
        }
    }

    #[test]
    fn an_altered_object_does_not_match_and_a_cut_one_has_no_checksum() {
        let tenant = TenantId::default();
        let at = StoreLocation::Listing(&tenant);
        let json = with_checksum(at);
        assert_eq!(at.matches(&json.replacen('1', "2", 1)), Some(false));
        for length in 0..json.len() {
            assert_eq!(at.matches(&json[..length]), None);
        }
    }
}
