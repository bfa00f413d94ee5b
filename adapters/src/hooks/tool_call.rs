//! Translates a tool call to another agent program's tool names and argument keys, and back.

use std::path::{Component, Path, PathBuf};

use onbook_protocol::{
    Plugin,
    PluginFormat::{self, Codex, Gemini, Kimi},
    ToolUse,
};
use serde_json::{Map, Value};

use crate::tool_aliases;

pub type ToolArguments = Map<String, Value>;

/// The arguments of the built-in tools: the tools, our key, then Claude Code's and Codex's, Kimi
/// Code's, and Gemini CLI's. A key keeps our name where a program has none that means the same.
const ARGUMENT_KEYS: [(&[&str], &str, [&str; 3]); 20] = [
    (&["read", "write", "edit"], "path", ["file_path", "path", "file_path"]),
    (&["read"], "offset", ["offset", "line_offset", "start_line"]),
    (&["read"], "limit", ["limit", "n_lines", "limit"]),
    (&["write"], "content", ["content"; 3]),
    (&["edit"], "old", ["old_string"; 3]),
    (&["edit"], "new", ["new_string"; 3]),
    (&["edit"], "replace_all", ["replace_all", "replace_all", "allow_multiple"]),
    (&["glob", "grep"], "pattern", ["pattern"; 3]),
    (&["glob", "grep"], "path", ["path", "path", "dir_path"]),
    (&["grep"], "glob", ["glob", "glob", "include_pattern"]),
    (&["grep"], "ignore_case", ["-i", "-i", "ignore_case"]),
    (&["grep"], "context", ["-C", "-C", "context"]),
    (&["grep"], "files_only", ["files_only"; 3]),
    (&["shell"], "command", ["command"; 3]),
    (&["shell"], "timeout_ms", ["timeout", "timeout_ms", "timeout_ms"]),
    (&["skill"], "name", ["skill", "skill", "name"]),
    (&["skill"], "arguments", ["args", "args", "arguments"]),
    (&["task"], "prompt", ["prompt"; 3]),
    (&["task"], "profile", ["subagent_type", "subagent_type", "agent_name"]),
    (&["exit_plan"], "plan", ["plan"; 3]),
];

/// Every name that a plugin's matchers may use for a tool. Its hooks are given the first.
pub fn names(plugin: &Plugin, ours: &str) -> Vec<String> {
    let usual = match (plugin.format, ours) {
        (format, _) if is_patch(format, ours) => Some("apply_patch".to_owned()),
        (Codex, "task") => Some("spawn_agent".to_owned()),
        _ => mcp_tool_name(plugin, ours),
    };
    let known = tool_aliases::theirs(ours, plugin.format).iter().chain([&ours]);
    usual.into_iter().chain(known.map(|name| (*name).to_owned())).collect()
}

/// The call's arguments under the format's keys, with absolute paths.
pub fn input(format: PluginFormat, call: &ToolUse, cwd: &Path) -> ToolArguments {
    let mut ours: ToolArguments = serde_json::from_str(&call.arguments).unwrap_or_default();
    let mut theirs = ToolArguments::new();
    for (our_key, their_key) in keys(format, &call.name) {
        let value = match ours.remove(our_key) {
            None | Some(Value::Null) => continue,
            Some(Value::String(path)) if our_key == "path" => absolute(cwd, &path).into(),
            Some(value) => value,
        };
        theirs.insert(their_key.to_owned(), value);
    }
    if is_patch(format, &call.name) {
        theirs.insert("command".to_owned(), patch(&theirs).into());
    }
    ours.extend(theirs);
    ours
}

/// Our arguments for a hook's version of [`input`], if they differ from the call's.
pub fn arguments(
    format: PluginFormat,
    call: &ToolUse,
    cwd: &Path,
    update: &ToolArguments,
) -> Result<Option<String>, String> {
    let given = input(format, call, cwd);
    // Gemini CLI merges an update into the input. The other programs replace the input.
    let mut wanted = if format == Gemini { given.clone() } else { ToolArguments::new() };
    wanted.extend(update.clone());
    if is_patch(format, &call.name) && wanted.get("command") != given.get("command") {
        return Err("it rewrote the call as a patch, which Onbook cannot apply".to_owned());
    }
    let before: ToolArguments = serde_json::from_str(&call.arguments).unwrap_or_default();
    let mut keys = keys(format, &call.name).peekable();
    let mut after = if keys.peek().is_some() { before.clone() } else { wanted.clone() };
    for (ours, theirs) in keys.filter(|(_, theirs)| wanted.get(*theirs) != given.get(*theirs)) {
        match wanted.get(theirs) {
            Some(value) => after.insert(ours.to_owned(), value.clone()),
            // The patch alone stands for the whole call.
            None if is_patch(format, &call.name) => None,
            None => after.remove(ours),
        };
    }
    Ok((after != before).then(|| Value::from(after).to_string()))
}

fn keys(format: PluginFormat, tool: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let rows = ARGUMENT_KEYS.iter().filter(move |(tools, ..)| tools.contains(&tool));
    rows.map(move |(_, ours, theirs)| (*ours, theirs[tool_aliases::column(format)]))
}

/// The name of an MCP server's tool, where the format's differs from ours.
fn mcp_tool_name(plugin: &Plugin, ours: &str) -> Option<String> {
    let rest = ours.strip_prefix("mcp__")?;
    let is_own = || plugin.servers.iter().any(|server| ours.starts_with(&server.prefix()));
    match plugin.format {
        Gemini => Some(format!("mcp_{}", rest.replacen("__", "_", 1))),
        Codex => None,
        Kimi => is_own().then(|| format!("mcp__plugin-{}_{rest}", plugin.id)),
        _ => is_own().then(|| format!("mcp__plugin_{}_{rest}", plugin.id)),
    }
}

/// The absolute path, without `.` and `..`, since hooks that guard paths compare prefixes.
fn absolute(cwd: &Path, path: &str) -> String {
    let mut normalized = PathBuf::new();
    for part in cwd.join(path).components() {
        match part {
            Component::ParentDir => {
                normalized.pop();
            }
            part => normalized.push(part),
        }
    }
    normalized.to_string_lossy().into_owned()
}

/// Whether the call is shown as a patch. Codex changes files only by patches, so its hooks expect
/// one.
fn is_patch(format: PluginFormat, tool: &str) -> bool {
    format == Codex && matches!(tool, "write" | "edit")
}

fn patch(input: &ToolArguments) -> String {
    let text = |key| input.get(key).and_then(Value::as_str).unwrap_or_default();
    let marked =
        |mark, key| text(key).lines().flat_map(|line| [mark, line, "\n"]).collect::<String>();
    let (action, lines) = if input.contains_key("content") {
        ("Add", marked("+", "content"))
    } else {
        ("Update", format!("@@\n{}{}", marked("-", "old_string"), marked("+", "new_string")))
    };
    let path = text("file_path").replace(['\r', '\n'], " ");
    format!("*** Begin Patch\n*** {action} File: {path}\n{lines}*** End Patch\n")
}
