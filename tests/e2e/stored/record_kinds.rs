//! Checks that each format's files contain every kind of record that it has, and that what this
//! build writes contains every kind. Adding a kind breaks compilation here: older versions cannot
//! read it, so it needs a format that has not been released.

use std::collections::BTreeSet;

use onbook_protocol::{
    Blob, Block, Body, Entry, Part, Placement, Prune, Purpose, Rebinding, Record, Setting,
    StagedRevert, TextSource, ToolResult, Topic, TurnEnd,
};
use serde_json::{Value, json};

use super::{
    StoreFixture, StoredFormat, TENANTS, observed::assert_json_contains, writing::DraftFormat,
};

/// The kinds that format 1 lacks, each with the format that added it.
const ADDED_KINDS: &[(u32, &str)] = &[
    (2, "Record::TextLoaded { .. }"),
    (2, "Record::RequestStarted { escaped: true, .. }"),
    (2, "Record::InputTruncated { .. }"),
    (2, "Record::Omitted { .. }"),
    (2, "Record::ResultShortened { .. }"),
    (2, "Record::Retracted { .. }"),
    (2, "Setting::Profile(_)"),
    (2, "Setting::ModelSettings(_)"),
    (2, "Topic::Skill(_)"),
    (2, "Topic::Output"),
    (2, "Topic::Notice"),
    (2, "Topic::Loaded(_)"),
    (2, "TextSource::Skill { plugin: None, .. }"),
    (2, "TextSource::Skill { plugin: Some(_), .. }"),
    (2, "TextSource::Command { .. }"),
    (2, "TextSource::Hooks(_)"),
    (2, "Record::TurnAccepted(_)"),
    (2, "Record::TurnStarted { .. }"),
    (2, "Record::TurnResumed { .. }"),
    (2, "Record::TurnSuspended { .. }"),
    (2, "Record::TurnEnded { .. }"),
    (2, "Record::CallStarted(_)"),
    (2, "Record::InputOpened(_)"),
    (2, "Record::InputAnswered { .. }"),
    (2, "Record::RolledBack { .. }"),
    (2, "TurnEnd::Stopped(_)"),
    (2, "TurnEnd::Failed(_)"),
    (2, "TurnEnd::Interrupted(_)"),
    (2, "Setting::ClientTools(_)"),
    (2, "Setting::Title(_)"),
    (2, "Setting::Cwd(_)"),
    (2, "Setting::Confined"),
    (2, "Setting::Context(_)"),
    (2, "Topic::Context(_)"),
    (2, "ToolResult { diff: Some(_), .. }"),
];

/// The kinds that are still read but no longer written, each with the first format that lacks it.
const RETIRED_KINDS: &[(u32, &str)] = &[(2, "Prune::Files"), (2, "Prune::Seals")];

#[tokio::test]
async fn a_sqlite_home_and_an_export_hold_every_kind_of_record_of_their_format() {
    for format in StoredFormat::all() {
        assert_home_is_complete(&format).await;
        assert_export_is_complete(&format);
    }
}

#[tokio::test]
async fn the_scenario_writes_every_kind_of_record() {
    let draft = DraftFormat::unique();
    draft.run_scenario(None).await;
    assert_home_is_complete(&draft.format).await;
    assert_export_is_complete(&draft.format);
}

fn assert_export_is_complete(format: &StoredFormat) {
    let mut expected = kinds_not_in(format);
    // Shared rebindings exist only in a store.
    expected.insert("Rebinding::Shared(_)");
    // The host has made the exported session, so no client confines it.
    expected.insert("Setting::Confined");
    assert_eq!(missing(format.text("export.jsonl").lines().skip(1)), expected);
}

async fn assert_home_is_complete(format: &StoredFormat) {
    let fixture = format.on_sqlite().await;
    let rows = {
        let store = rusqlite::Connection::open(fixture.home.join("onbook.db")).unwrap();
        let mut query = store.prepare("SELECT body FROM records").unwrap();
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    assert_complete(&fixture, format, rows).await;
}

fn kinds_not_in(format: &StoredFormat) -> BTreeSet<&'static str> {
    let later = ADDED_KINDS.iter().filter(|(version, _)| *version > format.version);
    let retired = RETIRED_KINDS.iter().filter(|(version, _)| *version <= format.version);
    later.chain(retired).map(|(_, kind)| *kind).collect()
}

