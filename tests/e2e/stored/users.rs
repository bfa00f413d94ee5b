//! The sessions that format 1 holds for users, when their clients come back.

use std::path::PathBuf;

use serde_json::json;

use super::StoredFormat;
use crate::support::{acp_client::prompt_params, program::column, server_process::ServerProcess};

#[tokio::test]
async fn a_users_session_opens_and_converses_in_the_users_own_folder() {
    let fixture = StoredFormat::numbered(1).on_sqlite().await;
    let server = ServerProcess::with(fixture.program, |invocation| invocation).await;
    let mut ann = server.connect(&server.user("default", "ann").await).await;
    let listed = ann.ok("session/list", json!({})).await["sessions"].take();
    let [id] = column(&listed, "sessionId")[..] else { panic!("{listed}") };
    let old_cwd = column(&listed, "cwd")[0];
    let history = ann.transcript(id).await;

    let opened =
        ann.ok("session/load", json!({"sessionId": id, "cwd": old_cwd, "mcpServers": []})).await;
    assert_eq!(ann.transcript(id).await, history);
    let options = opened["configOptions"].as_array().unwrap();
    let updates = options.iter().find(|option| option["id"] == "plugin_updates").unwrap();
    assert_eq!(updates["currentValue"], "live");
    let described = ann.ok("_onbook/session/describe", json!({"sessionId": id})).await;
    assert_eq!(PathBuf::from(described["cwd"].as_str().unwrap()), ann.cwd);
    assert_eq!(described["additionalDirectories"], json!([]));

    ann.ok("session/set_mode", json!({"sessionId": id, "modeId": "default"})).await;
    ann.run_tool(&server.mock, id, "write", json!({"path": "new.md", "content": "Tea"})).await;
    assert_eq!(std::fs::read_to_string(ann.cwd.join("new.md")).unwrap(), "Tea");
    assert!(server.mock.last().system().contains(ann.cwd.to_str().unwrap()));
}

#[tokio::test]
async fn a_user_can_fork_its_session_or_pipeline_requests_before_it_is_confined() {
    let fixture = StoredFormat::numbered(1).on_sqlite().await;
    let server = ServerProcess::with(fixture.program, |invocation| invocation).await;
    let mut ann = server.connect(&server.user("default", "ann").await).await;
    let listed = ann.ok("session/list", json!({})).await["sessions"].take();
    let opening = json!({"sessionId": listed[0]["sessionId"], "cwd": listed[0]["cwd"]});

    let fork = ann.ok("session/fork", opening.clone()).await["sessionId"].take();
    assert_eq!(
        ann.ok("_onbook/session/describe", json!({"sessionId": fork})).await["cwd"],
        json!(ann.cwd)
    );
    let prompt = prompt_params(listed[0]["sessionId"].as_str().unwrap(), "Hi");
    for request in ann.pipeline([("session/load", opening), ("session/prompt", prompt)]).await {
        ann.response(request).await.unwrap();
    }
}
