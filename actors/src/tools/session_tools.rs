//! The tools that act on the session itself: `skill`, `task` and `exit_plan`.

use onbook_protocol::{Body, Error, LoadedText, Outcome, Part, Plugin, Result, StopReason};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    context::{CallContext, Refusal},
    result::INTERRUPTED,
};
use crate::{
    mailbox::{Command, NewAgent, RunRequest, TurnContext, TurnKind, TurnOptions, Write},
    ports::{Caller, SkillLocation, ToolOutput},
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
        let in_project = SkillLocation::Project { workspace: caller.workspace() };
        let found =
            cx.tools.snapshot.catalog.skills(&project, in_project).find(|(location, skill)| {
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

pub async fn run_task(cx: &CallContext, arguments: &str) -> Result<ToolOutput, Refusal> {
    let failed = |error| format!("The subagent failed: {error}");
    let limit = cx.turn.link.tenant.settings().limits.subagent_depth;
    let depth = cx.turn.read(|view, agent| view.state.lineage(agent.id).count());
    if depth.await.map_err(failed)? > limit {
        return Err(format!("Subagents may be nested {limit} deep. Do the work yourself."));
    }
    let outcome = run_subagent(&cx.turn, parse(arguments)?).await.map_err(failed)?;
    let mut usage = cx.subagent_usage.get();
    usage += outcome.usage;
    cx.subagent_usage.set(usage);
    Ok(match outcome.stop {
        StopReason::EndTurn => outcome.text.into(),
        StopReason::Cancelled => ToolOutput::error(INTERRUPTED),
        stop => {
            ToolOutput::error(format!("The subagent stopped early ({stop}).")).text(outcome.text)
        }
    })
}

/// The subagent shares this turn's cancellation token, so a cancel ends the wait.
async fn run_subagent(
    turn: &TurnContext,
    TaskArgs { prompt, profile }: TaskArgs,
) -> Result<Outcome> {
    let new = match profile.filter(|name| !name.trim().is_empty()) {
        Some(profile) => NewAgent::Start { profile, parent: Some(turn.agent) },
        None => NewAgent::Copy { parent: turn.agent },
    };
    let id = turn.link.add_agent(new, &turn.cancel).await?;
    let kind = TurnKind::Prompt(Body::User([Part::Text(prompt.into())].into()), None);
    let cancel = turn.cancel.clone();
    let options = TurnOptions { settings: turn.options.settings, output: None }.into();
    let run = |reply| Command::RunAgent(id, RunRequest { kind, options, cancel, reply });
    let mut outcome = turn.link.ask(run).await;
    // The subagent's history ends with it, so only this can tell its parent what may have been done.
    if let Ok(refused @ Outcome { stop: StopReason::Refusal, .. }) = &mut outcome {
        let calls = turn
            .link
            .read(move |view| Ok(TurnMessages::new(view.state.agent(id)?, 0).describe_calls()));
        if let Ok(Some(calls)) = calls.await {
            refused.text += &format!("\nBefore that, it had called {calls}.");
        }
    }
    // If this fails, the session's next turn ends the subagent.
    let _ = turn.link.write(Write::EndAgent(id)).await;
    outcome
}
