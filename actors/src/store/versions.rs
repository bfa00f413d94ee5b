//! Format versions. Everything that is read from a store or an export is parsed here, so this is
//! the one place that upgrades older formats. Only format 1 exists so far.

use std::fmt::Display;

use onbook_protocol::{Entry, Error, ErrorCode, FORMAT_VERSION, Result};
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
    check(version, what).map(|()| parsed)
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
            (r#"{"v":1,"at":0,"data":"seven"}"#, Ok(None)),
            (r#"{"v":2"#, Ok(None)),
            (r#"{"v":2,"at":0,"data":7}"#, Err(ErrorCode::FormatTooNew)),
            (r#"{"v":2,"shape":"unknown"}"#, Err(ErrorCode::FormatTooNew)),
        ];
        for (body, expected) in cases {
            let parsed = parse::<u8>(body, "the entry").map(|it| it.ok().map(|entry| entry.data));
            assert_eq!(parsed.map_err(|error| error.code()), expected, "{body}");
        }
    }
}
