use serde_json::json;

use super::encodings;
use crate::support::{
    mock::Reply,
    program::{Program, column},
};

#[tokio::test]
async fn sessions_are_listed_shown_and_deleted() {
    let onbook = Program::new().await;
    assert!(onbook.run("session list").await.ok().starts_with("There are no sessions."));
    onbook.mock.script([Reply::say("Two\nlines").usage(9, 4, 2)]);
    let old = onbook.session("old").await;
    let new = onbook.session("new").await;

    let list = onbook.run("session list --json").await.json();
    assert_eq!(column(&list["sessions"], "id"), [&new, &old]);
    let updated = list["sessions"][1]["updated"].as_str().unwrap();
    assert!(
        onbook
            .run("session list")
            .await
            .ok()
            .ends_with(&format!("{old}  {updated}  default  old\n"))
    );

    let shown = onbook.run("session show --json").arg(&old).await.json();
    let [prompt, answer] = column(&shown["messages"], "id")[..] else { panic!("{shown}") };
    let expected = json!({
        "id": old, "title": "old", "cwd": onbook.files.project(), "mode": "default",
        "pluginUpdates": "live", "model": null, "user": null, "metadata": {},
        "created": shown["created"].as_str().unwrap(), "updated": updated,
        "usage": {"input": 9, "cached": 4, "cacheWrite": 0, "output": 2, "reasoning": 0, "estimated": false},
        "messages": [
            {"id": prompt, "role": "user", "origin": "user", "text": "old"},
            {"id": answer, "role": "assistant", "origin": "model", "text": "Two\nlines"},
        ],
    });
    assert_eq!(shown, expected);
    let ending = format!(
        "9 in (4 cached), 2 out\n\n{prompt} user\n    old\n\n{answer} model\n    Two\n    lines\n"
    );
    assert!(onbook.run("session show").arg(&old).await.ok().ends_with(&ending));

    assert_eq!(
        onbook.run("session delete --json").arg(&old).await.json(),
        json!({"sessionId": old})
    );
    for command in ["show", "export", "delete"] {
        onbook.run(&format!("session {command} {old}")).await.expect_error("no such session");
    }
    assert_eq!(column(&onbook.run("session list --json").await.json()["sessions"], "id"), [&new]);
}

#[tokio::test]
async fn an_export_makes_the_same_next_request_in_another_home() {
    let onbook = Program::new().await;
    let id = onbook.session("héllo\r\nthere").await;
    onbook.run_with_mock("run two --mode plan --session").arg(&id).await.ok();
    let export = onbook.run("session export").arg(&id).await.ok();
    onbook.run_with_mock("run three --session").arg(&id).await.ok();
    let expected = onbook.mock.last();

    for (home, bytes) in encodings(&export).into_iter().enumerate() {
        let import = onbook.run(&format!("--home ../{home} session import"));
        let import = match home {
            0 => import.arg("-").stdin(bytes),
            _ => import.arg(onbook.files.write("export.jsonl", bytes)),
        };
        assert_eq!(import.await.ok(), format!("{id}\n"));
        onbook.run_with_mock(&format!("--home ../{home} run three --session {id}")).await.ok();
        assert_eq!(onbook.mock.last().text(), expected.text());
    }
}

#[tokio::test]
async fn a_truncated_or_foreign_export_is_refused_and_changes_nothing() {
    let onbook = Program::new().await;
    let id = onbook.session("hi").await;
    let before = onbook.dump_state().await;
    let export = onbook.run("session export").arg(&id).await.ok();
    for (text, words) in [
        (&*export, "exists already"),
        (&export.replace(&id, "other"), "does not match the checksum"),
        (&export[..export.len() - 9], "is cut short"),
        (export.trim_end().rsplit_once('\n').unwrap().0, "and should hold"),
        (&export.replace("\"onbookExport\":2", "\"onbookExport\":99"), "upgrade Onbook"),
        ("{\"role\": \"user\"}\n", "not an Onbook heading"),
        ("", "not an Onbook heading"),
    ] {
        onbook.run("session import -").stdin(text).await.expect_error(words);
    }
    onbook.run("session import gone.jsonl").await.expect_error("cannot read gone.jsonl");
    assert_eq!(onbook.dump_state().await, before);
}

#[cfg(unix)]
#[tokio::test]
async fn project_symlinks_cannot_expose_the_store_or_the_configuration() {
    let onbook = Program::configured("# NOT FOR THE MODEL").await;
    let link = |name: &str, target: &str| {
        let link = onbook.files.write(format!("project/{name}"), "");
        std::fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink(onbook.files.home().join(target), link).unwrap();
    };
    link("AGENTS.md", "onbook.toml");
    link(".agents/skills/one/SKILL.md", "onbook.db");
    link(".agents/skills/two/SKILL.md", "onbook.db-shm");

    let output = onbook.run_with_mock("run Hello").await;
    assert_eq!(output.stderr.matches("that the host keeps private").count(), 3, "{output:?}");
    assert!(!onbook.mock.last().system().contains("NOT FOR THE MODEL"));

    link("plugin.zip", "onbook.db");
    onbook.run("plugin install plugin.zip").await.expect_error("that the host keeps private");
}
