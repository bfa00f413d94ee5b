//! A small host: one tenant, a session in plan mode, a plugin installed while the session is
//! live, and a streamed answer. It runs offline, since the default model is `echo`.
//!
//! ```sh
//! cargo run --example embed
//! ```

use std::path::Path;

use onbook::{Event, Result, Runtime, Session, SessionOptions};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // Add `.store(Sqlite::open(path)?)` to keep sessions, and `.model(OpenAi::new(name))` for a
    // real model.
    let runtime = Runtime::builder().start().await?;
    let acme = runtime.tenant("acme").open().await?;

    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let session = acme.sessions().create(SessionOptions::new(project).mode("plan")).await?;
    run_turn(&session, "Plan the migration.").await?;

    // The running session has the plugin by the time that this returns.
    let report = acme.plugins().install(project.join("examples/plugins/house-style")).await?;
    println!("Installed house-style. Live sessions updated: {}\n", report.converged);

    session.set_mode("default").await?;
    run_turn(&session, "Carry it out.").await?;
    runtime.shutdown().await
}

async fn run_turn(session: &Session, prompt: &str) -> Result<()> {
    println!("> {prompt}");
    let mut turn = session.prompt(prompt).await?;
    while let Some(event) = turn.next().await {
        match event {
            Event::Text(piece) => print!("{piece}"),
            Event::Warning(warning) => eprintln!("warning: {}", warning.message),
            _ => {}
        }
    }
    let outcome = turn.finish().await?;
    println!("\n[{}, {} tokens out]\n", outcome.stop, outcome.usage.output);
    Ok(())
}
