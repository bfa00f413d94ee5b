//! Reads the hooks that a plugin declares.

use std::path::Path;

use onbook_protocol::{
    CommandHook, Error, HookEvent,
    PluginFormat::{self, Claude, Codex, Gemini, Kimi},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    builder::PluginBuilder,
    json::{declares_something, from_object, parse_object},
};
use crate::library::{ComponentKind, LibraryEntry};

/// Keys that only label a hook, or are for another system.
const DESCRIPTIVE_KEYS: [&str; 5] =
    ["name", "description", "statusMessage", "commandWindows", "command_windows"];

/// The most that an event's name and a matcher may take. Each hook of a group has a copy of both.
const MAX_GROUP_BYTES: usize = 4096;

#[derive(Deserialize)]
struct HookGroup {
    matcher: Option<String>,
    hooks: Vec<Value>,
}

#[derive(Deserialize)]
struct DeclaredHook {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    /// With these, `command` is a program and no shell reads it.
    args: Option<Vec<String>>,
    #[serde(alias = "timeoutSec")]
    timeout: Option<f64>,
    #[serde(rename = "if")]
    condition: Option<String>,
    /// Kimi Code has no groups, so each of its hooks has its own event and matcher.
    event: Option<String>,
    matcher: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Reads a value of the manifest's `hooks`: a path, or what such a file would hold.
pub fn read_value(builder: &mut PluginBuilder, value: &Value) {
    if let Value::Object(hooks) = value {
        read_events(builder, hooks, builder.file);
    } else if let Some(file) = builder.resolve_path("hooks", value) {
        read_file(builder, &file);
    }
}

pub fn read_file(builder: &mut PluginBuilder, file: &LibraryEntry) {
    if builder.reader.first_visit(ComponentKind::Hooks, file)
        && let Some(hooks) = builder.reader.parse(file, |_, text| parse_object(text))
    {
        read_events(builder, &hooks, &file.display_path);
    }
}

/// Reads an entry of Kimi Code's list.
pub fn read_flat(builder: &mut PluginBuilder, hook: &Value) {
    add_hook(builder, None, None, hook, builder.file);
}

fn read_events(builder: &mut PluginBuilder, hooks: &Map<String, Value>, file: &Path) {
    let events = hooks.get("hooks").and_then(Value::as_object).unwrap_or(hooks);
    let is_event = |key: &str| !["description", "$schema"].contains(&key);
    for (name, groups) in events.iter().filter(|(key, _)| is_event(key)) {
        for group in groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice) {
            match from_object::<HookGroup>(group) {
                Ok(HookGroup { matcher, .. })
                    if name.len() + matcher.as_ref().map_or(0, String::len) > MAX_GROUP_BYTES =>
                {
                    let cause = format!("its event and `matcher` are over {MAX_GROUP_BYTES} bytes");
                    warn_invalid(builder, name, &cause, file);
                }
                Ok(HookGroup { matcher, hooks }) => {
                    for hook in &hooks {
                        add_hook(builder, Some(name), matcher.clone(), hook, file);
                    }
                }
                Err(cause) => warn_invalid(builder, name, &cause, file),
            }
        }
    }
}

fn add_hook(
    builder: &mut PluginBuilder,
    name: Option<&str>,
    matcher: Option<String>,
    hook: &Value,
    file: &Path,
) {
    let handler = match from_object::<DeclaredHook>(hook) {
        Ok(handler) => handler,
        Err(cause) => {
            let name = name.or(hook["event"].as_str()).unwrap_or_default();
            return warn_invalid(builder, name, &cause, file);
        }
    };
    let Some(name) = name.or(handler.event.as_deref()) else {
        return warn_invalid(builder, "", "it has no `event`", file);
    };
    let format = builder.plugin.format;
    let kind = handler.kind.as_deref().unwrap_or("command");
    let command = handler.command.as_deref().unwrap_or_default();
    if kind == "command" && command.trim().is_empty() {
        return warn_invalid(builder, name, "it has no `command`", file);
    }
    let event = event(name, format);
    let unsupported_reason = if event.is_none() {
        Some("Onbook has no such event".to_owned())
    } else if kind != "command" {
        Some(format!("its type is {}, and Onbook runs only commands", Error::quote(kind)))
    } else {
        handler.condition.as_deref().and_then(|rule| check_condition(rule, event))
    };
    let quoted = Error::quote(name);
    if let Some(unsupported_reason) = &unsupported_reason {
        let message = format!("a hook for {quoted} never runs: {unsupported_reason}");
        builder.reader.warn("unsupported", file, message);
    } else {
        for (key, value) in &handler.rest {
            if !DESCRIPTIVE_KEYS.contains(&key.as_str()) && declares_something(value) {
                let message = format!("a hook for {quoted} runs without its {}", Error::quote(key));
                builder.reader.warn("unsupported", file, message);
            }
        }
    }
    builder.plugin.hooks.push(CommandHook {
        name: name.to_owned(),
        event: event.filter(|_| unsupported_reason.is_none()),
        matcher: matcher.or(handler.matcher).filter(|matcher| !matcher.is_empty()),
        condition: handler.condition,
        command: handler.args.map_or_else(|| command.to_owned(), |args| shell_line(command, &args)),
        timeout_ms: timeout_ms(handler.timeout, event, format),
    });
}

