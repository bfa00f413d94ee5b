//! Every source of text or tools in a request. Each entry is one test.
//!
//! In a file, `TEXT` stands for the version's marker, and `URL` for an MCP server whose tool has it.

use onbook::{McpServer, Mode, Profile, RuntimeBuilder, TenantBuilder};

use super::{super::*, SourceVersion};

#[derive(Clone, Copy)]
pub struct Source {
    pub place: DefinedIn,
    /// What the host has configured beside it, and never changes.
    pub setup: fn(RuntimeBuilder) -> RuntimeBuilder,
    /// The profile that agents run on. Any but `default` goes with the source, and turns are refused.
    pub profile: &'static str,
    pub mode: &'static str,
    /// What brings its text into a history. Without this, every request must have the text.
    pub load: Option<LoadedBy>,
    pub audience: Audience,
    /// Words of the reminders that replace or withdraw its text.
    pub overruled_by: &'static [&'static str],
}

/// Where a source is defined, which decides how it changes.
#[derive(Clone, Copy)]
pub enum DefinedIn {
    /// Changes across a restart.
    Host(fn(RuntimeBuilder, &SourceVersion) -> RuntimeBuilder),
    /// Changes when the host opens the tenant again.
    TenantSettings(fn(TenantBuilder, &SourceVersion) -> TenantBuilder),
    /// Changes at the tenant's reload.
    TenantFile(&'static str, &'static str),
    /// The tenant's `default` profile allows the tool of each version in turn, and then neither.
    ToolLimit,
    /// Changes at the session's reload, or when it returns to memory.
    ProjectFile(&'static str, &'static str),
    /// The files of the plugin `kit`, which is updated and then removed.
    Plugin(&'static [(&'static str, &'static str)]),
    SessionMode,
    SessionFolders,
    SessionServer,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LoadedBy {
    Skill,
    Command,
    AnyPrompt,
    ReadCall,
    /// The model answers `Finished`.
    Answer,
}

/// The agents that a source's text can reach. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Audience {
    MainAgent,
    SecondAgent,
    Subagent,
}

impl Source {
    fn new(place: DefinedIn) -> Self {
        Self {
            place,
            setup: |builder| builder,
            profile: Profile::DEFAULT,
            mode: "default",
            load: None,
            audience: Audience::Subagent,
            overruled_by: &[],
        }
    }

    fn profile(place: DefinedIn) -> Self {
        Self { profile: "clerk", ..Self::new(place) }
    }

    fn overruled(place: DefinedIn, overruled_by: &'static [&'static str]) -> Self {
        Self { overruled_by, ..Self::new(place) }
    }

    fn loaded(place: DefinedIn, load: LoadedBy) -> Self {
        Self { load: Some(load), ..Self::overruled(place, &["Withdrawn: the text above from"]) }
    }
}

const AGENT_TEXT: &str = "---\nname: clerk\ndescription: Files\n---\nTEXT";
const AGENT_LISTED: &str = "---\nname: clerk\ndescription: Files TEXT\n---\nGo.";
const SKILL_TEXT: &str = "---\nname: lint\ndescription: Lints\n---\nTEXT";
const SKILL_LISTED: &str = "---\nname: lint\ndescription: Lints TEXT\n---\nGo.";
const AGENT_FILE: &str = "agents/clerk.md";
const SKILL_FILE: &str = "skills/lint/SKILL.md";
const PROJECT_AGENT: &str = ".agents/agents/clerk.md";
const PROJECT_SKILL: &str = ".agents/skills/lint/SKILL.md";
const KIMI: &str = "kimi.plugin.json";
const HOOKS: &str = "hooks/hooks.json";

const START_HOOK: &str =
    r#"{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo TEXT"}]}]}}"#;
