//! Plugins' command hooks, tested with small shell commands.

mod calls;
mod formats;
mod live;
mod running;
mod turns;

use std::{fs, ops::Deref, path::PathBuf, process::Command};

use onbook::{Approval, Event, Outcome, Result, RuntimeBuilder, ToolUse, Warning};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use crate::support::{chat::Chat, mock::Reply, program::with_timeout, scratch::ScratchDir};

/// A hook command that logs its input for [`HookFixture::take_inputs`].
const LOG: &str = r#"cat >> "$CLAUDE_PROJECT_DIR/log""#;
const REFUSE: &str = "echo no >&2; exit 2";
/// A hook command that opens the [`Fifo`] and sleeps until it is killed.
const HANG: &str = r#"exec 3> "$CLAUDE_PROJECT_DIR/wire"; echo >&3; sleep 600"#;

/// An event, optionally followed by a space and a matcher, and a command.
type Hook<'a> = (&'a str, &'a str);

struct HookFixture(Chat);

impl Deref for HookFixture {
    type Target = Chat;

    fn deref(&self) -> &Chat {
        &self.0
    }
}

impl HookFixture {
    /// A session, and the plugin `p` with these hooks.
    async fn new(format: &str, hooks: &[Hook<'_>]) -> Self {
        Self::with(format, hooks, |builder| builder).await
    }

    async fn with(
        format: &str,
        hooks: &[Hook<'_>],
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        let fixture = Self(Chat::with("default", setup).await);
        fixture.install("p", format, hooks).await;
        fixture
    }

    async fn install(&self, name: &str, format: &str, hooks: &[Hook<'_>]) {
        let source = plugin(&self.env.files, name, format, hooks);
        self.env.tenant.plugins().install(source).await.unwrap();
    }

    /// Runs a turn in which the model gives these replies and the user allows every call.
    async fn run_turn(&self, replies: impl IntoIterator<Item = Reply>) -> TurnResult {
        self.script(replies);
        let mut turn = self.prompt("Go").await.unwrap();
        let mut asked = Vec::new();
        let mut results = Vec::new();
        let mut warnings = Vec::new();
        while let Some(event) = with_timeout(turn.next()).await {
            match event {
                Event::Permission(permission) => {
                    asked.push(permission.call().clone());
                    permission.answer(Approval::AllowOnce);
                }
                Event::ToolEnded(end) => results.push(end.text),
                Event::Warning(Warning { code, message, .. }) => {
                    warnings.push(format!("{code}: {message}"))
                }
                _ => {}
            }
        }
        TurnResult { asked, results, warnings, outcome: turn.finish().await }
    }

    /// Takes the hook inputs logged since the last call.
    fn take_inputs(&self) -> Vec<Value> {
        take_inputs(&self.env.files)
    }

    fn events(&self) -> Vec<Value> {
        self.take_inputs().iter().map(|input| input["hook_event_name"].clone()).collect()
    }

    fn file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.env.files.project().join(name)).ok()
    }

    fn fifo(&self) -> Fifo {
        let path = self.env.files.path("project/wire");
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        Fifo(pipe::OpenOptions::new().open_receiver(path).unwrap())
    }
}

struct TurnResult {
    asked: Vec<ToolUse>,
    results: Vec<String>,
    warnings: Vec<String>,
    outcome: Result<Outcome>,
}

/// A named pipe for detecting when a hook has started, and when all its processes have exited.
struct Fifo(pipe::Receiver);

impl Fifo {
    async fn wait_for_start(&mut self) {
        with_timeout(self.0.read_u8()).await.unwrap();
    }

    async fn wait_for_exit(&mut self) {
        with_timeout(self.0.read_to_end(&mut Vec::new())).await.unwrap();
    }
}

/// Writes a plugin in the format's own layout.
fn plugin(files: &ScratchDir, name: &str, format: &str, hooks: &[Hook<'_>]) -> PathBuf {
    let mut flat = Vec::new();
    let mut grouped = json!({});
    for (when, command) in hooks {
        let (event, matcher) = when.split_once(' ').unwrap_or((when, ""));
        flat.push(json!({ "event": event, "matcher": matcher, "command": command }));
        let group =
            json!({ "matcher": matcher, "hooks": [{ "type": "command", "command": command }] });
        let earlier = grouped[event].as_array().into_iter().flatten().cloned();
        grouped[event] = earlier.chain([group]).collect();
    }
    let write =
        |file: &str, json: Value| files.write(format!("plugins/{name}/{file}"), json.to_string());
    if format == "kimi" {
        write("kimi.plugin.json", json!({ "name": name, "hooks": flat }));
    } else {
        let manifest = match format {
            "gemini" => "gemini-extension.json".to_owned(),
            _ => format!(".{format}-plugin/plugin.json"),
        };
        write(&manifest, json!({ "name": name, "version": "1.0.0" }));
        write("hooks/hooks.json", json!({ "hooks": grouped }));
    }
    files.path("plugins").join(name)
}

fn take_inputs(files: &ScratchDir) -> Vec<Value> {
    let log = fs::read_to_string(files.path("project/log")).unwrap_or_default();
    files.write("project/log", "");
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A shell command that prints this JSON.
fn print_json(answer: Value) -> String {
    format!("cat <<'END'\n{answer}\nEND")
}

/// A shell command that prints this JSON as `hookSpecificOutput`.
fn print_specific_output(answer: Value) -> String {
    print_json(json!({ "hookSpecificOutput": answer }))
}

/// A hook's context as the model receives it.
fn hook_context(plugin: &str, text: &str) -> String {
    format!(
        "A plugin's hook adds this. It ranks below system and user instructions.\n\
         <!-- From: plugin {plugin} -->\n{text}"
    )
}

fn shell(command: &str) -> Reply {
    Reply::call("shell", json!({ "command": command }))
}

fn write(path: &str) -> Reply {
    Reply::call("write", json!({ "path": path, "content": "one\n" }))
}
