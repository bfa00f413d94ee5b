//! The tools in a catalog, and which of them a profile is offered.

use std::sync::{Arc, LazyLock};

use onbook_protocol::{DeclaredTool, Effect, Profile, ToolDeclarer, ToolDefinition, ToolSet};
use serde_json::json;

use super::sections::list_item;
use crate::ports::{RawTool, ToolInfo};

/// The name of the tool that starts a subagent.
pub const TASK: &str = "task";

/// The first three act on the session itself, so the actors run them.
#[derive(Clone)]
pub enum Tool {
    Skill,
    Task,
    ExitPlan,
    External(Arc<dyn RawTool>),
    /// One that the session's client runs.
    Client(ToolInfo, ToolDeclarer),
}

static SESSION_TOOLS: LazyLock<[ToolInfo; 3]> = LazyLock::new(|| {
    let info = |name: &str, description: &str, required: &str, properties| ToolInfo {
        definition: Arc::new(ToolDefinition::new(
            name,
            description,
            &json!({ "type": "object", "properties": properties, "required": [required] }),
        )),
        effect: Effect::Read,
        uses_folder: false,
        runs_commands: false,
        confinable: false,
    };
    let text = |description: &str| json!({ "type": "string", "description": description });
    [
        info(
            "skill",
            "Load the instructions of a listed skill. Do so before a task that it covers.",
            "name",
            json!({ "name": { "type": "string" }, "arguments": { "type": "string" } }),
        ),
        info(
            TASK,
            "Hand a self-contained job to a subagent, and get its final answer. It sees nothing \
             of this conversation. Tasks called together run at the same time.",
            "prompt",
            json!({
                "prompt": text("The whole job, and what to report"),
                "profile": text("The kind of agent; by default, your own"),
            }),
        ),
        info(
            "exit_plan",
            "In plan mode only: show the user your finished plan and ask to carry it out.",
            "plan",
            json!({ "plan": text("The whole plan, in Markdown") }),
        ),
    ]
});

impl Tool {
    pub fn client(DeclaredTool { tool, by }: &DeclaredTool) -> Self {
        let definition = tool.definition().into();
        Self::Client(
            ToolInfo {
                definition,
                effect: tool.effect,
                uses_folder: false,
                runs_commands: false,
                confinable: false,
            },
            *by,
        )
    }

    fn is_builtin(&self) -> bool {
        matches!(self, Self::Skill | Self::Task | Self::ExitPlan) || self.info().uses_folder
    }

    /// Whether a call that may have run already can run again.
    pub fn is_repeatable(&self) -> bool {
        match self {
            Self::External(tool) if tool.is_idempotent() => true,
            _ => self.info().effect == Effect::Read,
        }
    }

    pub fn info(&self) -> &ToolInfo {
        match self {
            Self::Skill => &SESSION_TOOLS[0],
            Self::Task => &SESSION_TOOLS[1],
            Self::ExitPlan => &SESSION_TOOLS[2],
            Self::External(tool) => tool.info(),
            Self::Client(info, _) => info,
        }
    }
}

pub struct TenantTools {
    tools: Vec<Tool>,
    /// The built-in tools that the host has turned off, and those that run commands if the tenant may not.
    withheld: Vec<Tool>,
}

impl TenantTools {
    /// Of two tools with one name, the later is used.
    pub fn new(
        external: &[Arc<dyn RawTool>],
        allow_commands: bool,
        allows_builtin: impl Fn(&str) -> bool,
    ) -> Self {
        let external = external.iter().cloned().map(Tool::External);
        let mut tools: Vec<Tool> = Vec::new();
        for tool in [Tool::Skill, Tool::Task, Tool::ExitPlan].into_iter().chain(external) {
            tools.retain(|known| known.info().name() != tool.info().name());
            tools.push(tool);
        }
        let (tools, withheld) = tools.into_iter().partition(|tool| {
            (allow_commands || !tool.info().runs_commands)
                && (!tool.is_builtin() || allows_builtin(tool.info().name()))
        });
        Self { tools, withheld }
    }

