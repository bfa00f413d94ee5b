//! Plugins' command hooks, on plugins that are a few lines of shell.

mod calls;
mod formats;
mod live;
mod running;
mod turns;

use std::{fs, ops::Deref, path::PathBuf, process::Command};

use onbook::{Approval, Event, Outcome, Result, RuntimeBuilder, ToolUse, Warning};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use crate::support::{chat::Chat, mock::Reply, program::in_time, scratch::Scratch};

/// Adds the hook's input to what [`Stage::heard`] gives.
const LOG: &str = r#"cat >> "$CLAUDE_PROJECT_DIR/log""#;
const REFUSE: &str = "echo no >&2; exit 2";
/// Holds a [`Wire`] until it is ended.
const HANG: &str = r#"exec 3> "$CLAUDE_PROJECT_DIR/wire"; echo >&3; sleep 600"#;

/// An event, perhaps with a space and a matcher after it, and a command.
type Hook<'a> = (&'a str, &'a str);

struct Stage(Chat);

impl Deref for Stage {
    type Target = Chat;

    fn deref(&self) -> &Chat {
        &self.0
    }
}

impl Stage {
    /// A session, and the plugin `p` with these hooks.
    async fn new(format: &str, hooks: &[Hook<'_>]) -> Self {
        Self::with(format, hooks, |builder| builder).await
    }

    async fn with(
        format: &str,
        hooks: &[Hook<'_>],
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        let stage = Self(Chat::with("default", setup).await);
        stage.install("p", format, hooks).await;
        stage
    }

    async fn install(&self, name: &str, format: &str, hooks: &[Hook<'_>]) {
        let source = plugin(&self.world.files, name, format, hooks);
        self.world.tenant.plugins().install(source).await.unwrap();
    }

    /// Takes a turn in which the model gives these replies and the user allows every call.
    async fn play(&self, replies: impl IntoIterator<Item = Reply>) -> Played {
        self.script(replies);
        let mut turn = self.prompt("Go").await.unwrap();
        let mut asked = Vec::new();
        let mut results = Vec::new();
        let mut warnings = Vec::new();
        while let Some(event) = in_time(turn.next()).await {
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
        Played { asked, results, warnings, outcome: turn.finish().await }
    }

    /// The inputs that hooks have logged since the last look.
    fn heard(&self) -> Vec<Value> {
        heard(&self.world.files)
    }

    fn events(&self) -> Vec<Value> {
        self.heard().iter().map(|input| input["hook_event_name"].clone()).collect()
    }

    fn file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.world.files.project().join(name)).ok()
    }

    fn wire(&self) -> Wire {
        let path = self.world.files.path("project/wire");
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        Wire(pipe::OpenOptions::new().open_receiver(path).unwrap())
    }
}

struct Played {
    asked: Vec<ToolUse>,
    results: Vec<String>,
    warnings: Vec<String>,
    outcome: Result<Outcome>,
}

/// A named pipe that tells when a hook has started, and when the last of its processes has gone.
struct Wire(pipe::Receiver);

impl Wire {
    async fn held(&mut self) {
        in_time(self.0.read_u8()).await.unwrap();
    }

    async fn dropped(&mut self) {
        in_time(self.0.read_to_end(&mut Vec::new())).await.unwrap();
    }
}

/// Writes a plugin in the format's own layout.
fn plugin(files: &Scratch, name: &str, format: &str, hooks: &[Hook<'_>]) -> PathBuf {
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

fn heard(files: &Scratch) -> Vec<Value> {
    let log = fs::read_to_string(files.path("project/log")).unwrap_or_default();
    files.write("project/log", "");
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A command that answers with this JSON.
fn say(answer: Value) -> String {
    format!("cat <<'END'\n{answer}\nEND")
}

/// The same, for an answer that is particular to its event.
fn specific(answer: Value) -> String {
    say(json!({ "hookSpecificOutput": answer }))
}

/// What the model reads of a hook's context.
fn annotated(plugin: &str, text: &str) -> String {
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
