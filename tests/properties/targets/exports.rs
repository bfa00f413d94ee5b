//! Session exports. An imported session must export again and make valid model requests.

use onbook::{ErrorCode, Origin, Prompt, Result, Session, SessionId, SessionOptions};
use onbook_actors::StoreLocation;
use serde_json::{Value, json};

use super::{
    Fuzzer,
    fixtures::{RecordedRequest, RecordingModel, TestTenant},
};

/// In an input, this stands for the scratch folder.
const CWD: &str = "$CWD";
const CHECKSUM: &str = r#","crc":""#;

/// An input is either a complete export or bare records. Bare records get a heading and checksums
/// here, so that mutated ones reach the validation behind the checksum.
pub fn fuzzer() -> Fuzzer {
    let fixture = TestTenant::new();
    let root = fixture.scratch.root.to_str().unwrap().to_owned();
    let exports = fixture.scratch.block_on(samples(&fixture)).unwrap();
    let mut samples =
        Vec::from_iter(exports.iter().map(|it| strip_checksums(it).replace(&root, CWD)));
    samples.push(add_checksums(&strip_checksums(&exports[0])));
    Fuzzer::new(samples, move |input| {
        let Ok(text) = str::from_utf8(input) else { return false };
        let is_whole = text.contains(CHECKSUM);
        let text =
            if is_whole { text.to_owned() } else { add_checksums(&text.replace(CWD, &root)) };
        fixture.scratch.block_on(check(&fixture, &text))
    })
}

fn strip_checksums(export: &str) -> String {
    let records = export.lines().filter_map(|line| line.rsplit_once(CHECKSUM));
    records.flat_map(|(record, _)| [record, "}\n"]).collect()
}

fn add_checksums(records: &str) -> String {
    let session: SessionId = "s".parse().unwrap();
    let count = records.lines().count();
    let heading = json!({"onbookExport": 1, "session": session, "records": count});
    let checksummed = (1..).zip(records.lines()).map(|(seq, record)| {
        let mut record = format!("{}}}", record.strip_suffix('}').unwrap_or(record)).into_bytes();
        StoreLocation::Exported(&session, seq).add_checksum(&mut record);
        String::from_utf8(record).unwrap()
    });
    Vec::from_iter([heading.to_string()].into_iter().chain(checksummed)).join("\n")
}

async fn samples(fixture: &TestTenant) -> Result<Vec<String>> {
    let options = SessionOptions::new(&fixture.scratch.root).profile(TestTenant::PROFILE);
    let session = fixture.tenant.sessions().create(options).await?;
    session.prompt(RecordingModel::CALL).await?.finish().await?;
    // A fork ends with a snapshot that has a history.
    let fork = session.fork().await?;
    let mut exports = vec![session.export().await?, fork.export().await?];
    session.set_mode("plan").await?;
    session.prompt(Prompt::from("See").image("image/png", "iVBO")).await?.finish().await?;
    session.synthetic_once("key", "Note", false).await?;
    session.compact().await?;
    session.revert_history(prompts(&fork).await[0]).await?;
    exports.push(session.export().await?);
    session.commit_revert().await?;
    session.start_agent(TestTenant::PROFILE).await?;
    exports.push(session.export().await?);
    session.delete().await?;
    fork.delete().await?;
    Ok(exports)
}

async fn check(fixture: &TestTenant, text: &str) -> bool {
    let sessions = fixture.tenant.sessions();
    let Some(session) = ok_or_expected_error(sessions.import(text).await) else {
        assert_eq!(sessions.list(None, 1).await.unwrap(), []);
        return false;
    };
    let export = session.export().await.unwrap();
    let history = session.transcript().await.unwrap();
    session.delete().await.unwrap();
    let session = sessions.import(&export).await.unwrap();
    assert_eq!(session.transcript().await.unwrap(), history);
    // An import adds one snapshot.
    let again = session.export().await.unwrap();
    assert!(again.contains(export.split_once('\n').unwrap().1));
    assert_eq!(again.lines().count(), export.lines().count() + 1);

    ok_or_expected_error(session.requests(None, usize::MAX).await);
    ok_or_expected_error(session.messages(None, usize::MAX).await);
    ok_or_expected_error(session.turns(None, usize::MAX).await);
    ask(&session).await;
    if let Some(first) = prompts(&session).await.first() {
        ok_or_expected_error(session.revert_history(*first).await);
        ask(&session).await;
    }
    for sent in fixture.model.take() {
        assert_valid_request(&sent);
    }
    session.delete().await.unwrap();
    true
}