const PROMPT_HOOKS: &str = r#"{"hooks": {
    "UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo TEXT"}]}],
    "SubagentStart": [{"hooks": [{"type": "command", "command": "cat $CLAUDE_PLUGIN_ROOT/say"}]}]
}}"#;
const BEFORE_CALL_HOOK: &str = r#"{"hooks": {"PreToolUse": [
    {"matcher": "Read", "hooks": [{"type": "command", "command": "cat $CLAUDE_PLUGIN_ROOT/say"}]}
]}}"#;
const AFTER_CALL_HOOK: &str = r#"{"hooks": {"PostToolUse": [
    {"matcher": "Read", "hooks": [{"type": "command", "command": "cat $CLAUDE_PLUGIN_ROOT/say"}]}
]}}"#;
const STOP_HOOKS: &str = r#"{"hooks": {
    "Stop": [{"hooks": [{"type": "command", "command": ". $CLAUDE_PLUGIN_ROOT/object"}]}],
    "SubagentStop": [{"hooks": [{"type": "command", "command": ". $CLAUDE_PLUGIN_ROOT/object"}]}]
}}"#;
const SAY: (&str, &str) = ("say", r#"{"hookSpecificOutput": {"additionalContext": "TEXT"}}"#);
const OBJECT: (&str, &str) =
    ("object", "read -r input; case $input in *Finished*) echo TEXT >&2; exit 2;; esac");

const NEW_SKILLS: &[&str] = &["the skills listing"];
const NEW_PROFILES: &[&str] = &["the description of the `task` tool"];
const NEW_WEATHER: &[&str] = &["The weather is", "Withdrawn: the host's earlier reminders"];
const NEW_MODE: &[&str] = &["Mode: "];

fn tool(version: &SourceVersion) -> HostTool {
    HostTool { name: "probe", description: version.marker }
}

fn listed_profile(version: &SourceVersion) -> Profile {
    Profile::new("clerk", "Go.").description(version.marker)
}

fn mode(id: &str, text: &str) -> Mode {
    Mode::new(id, id).unwrap().on_enter(text)
}

pub fn server(version: &SourceVersion) -> McpServer {
    McpServer::http("shop", &version.url)
}

macro_rules! sources {
    ($($name:ident: $source:expr,)+) => {$(
        #[tokio::test]
        async fn $name() {
            use DefinedIn::*;
            super::check($source).await;
        }
    )+};
}

sources! {
    host_instructions: Source::new(Host(|host, it| host.instructions(it.marker))),
    host_default_profile:
        Source::new(Host(|host, it| host.profile(Profile::new("default", it.marker)))),
    host_profile: Source::profile(Host(|host, it| host.profile(Profile::new("clerk", it.marker)))),
    host_profile_listing:
        Source::overruled(Host(|host, it| host.profile(listed_profile(it))), NEW_PROFILES),
    host_tool: Source::new(Host(|host, it| host.tool(tool(it)))),
    host_mode_text: Source {
        mode: "review",
        ..Source::overruled(Host(|host, it| host.mode(mode("review", it.marker))), NEW_MODE)
    },
    host_context_hook: Source::overruled(
        Host(|host, it| host.context_hook(WeatherHook::saying(it.marker))),
        NEW_WEATHER,
    ),

    tenant_default_profile:
        Source::new(TenantSettings(|tenant, it| tenant.profile(Profile::new("default", it.marker)))),
    tenant_profile: Source::profile(TenantSettings(|tenant, it| {
        tenant.profile(Profile::new("clerk", it.marker))
    })),
    tenant_tool: Source::new(TenantSettings(|tenant, it| tenant.tool(tool(it)))),
    tenant_context_hook: Source::overruled(
        TenantSettings(|tenant, it| tenant.context_hook(WeatherHook::saying(it.marker))),
        NEW_WEATHER,
    ),
    tenant_mcp_tool: Source::new(TenantSettings(|tenant, it| tenant.mcp_server(server(it)))),

    tenant_system_md: Source::new(TenantFile("SYSTEM.md", "TEXT")),
    tenant_agent_file: Source::profile(TenantFile(AGENT_FILE, AGENT_TEXT)),
    tenant_agent_listing: Source::overruled(TenantFile(AGENT_FILE, AGENT_LISTED), NEW_PROFILES),
    tenant_skill_listing: Source::overruled(TenantFile(SKILL_FILE, SKILL_LISTED), NEW_SKILLS),
    tenant_skill_text: Source::loaded(TenantFile(SKILL_FILE, SKILL_TEXT), LoadedBy::Skill),
    tenant_tool_limit: Source {
        setup: |host| {
            let host = host.tool(HostTool { name: "v1", description: "@v1" });
            host.tool(HostTool { name: "v2", description: "@v2" })
        },
        ..Source::new(ToolLimit)
    },

    plugin_instructions: Source::overruled(
        Plugin(&[(KIMI, r#"{"name": "kit", "systemPrompt": "TEXT"}"#)]),
        &["Changed: plugin kit", "Withdrawn: plugin kit"],
    ),
    plugin_opening_skill: Source {
        audience: Audience::SecondAgent,
        ..Source::overruled(
            Plugin(&[
                (KIMI, r#"{"name": "kit", "sessionStart": {"skill": "lint"}}"#),
                ("SKILL.md", SKILL_TEXT),
            ]),
            &["the skills that this session started with"],
        )
    },
    plugin_agent: Source::profile(Plugin(&[(AGENT_FILE, AGENT_TEXT)])),
    plugin_agent_listing: Source::overruled(Plugin(&[(AGENT_FILE, AGENT_LISTED)]), NEW_PROFILES),
    plugin_skill_listing: Source::overruled(Plugin(&[(SKILL_FILE, SKILL_LISTED)]), NEW_SKILLS),
    plugin_skill_text: Source::loaded(Plugin(&[(SKILL_FILE, SKILL_TEXT)]), LoadedBy::Skill),
    plugin_command: Source {
        audience: Audience::MainAgent,
        ..Source::loaded(Plugin(&[("commands/go.md", "TEXT")]), LoadedBy::Command)
    },
    plugin_session_start_hook: Source {
        audience: Audience::MainAgent,
        ..Source::overruled(Plugin(&[(HOOKS, START_HOOK)]), &["said at the start"])
    },
    plugin_prompt_hook: Source::loaded(Plugin(&[(HOOKS, PROMPT_HOOKS), SAY]), LoadedBy::AnyPrompt),
    plugin_hook_before_a_call:
        Source::loaded(Plugin(&[(HOOKS, BEFORE_CALL_HOOK), SAY]), LoadedBy::ReadCall),
    plugin_hook_after_a_call:
        Source::loaded(Plugin(&[(HOOKS, AFTER_CALL_HOOK), SAY]), LoadedBy::ReadCall),
    plugin_stop_hook: Source::loaded(Plugin(&[(HOOKS, STOP_HOOKS), OBJECT]), LoadedBy::Answer),
    plugin_mcp_tool: Source::new(Plugin(&[(
        ".mcp.json",
        r#"{"mcpServers": {"shop": {"type": "http", "url": "URL"}}}"#,
    )])),

    project_agents_md: Source::new(ProjectFile("AGENTS.md", "TEXT")),
    project_agent_file: Source::profile(ProjectFile(PROJECT_AGENT, AGENT_TEXT)),
    project_agent_listing: Source::overruled(ProjectFile(PROJECT_AGENT, AGENT_LISTED), NEW_PROFILES),
    project_skill_listing: Source::overruled(ProjectFile(PROJECT_SKILL, SKILL_LISTED), NEW_SKILLS),
    project_skill_text: Source::loaded(ProjectFile(PROJECT_SKILL, SKILL_TEXT), LoadedBy::Skill),

    session_mode: Source {
        setup: |host| host.mode(mode("v1", "@v1")).mode(mode("v2", "@v2")),
        ..Source::overruled(SessionMode, NEW_MODE)
    },
    session_folders: Source::overruled(SessionFolders, &["these folders and no others", "no longer have any folder"]),
    session_mcp_tool: Source::new(SessionServer),
}
