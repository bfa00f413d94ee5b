//! The Agent Client Protocol, through the built program.

mod calls;
mod content;
mod folders;
mod frames;
mod history;
mod limits;
mod options;
mod plugins;
mod processes;
mod schema;
mod sessions;
mod settings;
mod stored_turns;
mod turns;

use crate::support::{acp_client::AcpClient, program::Program};

/// Starts the program with `config`, connects a client and creates a session.
async fn start(config: &str) -> (Program, AcpClient, String) {
    let onbook = Program::configured(config).await;
    let mut client = onbook.acp().await;
    let session = client.session().await;
    (onbook, client, session)
}

const ANSWER: &str = "model: Hello from the mock.";
