//! A mode and a context hook of the host's own. A compaction takes both reminders out of the
//! history, and the next request has them again. It runs offline.
//!
//! ```sh
//! cargo run --example context_hook
//! ```

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use onbook::{
    ContextHook, Effect, HookContext, HookError, Mode, Remind, Result, Runtime, Session,
    SessionOptions, async_trait,
};

/// Keeps the model aware of whether deploys are frozen.
struct DeployFreeze(Arc<AtomicBool>);

#[async_trait]
impl ContextHook for DeployFreeze {
    fn name(&self) -> &str {
        "deploy-freeze"
    }

    async fn remind(&self, context: &HookContext) -> Result<Option<Remind>, HookError> {
        Ok(match (self.0.load(Relaxed), context.told()) {
            (true, _) => Some(Remind::new("frozen", "Deploys are frozen. Do not propose one.")),
            (false, Some(_)) => Some(Remind::new("open", "The deploy freeze is over.")),
            // The model was never told of a freeze, so it needs no reminder.
            (false, None) => None,
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let review = Mode::new("review", "Review")?
        .on_enter("Look for faults, and change nothing.")
        .on_leave("The review is over.")
        .allow([Effect::Read]);
    let frozen = Arc::new(AtomicBool::new(true));
    let hook = DeployFreeze(frozen.clone());
    let runtime = Runtime::builder().mode(review).context_hook(hook).start().await?;
    let sessions = runtime.tenant("acme").open().await?.sessions();
    let session = sessions.create(SessionOptions::new(".").mode("review")).await?;

    session.prompt("Review the parser.").await?.finish().await?;
    session.prompt("Now the lexer.").await?.finish().await?;
    show("Each reminder is told once", &session).await?;

    session.compact().await?;
    show("A compaction takes them away", &session).await?;

    session.prompt("And the tests.").await?.finish().await?;
    show("The next request brings them back", &session).await?;

    frozen.store(false, Relaxed);
    session.prompt("Can we ship?").await?.finish().await?;
    show("A change of state is told once too", &session).await?;
    runtime.shutdown().await
}

async fn show(heading: &str, session: &Session) -> Result<()> {
    println!("{heading}:");
    for message in session.transcript().await? {
        println!("  {:<10} {}", message.origin, message.text.replace('\n', " "));
    }
    println!();
    Ok(())
}
