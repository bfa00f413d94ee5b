//! The tools that act on the session itself: `skill`, `task` and `exit_plan`.

use onbook_protocol::{
    AgentId, Body, CallId, Error, LoadedText, Outcome, Part, Plugin, Result, Seq, StopReason,
    ToolUse,
};
use serde::{Deserialize, de::DeserializeOwned};
use tracing::Span;

use super::{
    context::{CallContext, Refusal},
    result::INTERRUPTED,
};
use crate::{
    mailbox::{
        Command, NewAgent, ParentCall, RunEnd, RunRequest, TurnContext, TurnKind, TurnOptions,
    },
    ports::{Caller, ToolOutput},
    state::TurnMessages,
};

#[derive(Deserialize)]
pub struct SkillArgs {
    pub name: String,
    arguments: Option<String>,
}

#[derive(Deserialize)]
pub struct TaskArgs {
    pub prompt: String,
    profile: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct PlanArgs {
    pub plan: String,
}

pub fn parse<T: DeserializeOwned>(arguments: &str) -> Result<T, Refusal> {
    serde_json::from_str(arguments)
        .map_err(|error| format!("The arguments do not fit the tool's schema: {error}"))
}

pub async fn load_skill(
    cx: &CallContext,
    caller: &Caller,
    arguments: &str,
) -> Result<(String, LoadedText), Refusal> {
    let SkillArgs { name, arguments } = parse(arguments)?;
    let tenant = &cx.turn.link.tenant;
    let load = async {
        let project = cx.turn.link.project().await?;
        // The skill comes from the step's own catalog, unless its plugin has been disabled since.
        let now = tenant.snapshot().catalog.clone();
        let is_enabled = |plugin: &Plugin| now.enabled().any(|enabled| enabled.id == plugin.id);
        let found = cx.tools.snapshot.catalog.skills(&project).find(|(location, skill)| {
            skill.name == location.strip_plugin_prefix(&name).unwrap_or(&name)
                && !skill.user_only
                && location.plugin().is_none_or(is_enabled)
        });
        let (location, skill) = found.ok_or_else(|| {
            Error::invalid(format!("There is no skill {}. Use a listed name.", Error::quote(&name)))
        })?;
        let arguments = arguments.as_deref().unwrap_or_default();
        let reading = tenant.runtime.files.read_skill(caller, location, skill, arguments);
        Ok::<_, Error>((tenant.file_io(reading).await?, location.loaded(skill)))
    };
    let loaded = cx.turn.cancel.run_until_cancelled(load).await.ok_or(INTERRUPTED)?;
    loaded.map_err(|error| error.to_string())
}

/// Where a task has got to.
pub enum TaskProgress {
    Ended(ToolOutput),
    /// Its subagent is suspended.
    Waiting {
        seen: Seq,
    },
}

/// `subagent` is the one that has begun the task, if there is one. It shares this turn's cancellation
/// token, so a cancel ends the wait. It ends in the commit of the call's result.
pub async fn run_task(
    cx: &CallContext,
    call: &ToolUse,
    subagent: Option<AgentId>,
) -> Result<TaskProgress, Refusal> {
    let turn = &cx.turn;
    let failed = |error| format!("The subagent failed: {error}");
    let TaskArgs { prompt, profile } = parse(&call.arguments)?;
    let id = match subagent {
        Some(id) => id,
        None => add_subagent(turn, &call.id, profile).await?,
    };
    let has_prompt = turn.link.read(move |view| Ok(!view.state.agent(id)?.transcript.is_empty()));
    let kind = match subagent.is_some() && has_prompt.await.map_err(failed)? {
        true => TurnKind::Resume,
        false => TurnKind::Prompt(Body::User([Part::Text(prompt.into())].into()), None),
    };
    let cancel = turn.cancel.clone();
    let options = TurnOptions { settings: turn.options.settings, ..TurnOptions::default() }.into();
    let caller_span = Span::current();
    let run =
        |reply| Command::RunAgent(id, RunRequest { kind, options, cancel, caller_span, reply });
    let end = turn.link.ask(run).await.map_err(failed)?;
    let (RunEnd::Finished(Outcome { usage, .. }) | RunEnd::Suspended { usage, .. }) = &end;
    let mut total = cx.subagent_usage.get();
    total += *usage;
    cx.subagent_usage.set(total);
    Ok(match end {
        RunEnd::Finished(outcome) => TaskProgress::Ended(task_output(turn, id, outcome).await),
        RunEnd::Suspended { seen, .. } => TaskProgress::Waiting { seen },
    })
}

async fn add_subagent(
    turn: &TurnContext,
    call: &CallId,
    profile: Option<String>,
) -> Result<AgentId, Refusal> {
    let failed = |error| format!("The subagent failed: {error}");
    let limit = turn.link.tenant.settings().limits.subagent_depth;
    let depth = turn.read(|view, agent| view.state.lineage(agent.id).count());
    if depth.await.map_err(failed)? > limit {
        return Err(format!("Subagents may be nested {limit} deep. Do the work yourself."));
    }
    let task = ParentCall { agent: turn.agent, call: call.clone() };
    let new = match profile.filter(|name| !name.trim().is_empty()) {
        Some(profile) => NewAgent::Start { profile, task: Some(task) },
        None => NewAgent::Copy(task),
    };
    turn.link.add_agent(new, &turn.cancel).await.map_err(failed)
}

async fn task_output(
    turn: &TurnContext,
    id: AgentId,
    Outcome { stop, mut text, .. }: Outcome,
) -> ToolOutput {
    // The subagent's history ends with it, so only this can tell its parent what may have been done.
    if stop == StopReason::Refusal {
        let calls = turn
            .link
            .read(move |view| Ok(TurnMessages::new(view.state.agent(id)?, 0).describe_calls()));
        if let Ok(Some(calls)) = calls.await {
            text += &format!("\nBefore that, it had called {calls}.");
        }
    }
    match stop {
        StopReason::EndTurn => text.into(),
        StopReason::Cancelled => ToolOutput::error(INTERRUPTED),
        stop => ToolOutput::error(format!("The subagent stopped early ({stop}).")).text(text),
    }
}
