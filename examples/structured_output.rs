//! An answer as a Rust type. The scripted model gets it wrong once, and is asked again. It runs
//! offline.
//!
//! ```sh
//! cargo run --example structured_output
//! ```

use onbook::{
    Effort, ModelSettings, Prompt, Result, Runtime, SessionOptions,
    testing::{Answer, ScriptedModel},
};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Ticket {
    /// What the customer wants, in one line.
    summary: String,
    priority: Priority,
}

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Priority {
    Low,
    High,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let model = ScriptedModel::new([
        Answer::json(json!({ "summary": "Checkout is down", "priority": "urgent" })),
        Answer::json(json!({ "summary": "Checkout is down", "priority": "high" })),
    ]);
    let runtime = Runtime::builder().model(model.clone()).start().await?;
    let sessions = runtime.tenant("acme").open().await?.sessions();
    let session = sessions.create(SessionOptions::new(".")).await?;

    let prompt = Prompt::new("File this: nobody can pay since nine o'clock!")
        .output::<Ticket>()
        .settings(ModelSettings::default().effort(Effort::Low));
    let ticket: Ticket = session.prompt(prompt).await?.output().await?;

    println!("{:?}: {}", ticket.priority, ticket.summary);
    println!("Requests: {}", model.requests().len());
    runtime.shutdown().await
}
