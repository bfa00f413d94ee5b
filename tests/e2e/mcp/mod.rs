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

use self::mock::{MockServer, Mood};
use crate::support::{
    mock::{Reply, Sent},
    world::{World, warnings},
};

const LOOK: &str = "mcp__shop__look";
const WORK: &str = "mcp__shop__work";
const BOTH: [fn(&MockServer) -> McpServer; 2] = [MockServer::stdio, MockServer::http];
const NONE: [&str; 0] = [];

/// A world whose `default` tenant has the mock as a program, and a session in it.
async fn start() -> (World, MockServer, Session) {
    start_with(MockServer::stdio).await
}

async fn start_with(server: impl Fn(&MockServer) -> McpServer) -> (World, MockServer, Session) {
    let world = World::start().await;
    let shop = MockServer::start().await;
    world.give(server(&shop)).await;
    let session = world.session().await;
    (world, shop, session)
}

impl World {
    async fn give(&self, server: McpServer) {
        self.runtime.tenant("default").mcp_server(server).open().await.unwrap();
    }

    /// Takes a turn, and gives the servers' tools in its request.
    async fn offered(&self, session: &Session) -> Vec<String> {
        served(&in_time(self.ask(session, "Hi")).await)
    }

    /// Has the mock's `work` tool do something, and gives the end of the call.
    async fn work(&self, session: &Session, task: &str) -> ToolEnd {
        in_time(self.run_tool(session, WORK, json!({ "do": task }))).await
    }

    /// Starts a turn whose call to `work` is allowed, and gets no answer.
    async fn hang(&self, session: &Session, shop: &MockServer) -> Turn {
        self.mock.script([Reply::call(WORK, json!({ "do": "hang" }))]);
        let mut turn = session.prompt("Go").await.unwrap();
        loop {
            if let Event::Permission(permission) = in_time(turn.next()).await.unwrap() {
                break permission.answer(Approval::AllowOnce);
            }
        }
        shop.heard("tools/call").await;
        turn
    }
}

fn served(sent: &Sent) -> Vec<String> {
    sent.tools().into_iter().filter(|name| name.starts_with("mcp__")).collect()
}

/// Takes a turn, which must work, and gives the reasons why servers have no tools.
async fn failures(session: &Session) -> Vec<String> {
    let mut turn = session.prompt("Hi").await.unwrap();
    let found = in_time(warnings(&mut turn)).await;
    turn.finish().await.unwrap();
    assert!(found.iter().all(|it| it.code == WarningCode::McpServerFailed), "{found:?}");
    found.iter().map(|it| it.message.split_once("has no tools: ").unwrap().1.to_owned()).collect()
}

/// What the model is told of a call that went wrong.
fn failed(why: &str) -> String {
    format!("The call to MCP server \"shop\" failed: {why}. It may or may not have taken effect.")
}

fn tool(name: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" } })
}

/// Turns a hang into a failure.
async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("this hangs")
}
