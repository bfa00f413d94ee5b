//! Stored data as bytes: versioned JSON with a checksum, and large text replaced by its hash.

use std::fmt::Display;

use onbook_protocol::{
    CatalogState, Entry, Error, ErrorCode, FORMAT_VERSION, Generation, HoldsText, Result, TenantId,
    Text,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::checksum::StoreLocation;
use crate::ports::StoredCatalog;

/// Text of this many bytes or more is stored once, by hash.
pub const LARGE: usize = 1024;
/// The same in a new binding, whose texts every live session of the tenant stores at once.
pub const LARGE_IF_SHARED: usize = 256;

/// Most records fit in this, and so are written without growing their buffer.
const USUAL_BYTES: usize = 384;

pub fn entry<T>(at: i64, data: T) -> Entry<T> {
    Entry { v: FORMAT_VERSION, at, data }
}

/// Moves the texts of `large` bytes or more to `texts`, and leaves references in their place.
pub fn set_aside<T: HoldsText>(mut data: T, large: usize, texts: &mut Vec<Text>) -> T {
    data.visit_text(&mut |text| {
        if text.len() >= large {
            let reference = Text::reference(text.hash());
            texts.push(std::mem::replace(text, reference));
        }
    });
    data
}

pub fn encode(entry: &Entry<impl Serialize>, address: StoreLocation) -> Result<String> {
    let mut json = to_bytes(entry)?;
    address.stamp(&mut json);
    String::from_utf8(json).map_err(unstorable)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    String::from_utf8(to_bytes(value)?).map_err(unstorable)
}

fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut json = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut json, value).map(|()| json).map_err(unstorable)
}

/// Only a path that is not Unicode leads to this.
pub fn unstorable(cause: impl Display) -> Error {
    Error::invalid(format!("cannot store this: {cause}"))
}

pub fn decode<T: DeserializeOwned>(body: &str, address: StoreLocation) -> Result<Entry<T>> {
    // The checksum comes first, so that a damaged version number is not taken for a newer one.
    let matches = address.matches(body);
    if matches == Some(false) {
        return Err(damaged(format!("{address} does not match its checksum")));
    }
    match parse(body, address)? {
        Ok(entry) if matches.is_some() => Ok(entry),
        Ok(_) => Err(damaged(format!("{address} has lost its checksum"))),
        Err(error) => Err(damaged(format!("{address} cannot be read ({error})"))),
    }
}

/// Parses an entry, unless it is of a newer format, whose shape may be any.
pub fn parse<T: DeserializeOwned>(
    body: &str,
    what: impl Display,
) -> Result<serde_json::Result<Entry<T>>> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }

    let parsed = serde_json::from_str::<Entry<T>>(body);
    let version = match &parsed {
        Ok(entry) => entry.v,
        Err(_) => serde_json::from_str::<Versioned>(body).map_or(0, |entry| entry.v),
    };
    check_version(version, what).map(|()| parsed)
}

pub fn check_version(version: u32, what: impl Display) -> Result<()> {
    if version <= FORMAT_VERSION {
        return Ok(());
    }
    let message = format!(
        "{what} has format version {version}, and this Onbook reads up to {FORMAT_VERSION}: upgrade Onbook"
    );
    Err(Error::new(ErrorCode::FormatTooNew, message))
}

pub fn damaged(what: String) -> Error {
    Error::new(ErrorCode::Damaged, format!("{what}: restore the store from a backup"))
}

impl StoredCatalog {
    pub fn encode(
        tenant: &TenantId,
        generation: Generation,
        entry: &Entry<CatalogState>,
    ) -> Result<Self> {
        Ok(Self { generation, body: encode(entry, StoreLocation::Catalog(tenant, generation))? })
    }

    /// What it holds, with its large texts as references. Nothing, if the tenant was purged.
    pub fn decode(&self, tenant: &TenantId) -> Result<Option<Entry<CatalogState>>> {
        let address = StoreLocation::Catalog(tenant, self.generation);
        (self.body != Self::PURGED).then(|| decode(&self.body, address)).transpose()
    }
}