/// Asserts that the stored `rows` and the exports together contain every kind of the format. Rows
/// refer by hash to values that only an export has inline.
pub async fn assert_complete(fixture: &StoreFixture, format: &StoredFormat, mut rows: Vec<String>) {
    assert!(
        rows.iter().any(|row| row.contains(r#"{"text":{"hash":"#)),
        "no record refers to a text by hash"
    );
    let runtime = fixture.start().await;
    for id in TENANTS {
        let sessions = fixture.tenant(&runtime, id).await.sessions();
        for listed in sessions.list(None, 100).await.unwrap() {
            let export = sessions.get(&listed.id).unwrap().export().await.unwrap();
            rows.extend(export.lines().skip(1).map(String::from));
        }
    }
    runtime.shutdown().await.unwrap();
    assert_eq!(missing(rows.iter().map(String::as_str)), kinds_not_in(format));
}

/// Parses a record and checks that no field is lost, as a renamed field with a default would be.
fn parse(line: &str) -> Record {
    let Entry { data: record, .. }: Entry = serde_json::from_str(line).unwrap();
    let mut raw: Value = serde_json::from_str(line).unwrap();
    expand_grants(&mut raw["data"]);
    assert_json_contains(&serde_json::to_value(&record).unwrap(), &raw["data"], "a record");
    record
}

/// Format 1 wrote a grant as its tool's name. None in its files is for a read-only mode.
fn expand_grants(record: &mut Value) {
    for place in ["/allowed/tool", "/snapshot/allowed"] {
        let grants = match record.pointer_mut(place) {
            Some(Value::Array(all)) => all.as_mut_slice(),
            Some(one) => std::slice::from_mut(one),
            None => continue,
        };
        for grant in grants.iter_mut().filter(|grant| grant.is_string()) {
            *grant = json!({ "tool": grant, "is_read_only": false });
        }
    }
}

/// Returns the patterns that match none of the values. The patterns must be exhaustive.
macro_rules! absent {
    ($values:expr => $($kind:pat),+ $(,)?) => {{
        let name = |value| match value { $($kind => stringify!($kind)),+ };
        let found: Vec<_> = $values.into_iter().map(name).collect();
        Vec::from_iter([$(stringify!($kind)),+].into_iter().filter(|kind| !found.contains(kind)))
    }};
}

fn missing<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeSet<&'static str> {
    let records = Vec::from_iter(lines.map(parse));
    let mut bodies = vec![];
    let mut blocks = vec![];
    let mut parts = vec![];
    let mut topics = vec![];
    let mut settings = vec![];
    let mut rebindings = vec![];
    let mut prunes = vec![];
    let mut blobs = vec![];
    let mut sources = vec![];
    let mut ends = vec![];
    let mut results = vec![];
    for record in &records {
        match record {
            Record::Snapshot(state) => {
                bodies.extend(state.main.transcript.iter().map(|it| &it.body))
            }
            Record::MessageAppended { body, .. } => bodies.push(body),
            Record::RequestFinished { answer: Some(answer), .. } => blocks.extend(&answer.blocks),
            Record::Configured(setting) => settings.push(setting),
            Record::BindingUpdated { binding, .. } => rebindings.push(binding),
            Record::TextLoaded { text, .. } => sources.push(&text.source),
            Record::TurnEnded { end, .. } => ends.push(end),
            Record::Pruned { what, .. } => prunes.push(what),
            Record::FileChanged(change) => blobs.push(&change.before),
            _ => {}
        }
    }
    for body in &bodies {
        match body {
            Body::User(all) => parts.extend(all),
            Body::Tool(result) => {
                parts.extend(&result.parts);
                results.push(result);
            }
            Body::Reminder(reminder) => topics.push(&reminder.topic),
            _ => {}
        }
    }
    // Each log starts with a snapshot, so only a later one has a checkpoint or an answer in it.
    [
        absent!(records.iter().cloned() =>
            Record::Snapshot(_), Record::Configured(_), Record::TextLoaded { .. },
            Record::AgentStarted { parent: None, .. }, Record::AgentStarted { parent: Some(_), .. },
            Record::AgentForked { .. }, Record::AgentEnded { .. }, Record::BindingUpdated { .. },
            Record::McpToolsChanged { tools: None, .. }, Record::McpToolsChanged { tools: Some(_), .. },
            Record::SessionStartRan(_),
            Record::MessageAppended { placement: Placement::End, .. },
            Record::MessageAppended { placement: Placement::BeforeLast, .. },
            Record::RequestStarted { purpose: Purpose::Summary, .. },
            Record::RequestStarted { escaped: true, .. }, Record::RequestStarted { .. },
            Record::RequestFinished { answer: None, .. }, Record::RequestFinished { answer: Some(_), .. },
            Record::Compacted { .. }, Record::Pruned { .. }, Record::ToolAllowed { .. },
            Record::PlanApproved { .. }, Record::FileChanged(_),
            Record::RevertStaged(StagedRevert { earlier: None, .. }),
            Record::RevertStaged(StagedRevert { earlier: Some(_), .. }),
            Record::RevertCleared, Record::RevertCommitted, Record::InputTruncated { .. },
            Record::Omitted { .. }, Record::ResultShortened { .. }, Record::Retracted { .. },
            Record::TurnAccepted(_), Record::TurnStarted { .. }, Record::TurnResumed { .. },
            Record::TurnSuspended { .. }, Record::TurnEnded { .. }, Record::CallStarted(_),
            Record::InputOpened(_), Record::InputAnswered { .. }, Record::RolledBack { .. },
        ),
        absent!(ends.into_iter().cloned() =>
            TurnEnd::Stopped(_), TurnEnd::Failed(_), TurnEnd::Interrupted(_),
        ),
        absent!(results.into_iter().cloned() =>
            ToolResult { diff: None, .. }, ToolResult { diff: Some(_), .. },
        ),
        absent!(settings.into_iter().cloned() =>
            Setting::Mode(_), Setting::Profile(_), Setting::PluginUpdates(_), Setting::Model(_),
            Setting::Folders(_), Setting::ModelSettings(_), Setting::ClientTools(_), Setting::Title(_),
            Setting::Cwd(_), Setting::Confined, Setting::Context(_),
        ),
        absent!(bodies.into_iter().cloned() =>
            Body::User(_), Body::Synthetic(_), Body::Reminder(_), Body::Checkpoint(_),
            Body::Model(_), Body::Tool(_),
        ),
        absent!(blocks.into_iter().cloned() =>
            Block::Text(_), Block::Call(_),
            Block::Reasoning { seal: None, .. }, Block::Reasoning { seal: Some(_), .. },
        ),
        absent!(parts.into_iter().cloned() => Part::Text(_), Part::Media(_)),
        absent!(topics.into_iter().cloned() =>
            Topic::Mode, Topic::Date, Topic::Plugins, Topic::Folders, Topic::Plan, Topic::Opening,
            Topic::SessionStart(_), Topic::Host(_), Topic::Loaded(_), Topic::Skill(_),
            Topic::Output, Topic::Context(_), Topic::Notice,
        ),
        absent!(sources.into_iter().cloned() =>
            TextSource::Skill { plugin: None, .. }, TextSource::Skill { plugin: Some(_), .. },
            TextSource::Command { .. }, TextSource::Hooks(_),
        ),
        absent!(rebindings.into_iter().cloned() =>
            Rebinding::Whole(_), Rebinding::Amended { .. }, Rebinding::Shared(_),
        ),
        absent!(prunes.into_iter().copied() => Prune::Media { .. }, Prune::Files, Prune::Seals),
        absent!(blobs.into_iter().cloned() => None, Some(Blob::Utf8(_)), Some(Blob::Base64(_))),
    ]
    .into_iter()
    .flatten()
    .collect()
}
