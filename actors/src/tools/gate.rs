//! Decides whether a call may run at all. It looks at the stored mode, never at reminders.

use onbook_protocol::{AgentId, Effect, Error, Mode, ModeId};

use super::context::Refusal;
use crate::{
    commands::{AllowedCall, SessionView},
    plugins::mcp::StepTools,
    prompt::Tool,
    state::SessionState,
};

/// The tool, if the agent was offered it and it has not been taken away since, from the agent or
/// from one above it.
pub fn find(
    view: &SessionView<'_>,
    step: &StepTools,
    agent: AgentId,
    name: &str,
) -> Result<Tool, Refusal> {
    let limit = view.tool_limit(agent);
    let look_up = |name: &str| match view.snapshot.catalog.toolbox.get(name) {
        _ if !limit.allows(name) => None,
        Some(tool) => {
            let mut lineage = view.state.lineage(agent);
            lineage.all(|one| one.binding.tools.get(name).is_some()).then(|| tool.clone())
        }
        None => {
            step.mcp_tools().find(|tool| tool.info().name() == name).cloned().map(Tool::External)
        }
    };
    let offered = view.state.agent(agent).ok().into_iter().flat_map(|agent| agent.tools().iter());
    let offered = offered.map(|tool| tool.name);
    offered.clone().find(|offered| *offered == name).and_then(look_up).ok_or_else(|| {
        let names: Vec<_> = offered.filter(|name| look_up(name).is_some()).collect();
        format!(
            "There is no tool {} here. The tools are: {}.",
            Error::quote(name),
            names.join(", ")
        )
    })
}

/// Checks a tool against the session's mode.
pub fn admit(view: &SessionView<'_>, agent: AgentId, tool: Tool) -> Result<AllowedCall, Refusal> {
    let is_read_only = match &tool {
        Tool::ExitPlan => may_leave_plan(view.state, agent).map(|()| true)?,
        _ => check_mode(&view.snapshot.runtime().modes, &view.state.info.mode, &tool)?,
    };
    Ok(AllowedCall { tool, is_read_only, caller: view.caller(agent), editor: view.editor.clone() })
}

/// Whether a mode allows `effect`. A mode that the host no longer defines allows only reads.
pub fn permits(modes: &[Mode], mode: &ModeId, effect: Effect) -> bool {
    let mode = modes.iter().find(|known| known.id == *mode);
    mode.map_or(effect == Effect::Read, |mode| mode.effects.contains(&effect))
}

pub fn may_leave_plan(state: &SessionState, agent: AgentId) -> Result<(), Refusal> {
    let mode = &state.info.mode;
    if *mode != ModeId::plan() {
        return Err(format!("The mode is {mode}, not plan, so there is nothing to leave."));
    }
    if agent != AgentId::MAIN {
        return Err("Only the main agent can leave plan mode. Answer with your findings.".into());
    }
    Ok(())
}

/// Returns whether the tool must run read-only.
fn check_mode(modes: &[Mode], mode: &ModeId, tool: &Tool) -> Result<bool, Refusal> {
    let tool = tool.info();
    if permits(modes, mode, tool.effect) {
        return Ok(!permits(modes, mode, Effect::Write));
    }
    if tool.confinable && permits(modes, mode, Effect::Read) {
        return Ok(true);
    }
    let advice = match mode.as_str() {
        "plan" => "Go on with tools that only read, and call `exit_plan` when the plan is ready.",
        _ => "Do without it, or ask the user to switch the mode.",
    };
    Err(format!(
        "Refused: {mode} mode does not allow `{}`, whose effect is {}. {advice}",
        tool.name(),
        tool.effect
    ))
}
