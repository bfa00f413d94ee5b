//! MCP servers.

mod calls;
mod http;
mod lifetime;
mod lists;
pub mod mock;
mod plugins;
#[cfg(feature = "cli")]
mod program;
mod protocol;
mod sdk;

use std::time::Duration;

use onbook::{Approval, Event, McpServer, Session, ToolEnd, Turn, WarningCode};
use serde_json::{Value, json};

use self::mock::{Behavior, MockMcpServer};
use crate::support::{
    env::{TestEnv, warnings},
    mock::{RecordedRequest, Reply},
};

const LOOK: &str = "mcp__shop__look";
const WORK: &str = "mcp__shop__work";
const TRANSPORTS: [fn(&MockMcpServer) -> McpServer; 2] =
    [MockMcpServer::stdio, MockMcpServer::http];
const NONE: [&str; 0] = [];

/// Starts a runtime with the mock as a stdio server of the `default` tenant, and a session.
async fn start() -> (TestEnv, MockMcpServer, Session) {
    start_with(MockMcpServer::stdio).await
}

async fn start_with(
    server: impl Fn(&MockMcpServer) -> McpServer,
) -> (TestEnv, MockMcpServer, Session) {
    let env = TestEnv::start().await;
    let mcp_server = MockMcpServer::start().await;
    env.add_mcp_server(server(&mcp_server)).await;
    let session = env.session().await;
    (env, mcp_server, session)
}

impl TestEnv {
    async fn add_mcp_server(&self, server: McpServer) {
        self.runtime.tenant("default").mcp_server(server).open().await.unwrap();
    }

    /// Runs a turn, and returns the MCP tools in its request.
    async fn offered_mcp_tools(&self, session: &Session) -> Vec<String> {
        mcp_tools(&with_timeout(self.ask(session, "Hi")).await)
    }

    /// Calls the mock's `work` tool with `task`, and returns the result.
    async fn call_work_tool(&self, session: &Session, task: &str) -> ToolEnd {
        with_timeout(self.run_tool(session, WORK, json!({ "do": task }))).await
    }

    /// Starts a turn with an approved call to `work` that the server never answers.
    async fn start_hanging_call(&self, session: &Session, mcp_server: &MockMcpServer) -> Turn {
        self.mock.script([Reply::call(WORK, json!({ "do": "hang" }))]);
        let mut turn = session.prompt("Go").await.unwrap();
        loop {
            if let Event::Permission(permission) = with_timeout(turn.next()).await.unwrap() {
                break permission.answer(Approval::AllowOnce);
            }
        }
        mcp_server.wait_for_message("tools/call").await;
        turn
    }
}

fn mcp_tools(sent: &RecordedRequest) -> Vec<String> {
    sent.tools().into_iter().filter(|name| name.starts_with("mcp__")).collect()
}

/// Runs a turn that must succeed, and returns the cause from each MCP server warning.
async fn server_failures(session: &Session) -> Vec<String> {
    let mut turn = session.prompt("Hi").await.unwrap();
    let found = with_timeout(warnings(&mut turn)).await;
    turn.finish().await.unwrap();
    assert!(found.iter().all(|it| it.code == WarningCode::McpServerFailed), "{found:?}");
    found.iter().map(|it| it.message.split_once("has no tools: ").unwrap().1.to_owned()).collect()
}

/// The tool result for a failed MCP call.
fn call_failure(reason: &str) -> String {
    format!(
        "The call to MCP server \"shop\" failed: {reason}. It may or may not have taken effect."
    )
}

fn tool(name: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" } })
}

/// Fails the test if `work` takes more than a minute.
async fn with_timeout<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("timed out")
}
