//! Whatever the host has decided reaches the model, or nothing is sent.

mod guards;
mod loaded_text;
mod matrix;
mod profiles;
mod program;
mod project;
mod ranking;
mod refusals;
mod reminder_tags;
mod reports;

use std::{path::PathBuf, sync::Arc};

use onbook::{
    ContextHook, Diagnostic, Effect, ErrorCode, HookContext, HookError, Remind, Report, Session,
    Tool, ToolContext, ToolOutput, async_trait,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{
    chat::assert_error, env::TestEnv, mock::RecordedRequest, scratch::ScratchDir,
};

const TENANT_DEFAULT: &str = "home/tenants/default/agents/default.md";
/// `café` in Windows-1252.
const NOT_UTF8: &[u8] = b"caf\xe9";

impl TestEnv {
    async fn session_on(&self, profile: &str) -> Session {
        self.create(self.options().profile(profile)).await
    }

    /// Writes and installs a plugin in Claude Code's format.
    async fn install_files(&self, name: &str, files: &[(&str, &str)]) -> Report {
        self.tenant.plugins().install(self.files.claude_plugin(name, files)).await.unwrap()
    }

    async fn reload(&self) -> Report {
        self.tenant.plugins().reload().await.unwrap()
    }

    /// Asserts that a turn is refused as stale, with these words, and that it sends nothing.
    async fn assert_refused(&self, session: &Session, words: &str) {
        let before = self.mock.requests().len();
        let turn = async { session.prompt("Hi").await?.finish().await };
        assert_error(turn.await, ErrorCode::StaleBinding, words);
        assert_eq!(self.mock.requests().len(), before);
    }
}

impl ScratchDir {
    fn claude_plugin(&self, name: &str, files: &[(&str, &str)]) -> PathBuf {
        let folder = self.path("plugins").join(name);
        self.write(folder.join(".claude-plugin/plugin.json"), json!({"name": name}).to_string());
        for (file, text) in files {
            self.write(folder.join(file), text);
        }
        folder
    }

    fn remove(&self, file: &str) {
        std::fs::remove_file(self.path(file)).unwrap();
    }

    /// Changes one byte of the stored catalog, which must have a plugin named `kit`.
    fn damage_catalog(&self) {
        let store = rusqlite::Connection::open(self.home().join("onbook.db")).unwrap();
        let change = "UPDATE catalogs SET body = substr(body, 1, instr(body, 'kit') - 1) || 'K' \
            || substr(body, instr(body, 'kit') + 1) WHERE instr(body, 'kit')";
        assert_eq!(store.execute(change, []).unwrap(), 1);
    }
}

impl RecordedRequest {
    fn offers(&self, tool: &str) -> bool {
        self.tools().iter().any(|name| name == tool)
    }

    fn sorted_tools(&self) -> Vec<String> {
        let mut names = self.tools();
        names.sort();
        names
    }
}

/// The text of an agent file. `keys` are further lines of its front matter.
fn agent(name: &str, keys: &str, template: &str) -> String {
    format!("---\nname: {name}\ndescription: For tests\n{keys}\n---\n{template}")
}

fn skill(description: &str, text: &str) -> String {
    format!("---\ndescription: \"{description}\"\n---\n{text}")
}

/// The text of a `hooks.json` with one hook. `keys` has its `command`.
fn hooks(event: &str, mut keys: Value) -> String {
    keys["type"] = "command".into();
    json!({"hooks": {event: [{"hooks": [keys]}]}}).to_string()
}

/// The messages of the diagnostics with this code.
fn messages<'a>(diagnostics: &'a [Diagnostic], code: &str) -> Vec<&'a str> {
    diagnostics.iter().filter(|it| it.code == code).map(|it| it.message.as_str()).collect()
}

#[track_caller]
fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}

/// A tool of the host's that does nothing.
struct HostTool {
    name: &'static str,
    description: &'static str,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NoArguments {}

#[async_trait]
impl Tool for HostTool {
    type Args = NoArguments;

    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> &str {
        self.description
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn call(&self, _: NoArguments, _: &ToolContext) -> Result<ToolOutput, HookError> {
        Ok("Done.".to_owned().into())
    }
}

/// A context hook whose state never changes, whatever its text. It fails while it has no forecast.
#[derive(Clone, Default)]
struct WeatherHook(Arc<Mutex<Option<&'static str>>>);

impl WeatherHook {
    fn saying(forecast: &'static str) -> Self {
        Self(Arc::new(Some(forecast).into()))
    }
}

#[async_trait]
impl ContextHook for WeatherHook {
    fn name(&self) -> &str {
        "weather"
    }

    async fn remind(&self, _: &HookContext) -> Result<Option<Remind>, HookError> {
        let forecast = self.0.lock().ok_or("no forecast")?;
        Ok(Some(Remind::new("known", format!("The weather is {forecast}"))))
    }
}
