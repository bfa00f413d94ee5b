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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{
        MAIN, TestSession, entry_of, error_code, id, plugin, plugin_with_hook, user,
    };

    /// Encodes a record and reads it back as the store does. Also returns the texts stored by hash.
    fn round_trip(record: Record) -> (String, Vec<Text>) {
        let session = id("s1");
        let at = StoreLocation::Exported(&session, 1);
        let mut texts = Vec::new();
        let body = encode_record(&entry_of(record.clone()), at, &mut texts).unwrap();
        let mut resolve = |text: &mut Text| {
            if text.is_reference() {
                *text = texts.iter().find(|it| it.hash() == text.hash()).unwrap().clone();
            }
        };
        let mut entries = [decode::<Record>(&body, at).unwrap()];
        entries[0].visit_text(&mut resolve);
        decode_amendments(&mut entries).unwrap();
        entries[0].visit_text(&mut resolve);
        // References are equal to their texts, so the JSON is compared.
        assert_eq!(to_json(&entries[0].data), to_json(&record));
        (body, texts)
    }

    #[test]
    fn text_of_1024_bytes_or_more_is_stored_by_its_hash() {
        for (bytes, is_inline) in [(1023, true), (1024, false)] {
            let text = "x".repeat(bytes);
            let (body, texts) = round_trip(Record::message(MAIN, user(&text)));
            assert_eq!((body.contains(&text), texts.is_empty()), (is_inline, is_inline));
        }
    }

    #[test]
    fn every_record_of_a_session_comes_back_and_an_amendment_is_only_a_reference() {
        let mut session = TestSession::new();
        session.set_plugins([plugin("style", "Be brief.")]);
        session.refresh();
        let [_, answer] = session.turn(&"x".repeat(2000), &"y".repeat(2000));
        session.compact(answer);
        session.set_plugins([plugin("style", &"z".repeat(300))]);
        session.refresh();
        let mut stored: Vec<_> =
            session.log.into_iter().map(|entry| round_trip(entry.data)).collect();

        let (body, texts) = stored.pop().unwrap();
        assert!(body.contains(r#""binding":{"shared":{"hash":"#), "{body}");
        assert_eq!(texts.len(), 2);
    }

    #[test]
    fn damage_is_never_taken_for_a_newer_format() {
        let tenant = TenantId::default();
        let at = StoreLocation::Listing(&tenant);
        let sound = encode(&entry(0, 7), at).unwrap();
        let cases = [
            (sound.clone(), None),
            (
                encode(&Entry { v: 3, at: 0, data: "new" }, at).unwrap(),
                Some(ErrorCode::FormatTooNew),
            ),
            (sound.replace(r#""v":2"#, r#""v":3"#), Some(ErrorCode::Damaged)),
            (encode(&entry(0, "seven"), at).unwrap(), Some(ErrorCode::Damaged)),
            (r#"{"v":1,"at":0,"data":7}"#.to_owned(), Some(ErrorCode::Damaged)),
            (String::new(), Some(ErrorCode::Damaged)),
        ];
        for (body, expected) in cases {
            assert_eq!(error_code(decode::<u8>(&body, at)), expected, "{body}");
        }
    }

    #[test]
    fn a_catalog_is_read_only_as_its_own_generation_and_a_purged_one_as_none() {
        let tenant = TenantId::default();
        let entry = entry(
            0,
            CatalogState { plugins: vec![plugin_with_hook("shop")], ..Default::default() },
        );
        let stored = encode_catalog(&tenant, 3, &entry).unwrap();
        assert_eq!(decode_catalog(&tenant, &stored), Ok(Some(entry)));
        assert_eq!(
            error_code(decode_catalog(&tenant, &StoredCatalog::new(4, stored.body))),
            Some(ErrorCode::Damaged)
        );
        assert_eq!(decode_catalog(&tenant, &StoredCatalog::purged(4)), Ok(None));
    }
}
