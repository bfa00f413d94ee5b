//! A whole session as JSON Lines: a heading, then every record with its text inline and
//! its checksum.

use onbook_protocol::{Entry, Error, ErrorCode, FORMAT_VERSION, HoldsText, Result, SessionId};
use serde::{Deserialize, Serialize};

use super::{checksum::StoreLocation, codec, versions};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExportHeading {
    onbook_export: u32,
    session: SessionId,
    /// Distinguishes a whole file from one that was cut at the end of a line.
    records: usize,
}

pub fn write(session: &SessionId, log: &[Entry]) -> Result<String> {
    let heading = ExportHeading {
        onbook_export: FORMAT_VERSION,
        session: session.clone(),
        records: log.len(),
    };
    let heading = serde_json::to_string(&heading).map_err(codec::unstorable);
    let line = |(seq, entry)| codec::encode(entry, StoreLocation::Exported(session, seq));
    std::iter::once(heading).chain((1..).zip(log).map(line)).map(|line| Ok(line? + "\n")).collect()
}

pub fn read(text: &str) -> Result<(SessionId, Vec<Entry>)> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let mut lines = lines.filter(|(_, line)| !line.trim().is_empty());
    let heading = heading(lines.next().map_or("", |(_, line)| line))?;

    let mut log = Vec::new();
    for (seq, (number, line)) in (1..).zip(lines) {
        let parsed = versions::parse(line, format_args!("line {number} of the export"))?;
        let mut entry: Entry = parsed.map_err(|error| {
            let problem = if error.is_eof() { "is cut short" } else { "is not a record" };
            invalid(format!("line {number} {problem} at column {}", error.column()))
        })?;
        let location = StoreLocation::Exported(&heading.session, seq);
        if location.matches(line.trim()) != Some(true) {
            return Err(invalid(format!(
                "line {number} does not match the checksum of {location}, so a line has been \
                 edited, reformatted, moved or removed"
            )));
        }
        let mut is_inline = true;
        entry.visit_text(&mut |text| is_inline &= !text.is_reference());
        if !is_inline {
            return Err(invalid(format!("line {number} refers to text that it does not hold")));
        }
        log.push(entry);
    }
    if log.len() != heading.records {
        let (found, expected) = (log.len(), heading.records);
        return Err(invalid(format!("it holds {found} records and should hold {expected}")));
    }
    Ok((heading.session, log))
}

fn heading(line: &str) -> Result<ExportHeading> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct ExportVersion {
        onbook_export: u32,
    }

    // The version comes first, since a newer heading may have other fields.
    if let Ok(ExportVersion { onbook_export }) = serde_json::from_str(line) {
        versions::check(onbook_export, "the export")?;
    }
    let heading = serde_json::from_str(line).ok().filter(|it: &ExportHeading| it.onbook_export > 0);
    heading.ok_or_else(|| {
        invalid(format!("its first line is {}, not an Onbook heading", Error::quote(line.trim())))
    })
}

pub fn invalid(problem: impl std::fmt::Display) -> Error {
    let message =
        format!("this is not a whole session export: {problem}; export the session again");
    Error::new(ErrorCode::ExportInvalid, message)
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Hash, Record, Text};

    use super::*;
    use crate::fixtures::{TestSession, entry_of, error_code};

    fn exported() -> (TestSession, String) {
        let mut session = TestSession::new();
        session.turn("prompt", &"x".repeat(2000));
        let text = write(&session.id, &session.log).unwrap();
        (session, text)
    }

    #[test]
    fn an_export_is_read_back_even_after_an_editor_has_changed_its_line_ends() {
        let (session, text) = exported();
        assert_eq!(text.lines().next(), Some(r#"{"onbookExport":2,"session":"s1","records":4}"#));
        for text in [text.clone(), format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))] {
            assert_eq!(read(&text), Ok((session.id.clone(), session.log.clone())));
        }
    }

    #[test]
    fn a_broken_export_is_refused_and_the_error_says_how() {
        let (session, text) = exported();
        let lines: Vec<_> = text.lines().collect();
        let pick = |indexes: &[usize]| {
            indexes.iter().map(|index| lines[*index]).collect::<Vec<_>>().join("\n")
        };
        let reference = entry_of(Record::PlanApproved { plan: Text::reference(Hash::default()) });
        let cases = [
            (String::new(), "not an Onbook heading"),
            (text.replacen('{', "{\n", 1), "not an Onbook heading"),
            (text[..text.len() - 100].to_owned(), "line 5 is cut short"),
            (pick(&[0, 1, 2, 3]), "holds 3 records and should hold 4"),
            (pick(&[0, 1, 3, 2, 4]), "line 3 does not match"),
            (text.replace(r#""text":"prompt""#, r#""text":"edited""#), "line 3 does not match"),
            (text.replace(r#""session":"s1""#, r#""session":"s2""#), "line 2 does not match"),
            (write(&session.id, &[reference]).unwrap(), "line 2 refers to text"),
        ];
        for (text, expected) in cases {
            let error = read(&text).unwrap_err();
            assert_eq!(error.code(), ErrorCode::ExportInvalid);
            assert!(error.to_string().contains(expected), "{expected}: {error}");
        }
    }

    #[test]
    fn a_newer_export_is_told_by_its_heading_alone() {
        assert_eq!(error_code(read(r#"{"onbookExport":3}"#)), Some(ErrorCode::FormatTooNew));
    }
}
