//! Format versions. Everything that is read from a store or an export is parsed here, so this is
//! the one place that upgrades older formats.
//!
//! Format 2 adds fields that have defaults, and writes a grant as an object. So an entry of format 1
//! parses as it is, and stays in the store as it was written.

use std::fmt::Display;

use onbook_protocol::{Entry, Error, ErrorCode, FORMAT_VERSION, Hash, Library, Result};
use serde::{Deserialize, de::DeserializeOwned};

/// Parses an entry. The outer error is for a newer format, whose shape is unknown.
pub fn parse<T: DeserializeOwned>(
    body: &str,
    what: impl Display,
) -> Result<serde_json::Result<Entry<T>>> {
    #[derive(Deserialize)]
    struct EntryVersion {
        v: u32,
    }

    let parsed = serde_json::from_str::<Entry<T>>(body);
    let version = match &parsed {
        Ok(entry) => entry.v,
        Err(_) => serde_json::from_str::<EntryVersion>(body).map_or(0, |entry| entry.v),
    };
    check(version, what)?;
    Ok(parsed.map(|entry| Entry { v: FORMAT_VERSION, ..entry }))
}

/// A tenant's files with only what format 1 recorded of them, to compare with those that it stored.
pub fn files_in_format_1(files: &Library) -> Library {
    let mut files = files.clone();
    for skill in &mut files.skills {
        skill.content = None;
    }
    for profile in &mut files.profiles {
        profile.file = None;
    }
    files
}

/// The note that a home of format 1 made when it shared these files with a cluster.
pub fn shared_note_in_format_1(files: &Library) -> String {
    Hash::of(&serde_json::to_vec(&files_in_format_1(files)).unwrap_or_default()).to_string()
}

pub fn check(version: u32, what: impl Display) -> Result<()> {
    if version <= FORMAT_VERSION {
        return Ok(());
    }
    let message = format!(
        "{what} has format version {version}, and this Onbook reads up to {FORMAT_VERSION}: upgrade Onbook"
    );
    Err(Error::new(ErrorCode::FormatTooNew, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_told_from_a_malformed_entry_whatever_its_shape() {
        let cases = [
            (r#"{"v":1,"at":0,"data":7}"#, Ok(Some(7))),
            (r#"{"v":2,"at":0,"data":7}"#, Ok(Some(7))),
            (r#"{"v":1,"at":0,"data":"seven"}"#, Ok(None)),
            (r#"{"v":3"#, Ok(None)),
            (r#"{"v":3,"at":0,"data":7}"#, Err(ErrorCode::FormatTooNew)),
            (r#"{"v":3,"shape":"unknown"}"#, Err(ErrorCode::FormatTooNew)),
        ];
        for (body, expected) in cases {
            let parsed = parse::<u8>(body, "the entry").map(|it| it.ok().map(|entry| entry.data));
            assert_eq!(parsed.map_err(|error| error.code()), expected, "{body}");
        }
    }

    #[test]
    fn tenant_files_of_format_1_are_read_as_format_2_and_found_unedited() {
        let body = r#"{"v":1,"at":0,"data":{"instructions":null,"skills":[],"diagnostics":[],
            "profiles":[{"name":"clerk","description":"","template":"File.","tools":null,
            "disallowed_tools":[],"model":null}]}}"#;
        let entry = parse::<Library>(body, "the files").unwrap().unwrap();
        assert_eq!(entry.v, 2);

        let mut read = entry.data.clone();
        assert!(read.profiles[0].plugins);
        read.profiles[0].file = Some("agents/clerk.md".into());
        assert_eq!(files_in_format_1(&read), entry.data);
    }
}
