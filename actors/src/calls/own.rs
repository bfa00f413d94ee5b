//! The tools that act on the session itself: `skill`, `task` and `exit_plan`.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use onbook_protocol::{
    AgentId, Error, ModeId, Plugin, Preview, Record, Result, SessionState, Setting, StopReason,
    ToolCall, ToolKind,
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::{dispatch::Dispatcher, result::INTERRUPTED};
use crate::{
    context::mode_switch,
    ports::{SkillLocation, ToolOutput},
    prompt::Tool,
    scope::{Delegation, Petition},
};

const TITLE_CHARS: usize = 80;

#[derive(Deserialize)]
struct SkillArgs {
    name: String,
    arguments: Option<String>,
}

#[derive(Deserialize)]
struct TaskArgs {
    prompt: String,
    profile: Option<String>,
}

#[derive(Deserialize)]
struct PlanArgs {
    plan: String,
}

/// Checks any tool's arguments, and says what it would do.
pub fn preview(tool: &Tool, arguments: &str, cwd: &Path) -> Result<Preview, String> {
    let filled = |key: &str, text: String| match text.trim() {
        "" => Err(format!("`{key}` is empty. Call again with it written out.")),
        _ => Ok(text),
    };
    match tool {
        Tool::Skill => {
            let SkillArgs { name, .. } = parse(arguments)?;
            Ok(Preview::new(ToolKind::Read, format!("Load skill {}", Error::quote(&name))))
        }
        Tool::Task => {
            let prompt = filled("prompt", parse::<TaskArgs>(arguments)?.prompt)?;
            let first_line = prompt.trim().chars().take_while(|c| *c != '\n');
            let start: String = first_line.take(TITLE_CHARS).collect();
            Ok(Preview::new(ToolKind::Think, format!("Task: {start}")))
        }
        Tool::ExitPlan => {
            let plan = filled("plan", parse::<PlanArgs>(arguments)?.plan)?;
            Ok(Preview::new(ToolKind::SwitchMode, "Carry out this plan").detail(plan))
        }
        Tool::Outside(tool) => catch_unwind(AssertUnwindSafe(|| tool.preview(arguments, cwd)))
            .unwrap_or_else(|_| Err("The tool crashed on these arguments.".to_owned())),
    }
}

pub fn may_leave_plan(state: &SessionState, agent: AgentId) -> Result<(), String> {
    if state.mode != ModeId::plan() {
        return Err(format!("The mode is {}, not plan, so there is nothing to leave.", state.mode));
    }
    if agent != AgentId::MAIN {
        return Err(
            "Only the main agent can leave plan mode. Answer with your findings.".to_owned()
        );
    }
    Ok(())
}

impl Dispatcher<'_> {
    /// The result, the plan and the switch are one commit, so no crash can part them.
    pub(super) async fn leave_plan(&self, call: &ToolCall) -> Result<ToolOutput> {
        let pen = self.scope.journal.pen().await?;
        let decided = self.scope.journal.read(|state| {
            may_leave_plan(state, self.agent)?;
            let (plan, mode) = (parse::<PlanArgs>(&call.arguments)?.plan, ModeId::default());
            let reminder =
                mode_switch(&self.scope.realm.host.modes, Some(&state.main), &state.mode, &mode);
            Ok::<_, String>(vec![
                Record::PlanApproved { plan: plan.into() },
                Record::Configured(Setting::Mode(mode)),
                Record::said(self.agent, reminder),
            ])
        });
        let (output, records) = match decided {
            Ok(records) => ("The plan is approved. Carry it out.".into(), records),
            Err(refusal) => (ToolOutput::error(refusal), Vec::new()),
        };
        self.finish(pen, call, output.clone(), records).await?;
        if !output.is_error {
            self.scope.announce_setting(&Setting::Mode(ModeId::default()));
        }
        Ok(output)
    }

    pub(super) async fn load_skill(&self, call: &ToolCall) -> ToolOutput {
        let load = async {
            let SkillArgs { name, arguments } = parse(&call.arguments).map_err(Error::invalid)?;
            let project = self.scope.project().await?;
            let caller = self.scope.caller(self.agent);
            let (realm, arguments) = (&self.scope.realm, arguments.unwrap_or_default());
            let (now, config) = (realm.catalog(), realm.config());
            let local = SkillLocation::Project { workspace: config.workspace.as_deref() };
            // The step's own version, unless its plugin has been switched off since.
            let stands = |plugin: &Plugin| now.enabled().any(|enabled| enabled.id == plugin.id);
            let found = self.kit.catalog.shelved(&project, local).find(|(shelf, skill)| {
                // Plugins' own texts speak of `PLUGIN:NAME`.
                skill.name == shelf.claim(&name).unwrap_or(&name)
                    && !skill.user_only
                    && shelf.plugin().is_none_or(stands)
            });
            let (shelf, skill) = found.ok_or_else(|| {
                Error::invalid(format!(
                    "There is no skill {}. Use a listed name.",
                    Error::quote(&name)
                ))
            })?;
            realm.file_io(realm.host.files.read_skill(&caller, shelf, skill, &arguments)).await
        };
        match self.cancel.run_until_cancelled(load).await {
            Some(loaded) => {
                loaded.map_or_else(|why| ToolOutput::error(why.to_string()), Into::into)
            }
            None => ToolOutput::error(INTERRUPTED),
        }
    }

    /// The subagent shares this turn's cancel, so the wait ends when the turn is cancelled.
    pub(super) async fn delegate(&self, call: &ToolCall) -> ToolOutput {
        let limit = self.scope.settings().limits.subagent_depth;
        if self.scope.journal.read(|state| state.lineage(self.agent).count()) > limit {
            let advice = "Do the work yourself";
            return ToolOutput::error(format!("Subagents may be nested {limit} deep. {advice}."));
        }
        let TaskArgs { prompt, profile } = match parse(&call.arguments) {
            Ok(args) => args,
            Err(fault) => return ToolOutput::error(fault),
        };
        let profile = profile.filter(|name| !name.trim().is_empty());
        let (parent, cancel, (reply, ended)) =
            (self.agent, self.cancel.clone(), oneshot::channel());
        let delegation = Delegation { parent, profile, prompt: prompt.into(), cancel, reply };
        self.session.do_send(Petition::Delegate(delegation.into()));

        let outcome = match ended.await.unwrap_or_else(|_| Err(self.scope.crashed())) {
            Ok(outcome) => outcome,
            Err(error) => return ToolOutput::error(format!("The subagent failed: {error}")),
        };
        let mut usage = self.delegated.get();
        usage += outcome.usage;
        self.delegated.set(usage);
        match outcome.stop {
            StopReason::EndTurn => outcome.text.into(),
            StopReason::Cancelled => ToolOutput::error(INTERRUPTED),
            stop => ToolOutput::error(format!("The subagent stopped early ({stop})."))
                .text(outcome.text),
        }
    }
}

fn parse<T: DeserializeOwned>(arguments: &str) -> Result<T, String> {
    serde_json::from_str(arguments)
        .map_err(|error| format!("The arguments do not fit the tool's schema: {error}"))
}
