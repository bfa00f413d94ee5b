//! One of a server's tools.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use onbook_actors::ports::{HookError, RawTool, ToolContext, ToolInfo, ToolOutput};
use onbook_protocol::{Effect, Error, Preview, ToolDefinition, ToolKind};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, JsonObject, MetaObject, RequestMetaObject,
};
use serde_json::{Value, json};

use super::{
    handle::{STOPPED, SupervisorHandle, ToolList},
    launch::{LaunchPlan, ServerTransport},
    list::ListedTool,
    names, result,
};

/// How many times a server may defer its answer to one call.
const MAX_ROUNDS: usize = 16;

struct McpTool {
    info: ToolInfo,
    /// The server's own name for the tool.
    name: String,
    renamed: BTreeMap<String, String>,
    plan: Arc<LaunchPlan>,
    supervisor: SupervisorHandle,
}

pub fn all(
    listed: &[ListedTool],
    plan: &Arc<LaunchPlan>,
    supervisor: &SupervisorHandle,
) -> ToolList {
    let names = names::sanitize(listed.iter().map(|tool| &*tool.name), &plan.server.prefix(), "-");
    let tool = |(tool, name): (&ListedTool, String)| {
        let info = ToolInfo {
            definition: ToolDefinition::new(&name, &tool.description, &tool.schema).into(),
            effect: if tool.is_read_only { Effect::Read } else { Effect::Unknown },
            uses_folder: false,
            runs_commands: false,
            confinable: false,
        };
        let name = tool.name.clone();
        let plan = plan.clone();
        let supervisor = supervisor.clone();
        Arc::new(McpTool { info, name, renamed: tool.renamed.clone(), plan, supervisor })
            as Arc<dyn RawTool>
    };
    listed.iter().zip(names).map(tool).collect()
}

#[async_trait]
impl RawTool for McpTool {
    fn info(&self) -> &ToolInfo {
        &self.info
    }

    fn preview(&self, arguments: &str, _: &Path) -> Result<Preview, String> {
        let kind = if self.info.effect == Effect::Read { ToolKind::Read } else { ToolKind::Other };
        let title = format!("{}: {}", self.plan.server.name, self.name);
        let preview = Preview::new(kind, title.replace(char::is_control, " "));
        // Only the arguments tell what a call would do.
        Ok(if arguments == "{}" { preview } else { preview.detail(arguments) })
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, HookError> {
        let server = &self.plan.server;
        let limit = server.tool_timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let calling =
            tokio::time::timeout(limit, self.ask(serde_json::from_str(arguments)?, context));
        let answer = tokio::select! {
            biased;
            () = self.supervisor.stopped() => Err(STOPPED.to_owned()),
            answer = calling => {
                answer.unwrap_or_else(|_| Err(format!("it did not answer within {limit:?}")))
            }
        };
        Ok(match answer {
            Ok(answer) => result::read(&answer, &self.plan),
            Err(why) => ToolOutput::error(format!(
                "The call to MCP server {} failed: {why}. It may or may not have taken effect.",
                Error::quote(&server.name)
            )),
        })
    }
}

impl McpTool {
    async fn ask(&self, mut arguments: JsonObject, context: &ToolContext) -> Result<Value, String> {
        for (ours, theirs) in &self.renamed {
            if let Some(value) = arguments.remove(ours) {
                arguments.insert(theirs.clone(), value);
            }
        }
        let connection = self.supervisor.connection().await?;
        let mut params = CallToolRequestParams::new(self.name.clone()).with_arguments(arguments);
        params.meta = self.plan.is_hosts.then(|| caller_meta(context));
        for _ in 0..MAX_ROUNDS {
            let answer =
                connection.ask(CallToolRequest::new(params.clone()).into(), Some(context)).await;
            // Over HTTP, the notification of a change may be on another stream, and so arrive after
            // the answer.
            if matches!(self.plan.transport, ServerTransport::Http(_))
                && connection.list_can_change() == Some(true)
            {
                connection.set_stale();
            }
            let answer = answer?;
            if answer["resultType"] != "input_required" {
                return Ok(answer);
            }
            if answer["inputRequests"].as_object().is_some_and(|requests| !requests.is_empty()) {
                return Err("it asks for input, which Onbook does not offer".to_owned());
            }
            params.request_state = answer["requestState"].as_str().map(String::from);
        }
        Err(format!("it deferred its answer {MAX_ROUNDS} times"))
    }
}

/// Who calls. The model has no say in this, so a server can check access by it.
fn caller_meta(context: &ToolContext) -> RequestMetaObject {
    let caller = context.caller();
    let onbook = json!({
        "tenant": caller.tenant(),
        "user": caller.user(),
        "sessionId": caller.session(),
        "callId": context.call_id().as_str(),
    });
    RequestMetaObject(MetaObject(JsonObject::from_iter([("onbook".to_owned(), onbook)])))
}
