//! Session exports. What imports must export again, and make requests that a server would take.

use onbook::{ErrorCode, Origin, Prompt, Result, Session, SessionId, SessionOptions};
use onbook_actors::StoreLocation;
use serde_json::{Value, json};

use super::{
    Fuzzer,
    host::{Host, Recorder, Sent},
};

/// In an input, this stands for the scratch folder.
const CWD: &str = "$CWD";
const CHECKSUM: &str = r#","crc":""#;

/// An input is a whole export, or else records that get a heading and checksums here, so that a
/// changed one reaches the checks behind those.
pub fn fuzzer() -> Fuzzer {
    let host = Host::new();
    let root = host.site.root.to_str().unwrap().to_owned();
    let exports = host.site.wait(samples(&host)).unwrap();
    let mut samples = Vec::from_iter(exports.iter().map(|it| unseal(it).replace(&root, CWD)));
    samples.push(seal(&unseal(&exports[0])));
    Fuzzer::new(samples, move |input| {
        let Ok(text) = str::from_utf8(input) else { return false };
        let is_whole = text.contains(CHECKSUM);
        let text = if is_whole { text.to_owned() } else { seal(&text.replace(CWD, &root)) };
        host.site.wait(check(&host, &text))
    })
}

fn unseal(export: &str) -> String {
    let records = export.lines().filter_map(|line| line.rsplit_once(CHECKSUM));
    records.flat_map(|(record, _)| [record, "}\n"]).collect()
}

fn seal(records: &str) -> String {
    let session: SessionId = "s".parse().unwrap();
    let count = records.lines().count();
    let heading = json!({"onbookExport": 1, "session": session, "records": count});
    let sealed = (1..).zip(records.lines()).map(|(seq, record)| {
        let mut record = format!("{}}}", record.strip_suffix('}').unwrap_or(record)).into_bytes();
        StoreLocation::Exported(&session, seq).add_checksum(&mut record);
        String::from_utf8(record).unwrap()
    });
    Vec::from_iter([heading.to_string()].into_iter().chain(sealed)).join("\n")
}

async fn samples(host: &Host) -> Result<Vec<String>> {
    let options = SessionOptions::new(&host.site.root).profile(Host::PROFILE);
    let session = host.tenant.sessions().create(options).await?;
    session.prompt(Recorder::CALL).await?.finish().await?;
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
    session.start_agent(Host::PROFILE).await?;
    exports.push(session.export().await?);
    session.delete().await?;
    fork.delete().await?;
    Ok(exports)
}

async fn check(host: &Host, text: &str) -> bool {
    let sessions = host.tenant.sessions();
    let Some(session) = unless_refused(sessions.import(text).await) else {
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

    unless_refused(session.requests(None, usize::MAX).await);
    ask(&session).await;
    if let Some(first) = prompts(&session).await.first() {
        unless_refused(session.revert_history(*first).await);
        ask(&session).await;
    }
    for sent in host.model.take() {
        judge(&sent);
    }
    session.delete().await.unwrap();
    true
}

async fn prompts(session: &Session) -> Vec<onbook::MessageId> {
    let history = session.transcript().await.unwrap();
    history.iter().filter(|it| it.origin == Origin::User).map(|it| it.id).collect()
}

async fn ask(session: &Session) {
    unless_refused(async { session.prompt("Go on").await?.finish().await }.await);
}

/// A refusal is fine. Damage or a bug is not.
#[track_caller]
fn unless_refused<T>(result: Result<T>) -> Option<T> {
    use ErrorCode::{Damaged, Internal, StoreUnavailable};
    if let Err(error) = &result {
        assert!(![Damaged, Internal, StoreUnavailable].contains(&error.code()), "{error}");
    }
    result.ok()
}

fn judge(Sent { openai, anthropic }: &Sent) {
    let [openai, anthropic] = [openai, anthropic].map(|body| -> Value {
        serde_json::from_str(body).unwrap_or_else(|error| panic!("{error}: {body}"))
    });
    assert_eq!((&openai["model"], &anthropic["model"]), (&json!("m"), &json!("m")));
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
fn a_history_that_no_server_would_take_is_not_imported() {
    let host = Host::new();
    let fork = unseal(&host.site.wait(samples(&host)).unwrap()[1]);
    for (from, to, problem) in [
        (r#"{\"type\""#, "{type", "a tool's definition is malformed"),
        (r#"\"x\"}"#, r#"\"x\"}}],\"model\":[{\"a\":{}"#, "a call is malformed"),
        (r#""name":"glob""#, r#""name":"a b""#, "a call is malformed"),
        (r#"{"tool":{"call":"c"#, r#"{"tool":{"call":"d"#, "answers no open tool call"),
        (r#""m5","body":{"tool":{"call":"c"#, r#""m5","body":{"tool":{"call":"d"#, "has no call"),
        (
            r#""step":"closed","held":[],"sent":3"#,
            r#""step":{"calling":[]},"held":[],"sent":3"#,
            "last step",
        ),
        (r#""m5","body":{"tool""#, r#""m2","body":{"tool""#, "the id of another"),
        (r#""m5","body":{"tool""#, r#""m99","body":{"tool""#, "of a later record"),
        (
            r#""staged":null"#,
            r#""staged":{"at":"m5","files":[]}"#,
            "separates a call from its result",
        ),
    ] {
        let import = host.site.wait(host.tenant.sessions().import(&seal(&fork.replace(from, to))));
        let error = import.err().unwrap_or_else(|| panic!("{to} is imported: {fork}"));
        assert_eq!(error.code(), ErrorCode::ExportInvalid);
        assert!(error.to_string().contains(problem), "{to}: {error}");
    }
}