/// Why a hook with this `if` cannot run, if that is so. Without its condition, it would allow or block
/// what it was never meant to.
fn check_condition(rule: &str, event: Option<HookEvent>) -> Option<String> {
    use HookEvent::*;
    if !matches!(
        event?,
        PreToolUse | PermissionRequest | PostToolUse | PostToolUseFailure | AfterTool
    ) {
        return Some("it has an `if`, and its event has no tool call to test".to_owned());
    }
    let advice = "its `if` is not one rule, such as `Bash(git *)`";
    parse_rule(rule).is_none().then(|| advice.to_owned())
}

fn warn_invalid(builder: &mut PluginBuilder, name: &str, cause: &str, file: &Path) {
    let message = format!("a hook for {} is left out: {cause}; correct it", Error::quote(name));
    builder.reader.warn("hook-invalid", file, message);
}

fn event(name: &str, format: PluginFormat) -> Option<HookEvent> {
    Some(match (name, format) {
        ("SessionStart", _) => HookEvent::SessionStart,
        ("SessionEnd", _) => HookEvent::SessionEnd,
        ("Notification", Kimi | Claude | Gemini) => HookEvent::Notification,
        ("BeforeAgent", Gemini) => HookEvent::UserPromptSubmit,
        ("AfterAgent", Gemini) => HookEvent::Stop,
        ("BeforeTool", Gemini) => HookEvent::PreToolUse,
        ("AfterTool", Gemini) | ("PostToolUse", Codex) => HookEvent::AfterTool,
        ("PreCompress", Gemini) => HookEvent::PreCompact,
        (_, Gemini) => return None,
        ("UserPromptSubmit", _) => HookEvent::UserPromptSubmit,
        ("PreToolUse", _) => HookEvent::PreToolUse,
        ("PermissionRequest", _) => HookEvent::PermissionRequest,
        ("PostToolUse", _) => HookEvent::PostToolUse,
        ("PostToolUseFailure", Kimi | Claude) => HookEvent::PostToolUseFailure,
        ("Stop", _) => HookEvent::Stop,
        ("StopFailure", Kimi | Claude) => HookEvent::StopFailure,
        ("Interrupt", Kimi | Codex) => HookEvent::Interrupt,
        ("SubagentStart", _) => HookEvent::SubagentStart,
        ("SubagentStop", _) => HookEvent::SubagentStop,
        ("PreCompact", _) => HookEvent::PreCompact,
        ("PostCompact", _) => HookEvent::PostCompact,
        _ => return None,
    })
}

fn timeout_ms(written: Option<f64>, event: Option<HookEvent>, format: PluginFormat) -> u64 {
    let unit = if format == Gemini { 1.0 } else { 1000.0 };
    let default = match (format, event) {
        (Kimi, _) => 30_000,
        (Gemini, _) => 60_000,
        (Claude, Some(HookEvent::SessionEnd)) => 1500,
        (_, Some(HookEvent::SessionEnd)) => 1000,
        _ => 600_000,
    };
    written.filter(|time| *time > 0.0).map_or(default, |time| (time * unit).ceil() as u64)
}

/// A shell line that gives `program` exactly these arguments, with only the host's variables.
fn shell_line(program: &str, args: &[String]) -> String {
    let word = |text: &str| {
        let escape = |text: String, c| text.replace(c, &format!("\\{c}"));
        let escaped = ['\\', '"', '`', '$'].into_iter().fold(text.to_owned(), escape);
        format!(
            "\"{}\"",
            ["${CLAUDE_", "${user_config."]
                .iter()
                .fold(escaped, |text, it| text.replace(&format!("\\{it}"), it))
        )
    };
    args.iter().fold(word(program), |line, arg| line + " " + &word(arg))
}

/// The tool and the pattern of a permission rule such as `Bash(git *)`, or `None` if it is not one.
pub fn parse_rule(rule: &str) -> Option<(&str, &str)> {
    let (tool, pattern) = match rule.trim().split_once('(') {
        Some((tool, rest)) => (tool, rest.strip_suffix(')')?),
        None => (rule.trim(), "*"),
    };
    let is_name =
        !tool.is_empty() && tool.chars().all(|c| c.is_alphanumeric() || "_-*".contains(c));
    // Some plugins join several rules with `|`, which their own host does not read either.
    let is_list = pattern.contains(")|") || pattern.contains(") |");
    (is_name && !is_list).then_some((tool, pattern))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_rule_is_a_condition() {
        assert_eq!(parse_rule("Bash(git *)"), Some(("Bash", "git *")));
        assert_eq!(parse_rule("mcp__crm"), Some(("mcp__crm", "*")));
        for text in ["", "Bash(git", "Bash(a *)|Bash(b *)", "command matches 'x'"] {
            assert_eq!(parse_rule(text), None, "{text}");
        }
    }
}
