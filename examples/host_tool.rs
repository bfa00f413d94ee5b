//! A host with a tool of its own, and a policy that refuses every other.
//!
//! ```sh
//! cargo run --example host_tool    # offline, with a scripted model
//! cargo run --example host_tool -- http://127.0.0.1:8080/v1 MODEL
//! ```

use onbook::{
    Caller, Effect, Event, HookError, OpenAi, Policy, Runtime, SessionOptions, Tool, ToolContext,
    ToolOutput, ToolUse, Verdict, async_trait,
    model::Model,
    testing::{Answer, ScriptedModel},
};
use serde_json::json;

struct LookUpOrder;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The number on the receipt.
    number: u64,
}

#[async_trait]
impl Tool for LookUpOrder {
    type Args = Order;

    fn name(&self) -> &str {
        "look_up_order"
    }

    fn description(&self) -> &str {
        "Say where an order is."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn call(&self, order: Order, context: &ToolContext) -> Result<ToolOutput, HookError> {
        // The host sets the user, so the model cannot act as someone else.
        match (context.caller().user(), order.number) {
            (Some("ada"), 1843) => Ok("It left the warehouse on Tuesday.".into()),
            _ => Err("this customer has no such order".into()),
        }
    }
}

struct OnlyOrders;

#[async_trait]
impl Policy for OnlyOrders {
    async fn decide(&self, _: &Caller, call: &ToolUse) -> Result<Verdict, HookError> {
        Ok(match call.name.as_str() {
            "look_up_order" => Verdict::Allow,
            _ => Verdict::Deny("this desk only looks up orders".to_owned()),
        })
    }
}

/// Stands in for a model. The runtime, the policy and the tool treat its calls like any other's.
fn scripted_model() -> ScriptedModel {
    ScriptedModel::new([
        Answer::call("read", json!({ "path": "orders.csv" })),
        Answer::call("look_up_order", json!({ "number": 1843 })),
        Answer::text("Your order left the warehouse on Tuesday."),
    ])
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model: Box<dyn Model> = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [] => Box::new(scripted_model()),
        [url, name] => Box::new(OpenAi::new(name).base_url(url)?),
        _ => return Err("give a server's base URL and a model's name, or nothing".into()),
    };
    let runtime = Runtime::builder().tool(LookUpOrder).policy(OnlyOrders).start().await?;
    let shop = runtime.tenant("shop").model(model).open().await?;
    let session = shop.sessions().create(SessionOptions::new(".").user("ada")).await?;

    let mut turn = session.prompt("Where is order 1843?").await?;
    while let Some(event) = turn.next().await {
        match event {
            Event::Text(piece) => print!("{piece}"),
            Event::ToolCall(call) => println!("[{} {}]", call.name, call.arguments),
            Event::ToolEnded(end) => println!("[{}]", end.text),
            _ => {}
        }
    }
    turn.finish().await?;
    println!();
    Ok(runtime.shutdown().await?)
}