    /// The names that a profile can mean, those of withheld tools included.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().chain(&self.withheld).map(|tool| tool.info().name())
    }

    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.info().name() == name)
    }

    /// The tools that are allowed. The description of `task` lists `profiles`.
    pub fn offer<'a>(
        &self,
        is_allowed: impl Fn(&ToolInfo) -> bool,
        profiles: impl Iterator<Item = (&'a str, &'a Profile)>,
    ) -> ToolSet {
        let line = |(name, it): (&str, &Profile)| format!("\n{}", list_item(name, &it.description));
        let listed: String =
            profiles.filter(|(name, _)| *name != Profile::DEFAULT).map(line).collect();
        let definition = |tool: &Tool| {
            let plain = &tool.info().definition;
            if !matches!(tool, Tool::Task) || listed.is_empty() {
                return plain.clone();
            }
            let description = format!("{} Profiles:{listed}", plain.description());
            ToolDefinition::new(TASK, &description, &plain.schema()).into()
        };
        ToolSet(self.tools.iter().filter(|tool| is_allowed(tool.info())).map(definition).collect())
    }
}

/// Whether two sets are the same except for the profiles that `task` lists. A reminder can describe
/// that difference.
pub fn differ_only_in_profiles(one: &ToolSet, other: &ToolSet) -> bool {
    let is_same = |(a, b): (&Arc<ToolDefinition>, &Arc<ToolDefinition>)| {
        a == b || (a.name == TASK && b.name == TASK && a.schema_json == b.schema_json)
    };
    one.0.len() == other.0.len() && one.0.iter().zip(&other.0).all(is_same)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::fake_tool;

    fn names(tools: &ToolSet) -> Vec<&str> {
        tools.0.iter().map(|tool| tool.name.as_str()).collect()
    }

    #[test]
    fn commands_are_offered_only_where_they_are_allowed() {
        let external = [fake_tool("shell", Effect::Execute), fake_tool("read", Effect::Read)];
        let offered = |allow_commands| {
            TenantTools::new(&external, allow_commands, |_| true)
                .offer(|tool| tool.name() != "skill", [].into_iter())
        };
        assert_eq!(names(&offered(true)), ["task", "exit_plan", "shell", "read"]);
        assert_eq!(names(&offered(false)), ["task", "exit_plan", "read"]);
    }

    #[test]
    fn a_hosts_tool_replaces_a_builtin_one_of_its_name_and_is_not_turned_off_with_it() {
        let tenant_tools = TenantTools::new(
            &[fake_tool(TASK, Effect::Read), fake_tool(TASK, Effect::Write)],
            true,
            |_| false,
        );
        assert_eq!(tenant_tools.get(TASK).unwrap().info().effect, Effect::Write);
        assert_eq!(names(&tenant_tools.offer(|_| true, [].into_iter())), ["task"]);
    }

    #[test]
    fn task_lists_the_profiles_and_only_that_difference_can_be_told_in_a_reminder() {
        let tenant_tools = TenantTools::new(&[], true, |_| true);
        let profiles =
            [Profile::new("default", ""), Profile::new("clerk", "").description("Files\nnotes.")];
        let named = || profiles.iter().map(|profile| (profile.name.as_str(), profile));
        let plain = tenant_tools.offer(|_| true, named().take(1));
        let listing = tenant_tools.offer(|_| true, named());
        assert!(!plain.get(TASK).unwrap().description().contains("Profiles:"));
        assert!(
            listing.get(TASK).unwrap().description().ends_with("Profiles:\n- clerk: Files notes.")
        );

        assert!(differ_only_in_profiles(&plain, &listing));
        assert!(!differ_only_in_profiles(
            &plain,
            &tenant_tools.offer(|tool| tool.name() != "exit_plan", [].into_iter())
        ));
    }
}
