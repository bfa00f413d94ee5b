//! Reads the hooks that a plugin declares.

use std::path::Path;

use onbook_protocol::{
    CommandHook, Error, HookEvent,
    PluginFormat::{self, Claude, Codex, Gemini, Kimi},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    draft::{Draft, declares_something},
    manifest,
};
use crate::files::{
    library::{Entry, Kind},
    typed,
};

/// Keys that only label a hook, or are for another system.
const DESCRIPTIVE: [&str; 5] =
    ["name", "description", "statusMessage", "commandWindows", "command_windows"];

/// The most that an event's name and a matcher may take. Each hook of a group has a copy of both.
const GROUP_BYTES: usize = 4096;

#[derive(Deserialize)]
struct Group {
    matcher: Option<String>,
    hooks: Vec<Value>,
}

#[derive(Deserialize)]
struct Handler {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    /// With these, `command` is a program and no shell reads it.
    args: Option<Vec<String>>,
    #[serde(alias = "timeoutSec")]
    timeout: Option<f64>,
    #[serde(rename = "if")]
    condition: Option<String>,
    /// Kimi Code has no groups, so its hooks say these themselves.
    event: Option<String>,
    matcher: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Draft<'_> {
    /// Reads a value of the manifest's `hooks`: a path, or what such a file would hold.
    pub fn hooks_from(&mut self, value: &Value) {
        if let Value::Object(hooks) = value {
            self.events(hooks, self.file);
        } else if let Some(file) = self.follow("hooks", value) {
            self.hooks_in(&file);
        }
    }

    pub fn hooks_in(&mut self, file: &Entry) {
        if self.reader.first_visit(Kind::Hooks, file)
            && let Some(hooks) = self.reader.parse(file, |_, text| manifest::object(text))
        {
            self.events(&hooks, &file.shown);
        }
    }

    /// Reads an entry of Kimi Code's list.
    pub fn flat_hook(&mut self, hook: &Value) {
        self.add_hook(None, None, hook, self.file);
    }

    fn events(&mut self, hooks: &Map<String, Value>, file: &Path) {
        let events = hooks.get("hooks").and_then(Value::as_object).unwrap_or(hooks);
        let is_event = |key: &str| !["description", "$schema"].contains(&key);
        for (name, groups) in events.iter().filter(|(key, _)| is_event(key)) {
            for group in groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice) {
                match typed::<Group>(group) {
                    Ok(Group { matcher, .. })
                        if name.len() + matcher.as_ref().map_or(0, String::len) > GROUP_BYTES =>
                    {
                        let cause = format!("its event and `matcher` are over {GROUP_BYTES} bytes");
                        self.bad_hook(name, &cause, file);
                    }
                    Ok(Group { matcher, hooks }) => hooks
                        .iter()
                        .for_each(|hook| self.add_hook(Some(name), matcher.clone(), hook, file)),
                    Err(cause) => self.bad_hook(name, &cause, file),
                }
            }
        }
    }

    fn add_hook(&mut self, name: Option<&str>, matcher: Option<String>, hook: &Value, file: &Path) {
        let handler = match typed::<Handler>(hook) {
            Ok(handler) => handler,
            Err(cause) => {
                let name = name.or(hook["event"].as_str()).unwrap_or_default();
                return self.bad_hook(name, &cause, file);
            }
        };
        let Some(name) = name.or(handler.event.as_deref()) else {
            return self.bad_hook("", "it has no `event`", file);
        };
        let (format, kind) = (self.plugin.format, handler.kind.as_deref().unwrap_or("command"));
        let command = handler.command.as_deref().unwrap_or_default();
        if kind == "command" && command.trim().is_empty() {
            return self.bad_hook(name, "it has no `command`", file);
        }
        let event = event(name, format);
        let obstacle = if event.is_none() {
            Some("Onbook has no such event".to_owned())
        } else if kind != "command" {
            Some(format!("its type is {}, and Onbook runs only commands", Error::quote(kind)))
        } else {
            // Without its condition it would allow or block what it was never meant to.
            let advice = "Onbook does not evaluate `if`; test that in the command";
            handler.condition.as_ref().map(|_| advice.to_owned())
        };
        let quoted = Error::quote(name);
        if let Some(obstacle) = &obstacle {
            let message = format!("a hook for {quoted} never runs: {obstacle}");
            self.reader.warn("unsupported", file, message);
        }
        for (key, value) in handler.rest.iter().filter(|_| obstacle.is_none()) {
            if !DESCRIPTIVE.contains(&key.as_str()) && declares_something(value) {
                let message = format!("a hook for {quoted} runs without its {}", Error::quote(key));
                self.reader.warn("unsupported", file, message);
            }
        }
        self.plugin.hooks.push(CommandHook {
            name: name.to_owned(),
            event: event.filter(|_| obstacle.is_none()),
            matcher: matcher.or(handler.matcher).filter(|matcher| !matcher.is_empty()),
            command: handler.args.map_or_else(|| command.to_owned(), |args| line(command, &args)),
            timeout_ms: timeout_ms(handler.timeout, event, format),
        });
    }

    fn bad_hook(&mut self, name: &str, cause: &str, file: &Path) {
        let message = format!("a hook for {} is left out: {cause}; correct it", Error::quote(name));
        self.reader.warn("hook-invalid", file, message);
    }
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
    let usual = match (format, event) {
        (Kimi, _) => 30_000,
        (Gemini, _) => 60_000,
        (Claude, Some(HookEvent::SessionEnd)) => 1500,
        (_, Some(HookEvent::SessionEnd)) => 1000,
        _ => 600_000,
    };
    written.filter(|time| *time > 0.0).map_or(usual, |time| (time * unit).ceil() as u64)
}

/// A shell line that gives `program` exactly these arguments, with only the host's variables.
fn line(program: &str, args: &[String]) -> String {
    let word = |text: &str| {
        let escape = |text: String, c| text.replace(c, &format!("\\{c}"));
        let escaped = ['\\', '"', '`', '$'].into_iter().fold(text.to_owned(), escape);
        format!("\"{}\"", escaped.replace("\\${CLAUDE_", "${CLAUDE_"))
    };
    args.iter().fold(word(program), |line, arg| line + " " + &word(arg))
}
