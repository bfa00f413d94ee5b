//! Every source of text or tools, against every kind of request.
//!
//! A source is changed and then removed, under one session for each kind of request, each way that
//! a session comes to be in memory, and each of `live` and `append`. Every request after that must
//! have the new text and none of the old in force, unless the turn is refused.

mod case;
mod sources;

use std::{fs, num::NonZeroUsize};

use futures_util::future::join_all;
use onbook::{Memory, PluginUpdates, Profile, RuntimeBuilder};

use self::{
    case::{Case, KINDS, ORIGINS},
    sources::{DefinedIn, Source},
};
use super::*;
use crate::{mcp::mock::MockMcpServer, support::markers::TENANT};

const MARKERS: [&str; 2] = ["@v1", "@v2"];

/// One version of a source.
#[derive(Clone)]
struct SourceVersion {
    marker: &'static str,
    /// An MCP server whose one tool has the marker in its description.
    url: String,
}

impl SourceVersion {
    async fn new(marker: &'static str) -> Self {
        let server = MockMcpServer::start().await;
        let schema = json!({"type": "object"});
        server.set_tools([json!({"name": "probe", "description": marker, "inputSchema": schema})]);
        Self { marker, url: server.url("mcp") }
    }

    /// The marker without its `@`.
    fn name(&self) -> &str {
        &self.marker[1..]
    }

    fn fill(&self, text: &str) -> String {
        text.replace("TEXT", self.marker).replace("URL", &self.url)
    }
}

/// A runtime on the memory store, with one source.
struct Fixture {
    env: TestEnv,
    store: Arc<Memory>,
    source: Source,
}

