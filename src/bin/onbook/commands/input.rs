//! `onbook input`. It only uses the store, so it takes no session from the process that owns it.

use onbook::{Approval, Input, InputAnswer, Tenant};
use serde_json::json;

use crate::{
    error::CliResult,
    output::{Output, excerpt, table},
};

/// The name that is stored with an answer from the command line, unless another is given.
pub const DEFAULT_ANSWERER: &str = "command line";

#[derive(clap::Subcommand)]
pub enum InputCommand {
    /// List the open inputs; --json has their whole arguments
    List {
        /// Only this session's
        #[arg(long, value_name = "ID")]
        session: Option<String>,
    },
    /// Let a call run, as an admin
    Allow {
        #[command(flatten)]
        input: AnswerArgs,
        /// Do not ask again about this tool in this session, unless a rule says to
        #[arg(long)]
        always: bool,
    },
    /// Refuse a call, as an admin
    Deny {
        #[command(flatten)]
        input: AnswerArgs,
        /// What the model is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Give the result of a client tool's call
    Answer {
        #[command(flatten)]
        input: AnswerArgs,
        result: String,
        /// The result is a failure
        #[arg(long)]
        error: bool,
    },
}

#[derive(clap::Args)]
pub struct AnswerArgs {
    /// The input, from `input list`
    id: String,
    /// The name to store with the answer
    #[arg(long, value_name = "NAME", default_value = DEFAULT_ANSWERER)]
    by: String,
}

pub async fn run(tenant: &Tenant, command: InputCommand, output: Output) -> CliResult {
    let (AnswerArgs { id, by }, answer, verb) = match command {
        InputCommand::List { session } => return list(tenant, session.as_deref(), output).await,
        InputCommand::Allow { input, always } => {
            let approval = if always { Approval::AllowAlways } else { Approval::AllowOnce };
            (input, approval.into(), "Allowed")
        }
        InputCommand::Deny { input, reason } => {
            (input, reason.map_or(Approval::Reject.into(), InputAnswer::reject), "Denied")
        }
        InputCommand::Answer { input, result, error } => {
            let answer =
                if error { InputAnswer::error(result) } else { InputAnswer::result(result) };
            (input, answer, "Answered")
        }
    };
    tenant.inputs().answer(&id.parse()?, answer.by(by)).await?;
    output.result(&json!({ "id": id }), || [format!("{verb} input {id}.")])
}

async fn list(tenant: &Tenant, session: Option<&str>, output: Output) -> CliResult {
    let mut inputs = tenant.inputs().list().await?;
    if let Some(id) = session {
        let id = tenant.sessions().get(id)?.summary().await?.id;
        inputs.retain(|input| input.session_id == id);
    }
    output.result(&json!({ "inputs": inputs }), || match &inputs[..] {
        [] => vec!["No turn is waiting for an input.".to_owned()],
        all => {
            let heading = ["INPUT", "ASKED", "KIND", "APPROVER", "TOOL", "ARGUMENTS"];
            table(heading, all.iter().map(row).collect())
        }
    })
}

fn row(input: &Input) -> [String; 6] {
    [
        input.id().to_string(),
        input.created.to_string(),
        input.kind.to_string(),
        input.approver.to_string(),
        input.tool.clone(),
        excerpt(&input.arguments.to_string()),
    ]
}
