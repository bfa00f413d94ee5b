//! An ACP client built on the official Rust SDK. It runs one turn in the current folder, allows
//! every tool call, and prints a line of JSON for each message that it parsed.
//!
//! Usage: `onbook-outsider PROMPT AGENT [ARGUMENT]...`

use std::{env, error::Error};

use agent_client_protocol::{
    AcpAgent, Agent, Client, on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo,
        schema::{
            InitializeRequest, NewSessionRequest, PermissionOptionKind, PromptRequest,
            RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
            SelectedPermissionOutcome, SessionNotification,
        },
    },
};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let prompt = arguments.next().ok_or("give a prompt, and then the agent's command")?;
    let agent = AcpAgent::from_args(arguments)?;
    let cwd = env::current_dir()?;

    let client = Client
        .v1()
        .on_receive_notification(
            async |notification: SessionNotification, _| {
                println!("{}", json!(notification.update));
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async |request: RequestPermissionRequest, responder, _| {
                println!("{}", json!({ "asked": request.tool_call.fields.raw_input }));
                responder.respond(allow(request))
            },
            on_receive_request!(),
        );
    let conversation = async |agent: ConnectionTo<Agent>| {
        agent.send_request(InitializeRequest::new(ProtocolVersion::V1)).block_task().await?;
        let session = agent.send_request(NewSessionRequest::new(cwd)).block_task().await?;
        let prompt = PromptRequest::new(session.session_id, vec![prompt.into()]);
        agent.send_request(prompt).block_task().await
    };
    let answer = client.connect_with(agent, conversation).await?;
    println!("{}", json!({ "stopReason": answer.stop_reason }));
    Ok(())
}

fn allow(request: RequestPermissionRequest) -> RequestPermissionResponse {
    let once = request.options.into_iter().find(|it| it.kind == PermissionOptionKind::AllowOnce);
    RequestPermissionResponse::new(once.map_or(RequestPermissionOutcome::Cancelled, |once| {
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(once.option_id))
    }))
}
