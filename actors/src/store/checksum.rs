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
