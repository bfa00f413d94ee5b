//! One session plans, is refused a write, has its plan approved, edits, runs the tests, and is
//! reverted to identical bytes.

use std::{fs, path::Path, process::Command};

use onbook::{Approval, Event, Origin};
use serde_json::json;

use crate::support::{
    env::TestEnv,
    mock::{Api, RecordedRequest, Reply, on_every_api},
    scratch::ScratchDir,
};

on_every_api!(a_session_plans_edits_tests_and_reverts);

const BROKEN: &str = "\u{feff}add() { echo $(($1 - $2)); }\r\n";

fn repository(files: &ScratchDir) {
    files.write("project/add.txt", BROKEN);
    files.write(
        "project/test.sh",
        "grep -q '$1 + $2' add.txt && echo passed || { echo failed; exit 1; }\n",
    );
    for line in
        ["init -q", "add .", "-c user.name=t -c user.email=t@example.invalid commit -qm start"]
    {
        git(&files.project(), line);
    }
}

fn git(folder: &Path, line: &str) -> String {
    let mut git = Command::new("git");
    git.args(line.split(' ')).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let output = git.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn script() -> [Reply; 8] {
    let fix =
        || Reply::call("edit", json!({"path": "add.txt", "old": "$1 - $2", "new": "$1 + $2"}));
    [
        Reply::calls([
            ("grep", json!({"pattern": "add\\(\\)"})),
            ("read", json!({"path": "add.txt"})),
        ]),
        fix(),
        Reply::call("exit_plan", json!({"plan": "Turn the minus into a plus."})),
        Reply::call("shell", json!({"command": "sh test.sh"})),
        fix(),
        Reply::call("write", json!({"path": "notes/fix.md", "content": "It adds now.\n"})),
        Reply::call("shell", json!({"command": "sh test.sh"})),
        Reply::say("Fixed."),
    ]
}

fn assert_done(files: &ScratchDir, last: &RecordedRequest) {
    let words = [
        "add.txt",
        "$1 - $2",
        "plan mode does not allow",
        "approved",
        "failed",
        "add.txt",
        "fix.md",
        "passed",
    ];
    let results = last.results();
    assert!(
        results.len() == 8 && results.iter().zip(words).all(|(it, words)| it.contains(words)),
        "{results:#?}"
    );
    assert_eq!(
        fs::read_to_string(files.path("project/add.txt")).unwrap(),
        BROKEN.replace('-', "+")
    );
    assert_eq!(git(&files.project(), "status --porcelain"), " M add.txt\n?? notes/\n");
}

fn assert_undone(files: &ScratchDir) {
    assert_eq!(fs::read_to_string(files.path("project/add.txt")).unwrap(), BROKEN);
    assert_eq!(git(&files.project(), "status --porcelain"), "");
    assert!(!files.path("project/notes").exists());
}

async fn a_session_plans_edits_tests_and_reverts(api: Api) {
    let env = TestEnv::on(api, |builder| builder).await;
    repository(&env.files);
    env.mock.script(script());
    let session = env.create(env.options().mode("plan")).await;
    let mut turn = session.prompt("Fix the sum").await.unwrap();
    let mut asked = Vec::new();
    while let Some(event) = turn.next().await {
        if let Event::Permission(permission) = event {
            asked.push(permission.call().name.clone());
            permission.answer(Approval::AllowOnce);
        }
    }
    assert_eq!(turn.finish().await.unwrap().text, "Fixed.");
    assert_eq!(asked, ["exit_plan", "shell", "edit", "write", "shell"]);
    assert_done(&env.files, &env.mock.last());

    let transcript = session.transcript().await.unwrap();
    let prompt = transcript.iter().find(|message| message.origin == Origin::User).unwrap();
    assert_eq!(session.revert(prompt.id).await.unwrap().restored.len(), 2);
    assert_undone(&env.files);
}