async fn check(source: Source) {
    let first = SourceVersion::new(MARKERS[0]).await;
    let second = SourceVersion::new(MARKERS[1]).await;
    let mut fixture = Fixture::start(source, &first).await;
    let mut cases = Vec::new();
    for updates in [PluginUpdates::Live, PluginUpdates::Append] {
        for origin in ORIGINS.into_iter().filter(|origin| origin.is_possible_for(&source)) {
            for kind in KINDS.into_iter().filter(|kind| kind.agent() <= source.audience) {
                cases.push(Case::new(&fixture, kind, origin, updates, &first).await);
            }
        }
    }

    let mut faults = Vec::new();
    for (stage, old, new) in [("changed", &first, Some(&second)), ("removed", &second, None)] {
        for case in &mut cases {
            case.before_change(&fixture, old).await;
        }
        let earlier = fixture.env.mock.requests().len();
        fixture.set_source(new).await;
        for case in &mut cases {
            case.after_change(&fixture, new).await;
        }
        let results = join_all(cases.iter_mut().map(Case::finish)).await;
        let requests = fixture.env.mock.requests().split_off(earlier);
        let requests: Vec<_> = requests.iter().map(RequestParts::of).collect();
        for (case, result) in cases.iter().zip(results) {
            if let Err(fault) = case.judge(&source, new, result, &requests) {
                faults.push(format!("{stage}, {}: {fault}", case.label));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    fixture.env.runtime.shutdown().await.unwrap();
}

impl Fixture {
    async fn start(source: Source, version: &SourceVersion) -> Self {
        let store = Arc::new(Memory::new());
        let env = TestEnv::with(host_config(&store, source, None)).await;
        env.files.write("project/notes", "Notes.");
        let mut fixture = Self { env, store, source };
        fixture.set_source(Some(version)).await;
        fixture
    }

    /// Gives the source this version, or removes it. Each case sets its own session's settings.
    async fn set_source(&mut self, version: Option<&SourceVersion>) {
        let env = &mut self.env;
        let set_file = |file: String, text: &str| match version {
            Some(version) => drop(env.files.write(file, version.fill(text))),
            None => env.files.remove(&file),
        };
        match self.source.place {
            DefinedIn::Host(_) => {
                env.restart_with(host_config(&self.store, self.source, version.cloned())).await;
            }
            DefinedIn::TenantSettings(set) => {
                let tenant = env.runtime.tenant("default").reset();
                version.into_iter().fold(tenant, set).open().await.unwrap();
            }
            DefinedIn::TenantFile(file, text) => {
                set_file(format!("{TENANT}/{file}"), text);
                env.reload().await;
            }
            DefinedIn::ToolLimit => {
                let tools =
                    format!("tools: [task, {}]", version.map_or("glob", SourceVersion::name));
                env.files.write(TENANT_DEFAULT, agent("default", &tools, "${base_prompt}"));
                env.reload().await;
            }
            DefinedIn::ProjectFile(file, text) => set_file(format!("project/{file}"), text),
            DefinedIn::Plugin(files) => {
                let Some(version) = version else {
                    env.tenant.plugins().remove("kit").await.unwrap();
                    return;
                };
                for (file, text) in files {
                    env.files.write(format!("plugins/kit/{file}"), version.fill(text));
                }
                if !env.files.path("plugins/kit/kimi.plugin.json").exists() {
                    env.files.claude_plugin("kit", &[]);
                }
                env.tenant.plugins().install(env.files.path("plugins/kit")).await.unwrap();
            }
            DefinedIn::SessionMode | DefinedIn::SessionFolders | DefinedIn::SessionServer => {}
        }
    }

    async fn set_session_source(&self, session: &Session, version: Option<&SourceVersion>) {
        match self.source.place {
            DefinedIn::SessionMode => {
                session.set_mode(version.map_or("default", SourceVersion::name)).await.unwrap();
            }
            DefinedIn::SessionFolders => {
                let folder = version.map(|version| self.env.files.path(version.marker));
                if let Some(folder) = &folder {
                    fs::create_dir_all(folder).unwrap();
                }
                session.set_folders(folder).await.unwrap();
            }
            DefinedIn::SessionServer => session.set_mcp_servers(version.map(sources::server)),
            _ => {}
        }
    }
}

fn host_config(
    store: &Arc<Memory>,
    source: Source,
    version: Option<SourceVersion>,
) -> impl Fn(RuntimeBuilder) -> RuntimeBuilder + use<> {
    let store = store.clone();
    move |builder| {
        let builder = builder.store(store.connect()).workers(NonZeroUsize::MIN).compaction_tail(0);
        // Small requests keep the matrix quick.
        let small = Profile::new(Profile::DEFAULT, "Work.${agents_md}${skills_section}");
        let small = small.disallowed_tools(["edit", "exit_plan", "grep", "shell", "write"]);
        let builder = (source.setup)(builder.profile(small));
        match (source.place, &version) {
            (DefinedIn::Host(set), Some(version)) => set(builder, version),
            _ => builder,
        }
    }
}

impl Source {
    fn needs_restart(&self) -> bool {
        matches!(self.place, DefinedIn::Host(_))
    }

    fn refuses_turns_at(&self, version: Option<&SourceVersion>) -> bool {
        version.is_none() && self.profile != Profile::DEFAULT
    }
}

/// A request, in the order in which later parts overrule earlier ones.
struct RequestParts {
    /// The system prompt and the tools.
    head: String,
    messages: Vec<String>,
    /// The label of the case that made it.
    label: String,
}

impl RequestParts {
    fn of(sent: &RecordedRequest) -> Self {
        let body = sent.json();
        let [system, messages @ ..] = &body["messages"].as_array().unwrap()[..] else {
            panic!("the request has no messages");
        };
        let text = |message: &Value| message["content"].as_str().unwrap_or_default().to_owned();
        let tools = body["tools"].as_array().into_iter().flatten();
        let descriptions = tools.map(|tool| tool["function"]["description"].as_str().unwrap_or(""));
        let head = text(system) + &descriptions.collect::<String>();
        let messages: Vec<_> = messages.iter().map(text).collect();
        let label = |text: &String| Some(text[text.find('[')?..=text.find(']')?].to_owned());
        let label = messages.iter().rev().find_map(label).expect("every prompt has a label");
        Self { head, messages, label }
    }

    /// Whether the marker is there, with no later reminder that overrules it.
    fn has_in_force(&self, marker: &str, source: &Source) -> bool {
        for message in self.messages.iter().rev() {
            if message.contains(marker) {
                return true;
            }
            if message.starts_with("<system-reminder>")
                && source.overruled_by.iter().any(|words| message.contains(words))
            {
                return false;
            }
        }
        self.head.contains(marker)
    }
}
