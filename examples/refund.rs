//! A refund that waits for an admin's approval, across a restart.
//!
//! ```sh
//! cargo run --example refund    # offline, with a scripted model
//! ```
//!
//! The two runtimes share nothing but a store, so they could be two processes, a deploy apart.

use std::{error::Error, path::Path};

use onbook::{
    Approval, Effect, Event, HookError, InputAnswer, Prompt, Runtime, SessionOptions, Sqlite,
    Tenant, Tool, ToolContext, ToolOutput, ToolRule, async_trait,
    testing::{Answer, ScriptedModel},
};
use serde_json::json;

struct Refund;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The number on the receipt.
    number: u64,
}

#[async_trait]
impl Tool for Refund {
    type Args = Order;

    fn name(&self) -> &str {
        "refund"
    }

    fn description(&self) -> &str {
        "Pay back an order."
    }

    // The start of such a call is stored first, so a crash never makes it run twice.
    fn effect(&self) -> Effect {
        Effect::Write
    }

    async fn call(&self, order: Order, _: &ToolContext) -> Result<ToolOutput, HookError> {
        println!("[paying back order {}]", order.number);
        Ok("The money is on its way.".into())
    }
}

/// Starts the service, with a model that gives one answer.
async fn start(store: &Path, answer: Answer) -> onbook::Result<(Runtime, Tenant)> {
    let runtime = Runtime::builder()
        .store(Sqlite::open(store)?)
        .tool(Refund)
        .resume_turns(true)
        .start()
        .await?;
    let shop = runtime.tenant("shop").model(ScriptedModel::new([answer]));
    let shop = shop.tool_rule("refund", ToolRule::Admin).open().await?;
    Ok((runtime, shop))
}

/// With its key, this is one turn however often it is sent.
fn request() -> Prompt {
    Prompt::new("Please refund order 1843.").key("request-1")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let store = folder.path().join("shop.db");

    let (runtime, shop) = start(&store, Answer::call("refund", json!({ "number": 1843 }))).await?;
    let session = shop.sessions().create(SessionOptions::default().user("ada")).await?;
    let mut turn = session.prompt(request()).await?;
    while let Some(event) = turn.next().await {
        if let Event::Input(input) = event {
            println!("[{} waits for an {}]", input.tool, input.approver);
            break;
        }
    }
    runtime.shutdown().await?;
    println!("[restarting]");

    let (runtime, shop) = start(&store, Answer::text("Order 1843 is refunded.")).await?;
    for input in shop.inputs().list().await? {
        println!("[grace allows {} {}]", input.tool, input.arguments);
        shop.inputs()
            .answer(input.id(), InputAnswer::from(Approval::AllowOnce).by("grace"))
            .await?;
    }
    // The turn goes on by itself. The customer's client only wants to see how it ends.
    let session = shop.sessions().get(session.id())?;
    println!("{}", session.prompt(request()).await?.finish().await?.text);
    Ok(runtime.shutdown().await?)
}
