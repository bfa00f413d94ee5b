//! The plugins that a tenant can install.
//!
//! | Plugin | Besides instructions and a skill | Hooks | MCP server |
//! | --- | --- | --- | --- |
//! | `p0` | A profile | In odd versions | |
//! | `p1` | Text that is large enough to be stored by hash | | Always |
//! | `p2` | A profile in some versions, and a start skill in some runs | Always | In odd versions |

use std::path::{Path, PathBuf};

use onbook::{McpServer, PluginFormat};
use onbook_protocol::{CommandHook, Hash, HookEvent, Library, Plugin, Skill};

use crate::{
    definitions::{Source, profiles},
    markers::marker,
    world::{HOOK_TIMEOUT, SERVER_START_TIMEOUT, TenantName, options, tenant_name, versions},
};

pub const PLUGIN_WITH_SERVER: usize = 1;
/// The name in the marker of the skill that sessions start with.
pub const START_SKILL: &str = "start";

const HOOK_EVENTS: [HookEvent; 15] = [
    HookEvent::SessionStart,
    HookEvent::SessionEnd,
    HookEvent::UserPromptSubmit,
    HookEvent::PreToolUse,
    HookEvent::PermissionRequest,
    HookEvent::Notification,
    HookEvent::PostToolUse,
    HookEvent::PostToolUseFailure,
    HookEvent::Stop,
    HookEvent::StopFailure,
    HookEvent::Interrupt,
    HookEvent::SubagentStart,
    HookEvent::SubagentStop,
    HookEvent::PreCompact,
    HookEvent::PostCompact,
];

pub fn plugin_id(index: usize) -> String {
    format!("p{index}")
}

pub fn plugin_source(tenant: TenantName, index: usize) -> PathBuf {
    format!("{tenant}/p{index}").into()
}

/// The current version of the plugin at `source`. From one version to the next, the instructions,
/// the skill, both or neither change.
pub fn read(source: &Path) -> Plugin {
    let path = source.to_string_lossy();
    let (tenant, index) = path.split_once("/p").expect("the path is from `plugin_source`");
    let tenant = tenant_name(tenant);
    let index: usize = index.parse().expect("the path is from `plugin_source`");
    let id = plugin_id(index);
    let version = versions(tenant, |versions| versions.plugins[index]);
    let is_odd = version % 2 == 1;
    let own_marker = marker(tenant, &id, version);

    let mut plugin = Plugin::new(
        id.parse().expect("the id is valid"),
        PluginFormat::Kimi,
        source.to_owned(),
        Hash::of(own_marker.as_bytes()),
    );
    let padding = ".".repeat(if index == 1 { 1024 } else { 0 });
    plugin.version = Some(version.to_string());
    plugin.library = Library {
        instructions: Some((marker(tenant, &id, version / 2) + &padding).into()),
        skills: vec![skill(tenant, &id, version / 3)],
        ..Library::default()
    };
    plugin.library.profiles = match index {
        0 => profiles(tenant, &[(Source::FirstPlugin, version / 2)]),
        2 => profiles(tenant, &[(Source::LastPlugin, version / 2)]),
        _ => Vec::new(),
    };
    if options().uses_skills && index == 2 {
        plugin.opening = Some(marker(tenant, START_SKILL, version / 2).into());
    }
    if options().plugins_have_hooks && (index == 2 || (index == 0 && is_odd)) {
        plugin.hooks.extend(HOOK_EVENTS.map(|event| hook(event, &own_marker)));
    }
    if options().plugins_have_servers && (index == PLUGIN_WITH_SERVER || (index == 2 && is_odd)) {
        let server = McpServer::stdio(&id, &own_marker, [""; 0]);
        plugin.servers.push(server.start_timeout(SERVER_START_TIMEOUT));
    }
    plugin
}

pub fn skill(tenant: TenantName, name: &str, version: u32) -> Skill {
    let description = marker(tenant, &format!("{name}-skill"), version);
    let content = Some(Hash::of(description.as_bytes()));
    Skill { content, ..Skill::new(name.to_owned(), description, "SKILL.md".into()) }
}

fn hook(event: HookEvent, command: &str) -> CommandHook {
    CommandHook {
        name: format!("{event:?}"),
        event: Some(event),
        matcher: None,
        condition: None,
        command: command.to_owned(),
        timeout_ms: HOOK_TIMEOUT.as_millis() as u64,
    }
}