async fn prompts(session: &Session) -> Vec<onbook::MessageId> {
    let history = session.transcript().await.unwrap();
    history.iter().filter(|it| it.origin == Origin::User).map(|it| it.id).collect()
}

async fn ask(session: &Session) {
    ok_or_expected_error(async { session.prompt("Go on").await?.finish().await }.await);
}

/// Allows errors for bad input, and panics on errors that mean corruption or a bug.
#[track_caller]
fn ok_or_expected_error<T>(result: Result<T>) -> Option<T> {
    use ErrorCode::{Damaged, Internal, StoreUnavailable};
    if let Err(error) = &result {
        assert!(![Damaged, Internal, StoreUnavailable].contains(&error.code()), "{error}");
    }
    result.ok()
}

fn assert_valid_request(RecordedRequest { openai, responses, anthropic }: &RecordedRequest) {
    let [openai, responses, anthropic] = [openai, responses, anthropic].map(|body| -> Value {
        serde_json::from_str(body).unwrap_or_else(|error| panic!("{error}: {body}"))
    });
    assert_eq!([&openai, &responses, &anthropic].map(|body| &body["model"]), [&json!("m"); 3]);
    let mut open = Vec::new();
    for message in openai["messages"].as_array().unwrap() {
        if message["role"] == "tool" {
            let at = open.iter().position(|id| *id == &message["tool_call_id"]);
            open.remove(at.expect("a result has no call"));
        } else {
            assert!(open.is_empty(), "a call has no result");
            open.extend(message["tool_calls"].as_array().into_iter().flatten().map(|it| &it["id"]));
        }
    }
    assert!(open.is_empty(), "the last calls have no result");
}

#[test]
fn an_export_with_an_invalid_history_is_not_imported() {
    let fixture = TestTenant::new();
    let fork = strip_checksums(&fixture.scratch.block_on(samples(&fixture)).unwrap()[1]);
    for (from, to, problem) in [
        (r#"{\"type\""#, "{type", "a tool's definition is malformed"),
        (r#"\"x\"}"#, r#"\"x\"}}],\"model\":[{\"a\":{}"#, "a call is malformed"),
        (r#""name":"glob""#, r#""name":"a b""#, "a call is malformed"),
        (r#"{"tool":{"call":"c"#, r#"{"tool":{"call":"d"#, "answers no open tool call"),
        (r#""m6","body":{"tool":{"call":"c"#, r#""m6","body":{"tool":{"call":"d"#, "has no call"),
        (
            r#""step":"closed","held":[],"sent":3"#,
            r#""step":{"calling":[]},"held":[],"sent":3"#,
            "last step",
        ),
        (r#""m6","body":{"tool""#, r#""m2","body":{"tool""#, "the id of another"),
        (r#""m6","body":{"tool""#, r#""m99","body":{"tool""#, "of a later record"),
        (
            r#""staged":null"#,
            r#""staged":{"at":"m6","files":[]}"#,
            "separates a call from its result",
        ),
    ] {
        let import = fixture
            .scratch
            .block_on(fixture.tenant.sessions().import(&add_checksums(&fork.replace(from, to))));
        let error = import.err().unwrap_or_else(|| panic!("{to} is imported: {fork}"));
        assert_eq!(error.code(), ErrorCode::ExportInvalid);
        assert!(error.to_string().contains(problem), "{to}: {error}");
    }
}
