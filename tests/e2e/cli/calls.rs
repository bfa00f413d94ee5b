use serde_json::json;

use crate::support::{mock::Reply, program::Program};

#[tokio::test]
async fn without_a_terminal_a_write_needs_the_yes_flag() {
    let onbook = Program::new().await;
    let write = || [Reply::call("write", json!({"path": "a.txt", "content": "one"}))];
    let file = onbook.files.path("project/a.txt");

    onbook.mock.script(write());
    let output = onbook.run_with_mock("run Go").await;
    assert!(output.stderr.contains("--yes allows such calls"), "{}", output.stderr);
    assert!(output.status == Some(0) && !file.exists());

    onbook.mock.script(write());
    assert_eq!(onbook.run_with_mock("run Go --yes").await.ok(), "Hello from the mock.\n");
    assert_eq!(std::fs::read_to_string(file).unwrap(), "one");
}

#[tokio::test]
async fn tools_never_read_the_store_or_the_configuration() {
    let onbook = Program::configured("# the dummy secret").await;
    let reads = ["home/onbook.toml", "home/onbook.db"].map(|path| ("read", json!({"path": path})));
    onbook.mock.script([Reply::calls(reads)]);
    onbook.run_with_mock("run Go --cwd").arg(onbook.files.path("")).await.ok();
    let results = onbook.mock.last().results();
    assert!(results.len() == 2 && results.iter().all(|it| it.contains("private")), "{results:?}");
}
