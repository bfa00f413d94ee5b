//! Servers that are built on the official SDK. `.ci/run` installs them, with Node.

use std::{path::PathBuf, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::*;

/// A Node preload that makes the server listen on a free loopback port and print it. By default the
/// server listens on every interface.
const ON_LOOPBACK: &str = "data:text/javascript,import {Server} from 'node:net';\
    const listen = Server.prototype.listen;\
    Server.prototype.listen = function () {\
        return listen.call(this, 0, '127.0.0.1', () => console.log('port', this.address().port));\
    };";

fn script(package: &str) -> String {
    let modules = std::env::var_os("ONBOOK_TEST_NODE_MODULES").expect("run this through .ci/run");
    let package = PathBuf::from(modules).join("@modelcontextprotocol").join(package);
    package.join("dist/index.js").display().to_string()
}

#[tokio::test]
#[ignore = "needs Node and ONBOOK_TEST_NODE_MODULES"]
async fn the_filesystem_server_serves_calls_over_stdio() {
    let env = TestEnv::start().await;
    let path = env.files.path("project/a.txt");
    let folder = env.files.project();
    let args = [script("server-filesystem"), folder.display().to_string()];
    env.add_mcp_server(McpServer::stdio("files", "node", args)).await;
    let session = env.session().await;
    assert_eq!(server_failures(&session).await, NONE);

    let arguments = json!({ "path": path, "content": "Héllo" });
    env.run_tool(&session, "mcp__files__write_file", arguments.clone()).await;
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "Héllo");
    session.set_mode("plan").await.unwrap();
    assert!(env.run_tool(&session, "mcp__files__write_file", arguments).await.is_error);
    let end = env.run_tool(&session, "mcp__files__read_text_file", json!({ "path": path })).await;
    assert_eq!((end.text.as_str(), end.is_error), ("Héllo", false));
}

#[tokio::test]
#[ignore = "needs Node and ONBOOK_TEST_NODE_MODULES"]
async fn the_everything_server_serves_calls_over_http() {
    let mut node = Command::new("node");
    node.args(["--import", ON_LOOPBACK, &script("server-everything"), "streamableHttp"]);
    node.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    let mut node = node.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(node.stdout.take().unwrap()).lines();
    let url = loop {
        let line = with_timeout(lines.next_line()).await.unwrap().expect("the server has ended");
        if let Some(port) = line.strip_prefix("port ") {
            break format!("http://127.0.0.1:{port}/mcp");
        }
    };
    let env = TestEnv::start().await;
    env.add_mcp_server(McpServer::http("all", url)).await;
    let session = env.session().await;
    assert_eq!(server_failures(&session).await, NONE);

    let end = env.run_tool(&session, "mcp__all__echo", json!({ "message": "Héllo" })).await;
    assert_eq!((end.text.as_str(), end.is_error), ("Echo: Héllo", false));
    env.run_tool(&session, "mcp__all__get-tiny-image", json!({})).await;
    assert_eq!(env.mock.last().images(), 1);
}
