//! One small turn that offers a model a tool, as every real turn does.

use onbook::{
    Effect, Error, ErrorCode, Event, HookError, ModelSettings, Profile, Prompt, Result,
    SessionOptions, StopReason, Tenant, TenantBuilder, Tool, ToolContext, ToolOutput, WarningCode,
    async_trait,
};

const TOOL_NAME: &str = "ping";
/// A call, and the answer to its result.
const MAX_STEPS: usize = 2;

/// How the model dealt with the tool.
pub enum ToolSupport {
    Called,
    /// The server took the tool, and the model answered without it.
    Accepted,
}

struct ProbeTool;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct PingArgs {
    /// Any word.
    word: String,
}

#[async_trait]
impl Tool for ProbeTool {
    type Args = PingArgs;

    fn name(&self) -> &str {
        TOOL_NAME
    }

    fn description(&self) -> &str {
        "Gives a word back."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn call(&self, args: PingArgs, _: &ToolContext) -> Result<ToolOutput, HookError> {
        Ok(args.word.into())
    }
}

/// Opens a tenant whose requests hold none of the user's tools, plugins and files.
pub async fn open(tenant: TenantBuilder) -> Result<Tenant> {
    let profile = Profile::new(Profile::DEFAULT, "Answer in one word.").tools([TOOL_NAME]);
    tenant.tool(ProbeTool).profile(profile).open().await
}

pub async fn run(tenant: &Tenant) -> Result<ToolSupport> {
    let folder = tempfile::tempdir().map_err(|cause| {
        Error::new(ErrorCode::FileUnavailable, format!("no temporary folder to ask from: {cause}"))
    })?;
    let session = tenant.sessions().create(SessionOptions::new(folder.path())).await?;
    let prompt = Prompt::new(format!("Call `{TOOL_NAME}` once, then say OK."))
        .settings(ModelSettings::default().max_steps(MAX_STEPS));
    let mut turn = session.prompt(prompt).await?;
    let mut support = Ok(ToolSupport::Accepted);
    while let Some(event) = turn.next().await {
        match event {
            Event::ToolCall(_) if support.is_ok() => support = Ok(ToolSupport::Called),
            Event::Warning(warning) if warning.code == WarningCode::ContentOmitted => {
                support = Err(format!("it answers only without tools: {}", warning.message));
            }
            _ => {}
        }
    }
    if turn.finish().await?.stop == StopReason::Refusal {
        support = Err("it refused the test prompt".to_owned());
    }
    support.map_err(|message| Error::new(ErrorCode::ModelError, message))
}
