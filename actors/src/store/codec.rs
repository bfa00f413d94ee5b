//! Stored data as bytes: versioned JSON with a checksum, and large text replaced by its hash.

use std::fmt::Display;

use onbook_protocol::{
    CatalogState, Entry, Error, ErrorCode, FORMAT_VERSION, Generation, HoldsText, Rebinding,
    Record, Result, TenantId, Text,
};
use serde::{Serialize, de::DeserializeOwned};

use super::{checksum::StoreLocation, versions};
use crate::ports::StoredCatalog;

/// Text of this many bytes or more is stored once, by hash.
pub const LARGE: usize = 1024;
/// The limit in a new binding, whose texts every live session of the tenant stores at once.
const LARGE_IN_BINDING: usize = 256;
/// Most records fit in this, so their buffer never grows.
const USUAL_BYTES: usize = 384;

pub fn entry<T>(at: i64, data: T) -> Entry<T> {
    Entry { v: FORMAT_VERSION, at, data }
}

/// Moves the texts of `large` bytes or more to `texts`, and leaves references in their place.
pub fn extract_texts<T: HoldsText>(mut data: T, large: usize, texts: &mut Vec<Text>) -> T {
    data.visit_text(&mut |text| {
        if text.len() >= large {
            let reference = Text::reference(text.hash());
            texts.push(std::mem::replace(text, reference));
        }
    });
    data
}

/// Encodes a record, and adds the texts that it refers to to `texts`.
///
/// A plugin change amends the bindings of thousands of sessions in the same way. So an amendment is
/// itself stored as a text, and each session's record only refers to it.
pub fn encode_record(entry: &Entry, at: StoreLocation, texts: &mut Vec<Text>) -> Result<String> {
    let is_binding = matches!(entry.data, Record::BindingUpdated { .. });
    let large = if is_binding { LARGE_IN_BINDING } else { LARGE };
    let mut entry = extract_texts(entry.clone(), large, texts);
    if let Record::BindingUpdated { binding, .. } = &mut entry.data
        && let Rebinding::Amended { .. } = binding
    {
        let json = Text::from(String::from_utf8(to_json(binding)?).map_err(unstorable)?);
        *binding = Rebinding::Shared(Text::reference(json.hash()));
        texts.push(json);
    }
    encode(&entry, at)
}

/// Decodes amendments, once their texts are resolved. They may hold further references.
pub fn decode_amendments(entries: &mut [Entry]) -> Result<()> {
    for entry in entries {
        if let Record::BindingUpdated { binding, .. } = &mut entry.data
            && let Rebinding::Shared(json) = binding
        {
            let unreadable =
                |error| damaged(format!("text {} is not a binding ({error})", json.hash()));
            *binding = serde_json::from_str(json).map_err(unreadable)?;
        }
    }
    Ok(())
}

pub fn encode(entry: &Entry<impl Serialize>, at: StoreLocation) -> Result<String> {
    let mut json = to_json(entry)?;
    at.add_checksum(&mut json);
    String::from_utf8(json).map_err(unstorable)
}

pub fn decode<T: DeserializeOwned>(body: &str, at: StoreLocation) -> Result<Entry<T>> {
    // The checksum comes first, so that a damaged version number is not taken for a newer one.
    let matches = at.matches(body);
    if matches == Some(false) {
        return Err(damaged(format!("{at} does not match its checksum")));
    }
    match versions::parse(body, at)? {
        Ok(entry) if matches.is_some() => Ok(entry),
        Ok(_) => Err(damaged(format!("{at} has lost its checksum"))),
        Err(error) => Err(damaged(format!("{at} cannot be read ({error})"))),
    }
}

pub fn encode_catalog(
    tenant: &TenantId,
    generation: Generation,
    entry: &Entry<CatalogState>,
) -> Result<StoredCatalog> {
    let body = encode(entry, StoreLocation::Catalog(tenant, generation))?;
    Ok(StoredCatalog::new(generation, body))
}

/// The catalog, with its large texts as references. `None` if the tenant was purged.
pub fn decode_catalog(
    tenant: &TenantId,
    stored: &StoredCatalog,
) -> Result<Option<Entry<CatalogState>>> {
    if stored.body == StoredCatalog::PURGED {
        return Ok(None);
    }
    decode(&stored.body, StoreLocation::Catalog(tenant, stored.id.generation)).map(Some)
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut json = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut json, value).map_err(unstorable)?;
    Ok(json)
}

/// Only a path that is not Unicode causes this.
pub fn unstorable(cause: impl Display) -> Error {
    Error::invalid(format!("cannot store this: {cause}"))
}

pub fn damaged(what: String) -> Error {
    Error::new(ErrorCode::Damaged, format!("{what}: restore the store from a backup"))
}
