//! Decides whether a call may run at all. It looks at the stored mode, never at reminders.

use onbook_protocol::{AgentId, Effect, Error, Mode, ModeId};

use super::context::Refusal;
use crate::{
    mailbox::{AllowedCall, SessionView},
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
    let look_up = |name: &str| match view.snapshot.catalog.tenant_tools.get(name) {
        _ if !limit.allows(name) => None,
        Some(tool) => {
            let mut lineage = view.state.lineage(agent);
            lineage.all(|one| one.binding.tools.get(name).is_some()).then(|| tool.clone())
        }
        None => {
            let served = step.mcp_tools().find(|tool| tool.info().name() == name);
            let declared = || view.state.info.client_tools.iter().find(|it| it.tool.name == name);
            served.cloned().map(Tool::External).or_else(|| declared().map(Tool::client))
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
        _ => check_mode(&view.snapshot.rules().modes, &view.state.info.mode, &tool)?,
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use onbook_protocol::{Encoded, PluginUpdates, Profile, ToolSet, Topic};

    use super::*;
    use crate::fixtures::{MAIN, TestSession, fake_tool, id, reminder_on};

    /// Whether the call must run read-only, or why it is refused.
    fn pass(session: &TestSession, agent: AgentId, name: &str) -> Result<bool, Refusal> {
        let view = session.view();
        let tool = find(&view, &session.step_tools(), agent, name)?;
        admit(&view, agent, tool).map(|allowed| allowed.is_read_only)
    }

    #[test]
    fn the_stored_mode_decides_what_runs_and_whether_it_is_read_only() {
        let names = ["read", "write", "shell", "exit_plan"];
        let cases = [
            ("default", [Some(false), Some(false), Some(false), None]),
            ("plan", [Some(true), None, Some(true), Some(true)]),
            ("no-longer-defined", [Some(true), None, Some(true), None]),
        ];
        for (mode, expected) in cases {
            let mut session = TestSession::new();
            session.set_mode(mode);
            session.say(reminder_on(Topic::Mode, "default"));
            assert_eq!(names.map(|name| pass(&session, MAIN, name).ok()), expected, "{mode}");
        }
    }

    #[test]
    fn plan_mode_binds_subagents_and_they_cannot_leave_it() {
        let mut session = TestSession::new();
        session.set_mode("plan");
        let subagent = session.add_agent(Some(MAIN));
        assert!(
            pass(&session, subagent, "write").unwrap_err().contains("plan mode does not allow")
        );
        assert!(pass(&session, subagent, "exit_plan").unwrap_err().contains("Only the main agent"));
    }

    #[test]
    fn a_hosts_mode_allows_the_effects_that_it_lists() {
        let modes = [Mode::new("scribe", "Scribe").unwrap().allow([Effect::Write])];
        let cases = [
            ("write", Effect::Write, Some(false)),
            ("read", Effect::Read, None),
            ("shell", Effect::Execute, None),
        ];
        for (name, effect, expected) in cases {
            let tool = Tool::External(fake_tool(name, effect));
            assert_eq!(check_mode(&modes, &id("scribe"), &tool).ok(), expected, "{name}");
        }
    }

    #[test]
    fn a_tool_must_have_been_offered_and_the_host_must_still_have_it() {
        let mut session = TestSession::new();
        session.configure_tenant(|config| {
            config.tools.push(fake_tool("new", Effect::Read));
            config.allow_commands = Some(false);
        });
        for name in ["new", "shell", "invented"] {
            let refusal = pass(&session, MAIN, name).unwrap_err();
            assert!(
                refusal.ends_with("The tools are: skill, task, exit_plan, read, write."),
                "{refusal}"
            );
        }
    }

    #[test]
    fn a_subagent_loses_a_tool_with_its_parent() {
        let mut session = TestSession::new();
        let subagent = session.add_agent(Some(MAIN));
        assert!(pass(&session, subagent, "read").is_ok());
        Arc::make_mut(&mut session.state.main.binding).tools = Encoded::new(ToolSet::default());
        assert!(pass(&session, subagent, "read").is_err());
    }

    #[test]
    fn a_tool_that_a_profile_loses_stops_before_any_refresh() {
        let mut session = TestSession::new();
        session.set_plugin_updates(PluginUpdates::Frozen);
        let subagent = session.add_agent(Some(MAIN));
        session.configure_tenant(|config| {
            config.profiles.push(Profile::new("default", "").disallowed_tools(["shell"]))
        });
        for agent in [MAIN, subagent] {
            assert_eq!(
                ["read", "shell"].map(|name| pass(&session, agent, name).is_ok()),
                [true, false]
            );
        }
    }
}
