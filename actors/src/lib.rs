//! Sessions, agents and the plugin service are independent actors.
//!
//! | Actor | Owns | Receives |
//! | --- | --- | --- |
//! | `PluginService` | A tenant's catalog, settings and MCP servers | `ServiceCommand` |
//! | `SessionActor` | A session's log, turns, inputs and subscribers | `Command` |
//! | `Agent` | Its binding and its turn | `AgentMessage` |
//! | `ContextHookActor` | The context hooks | `Reconcile` |
//!
//! Actors share immutable values, metrics, permits and the registries of addresses, and nothing
//! else. No handler waits, and every wait on the outside has a timeout. Nothing is random or depends
//! on hash order, so a seeded run repeats exactly.
//!
//! This crate knows no files, HTTP or SQL: it reaches the outside only through [`ports`]. Each
//! module below uses only those that come before it.

pub mod ports;

mod backoff;
mod guard;
mod interner;
mod limiter;
mod metrics;
mod output_schema;
mod spans;

mod config;
mod event_channel;
mod state;

mod prompt;
mod store;

mod inspect;
mod tenant;

mod context;
mod convergence;
mod plugins;

mod mailbox;
mod workers;

mod hooks;

mod tools;

mod agent;

mod session;

mod plan;

mod runtime;

pub use backoff::SharedBackoff;
pub use config::{
    BuiltinToolName, BuiltinTools, HostRules, Quota, QuotaHolder, QuotaLimit, RuntimeConfig,
    RuntimeDeps, Settings, TenantConfig, TenantDefaults, ToolRule, ToolRules,
};
pub use context::{NEW_SKILLS, builtin_modes};
pub use event_channel::{EventReceiver, EventSender};
pub use mailbox::{SessionStatus, Steered, TurnOptions};
pub use metrics::{Metrics, MetricsSnapshot};
pub use output_schema::OutputSchema;
pub use plugins::{CatalogEdit, ConfigChange, EditList, InMemoryPlugin, SettingValues};
pub use prompt::{PLUGINS_BUDGET, SOURCE_BUDGET, plugin_block, plugin_text};
pub use runtime::{Engine, TenantHandle};
pub use session::{ForkOptions, LiveStatus, NewSession, SessionHandle, TurnHandle};
pub use state::window::Window;
pub use store::{
    AccessTokens, Document, StoreLocation, TenantStore, decode_catalog, encode_catalog,
    expiry::Expired,
};
pub use workers::Threads;

#[cfg(test)]
mod fixtures;

#[cfg(test)]
mod tests {
    use std::{
        fs,
        path::{Path, PathBuf},
    };

    /// The modules in the order of their declarations.
    fn modules() -> Vec<&'static str> {
        let lines = without_tests(include_str!("lib.rs")).lines();
        lines
            .filter_map(|line| {
                line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')
            })
            .collect()
    }

    fn without_tests(source: &str) -> &str {
        source.split("#[cfg(test)]\nmod ").next().unwrap()
    }

    /// The path and the source of each file of a module.
    fn files(module: &str) -> Vec<(PathBuf, String)> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module);
        let mut paths = vec![if root.is_dir() { root } else { root.with_extension("rs") }];
        let mut files = Vec::new();
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let source = without_tests(&fs::read_to_string(&path).unwrap()).to_owned();
                files.push((path, source));
            }
        }
        files
    }

    /// The name that follows each `crate::`, and each top-level name in a `crate::{…}`.
    fn used_modules(source: &str) -> Vec<String> {
        let name = |path: &str| {
            path.trim_start()
                .chars()
                .take_while(|c| c.is_alphanumeric() || *c == '_')
                .collect::<String>()
        };
        let code: String =
            source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let mut used = Vec::new();
        for path in code.split("crate::").skip(1) {
            used.push(name(path));
            let mut depth = 0;
            for (at, c) in path.char_indices() {
                match c {
                    '{' => depth += 1,
                    '}' => depth -= 1,
                    _ => {}
                }
                if depth == 0 {
                    break;
                }
                if depth == 1 && matches!(c, '{' | ',') {
                    used.push(name(&path[at + 1..]));
                }
            }
        }
        used.retain(|name| !name.is_empty());
        used
    }

    #[test]
    fn used_modules_reads_both_kinds_of_path() {
        let source =
            "use crate::{\n a::{B, c},\n d,\n};\n// crate::e\nfn f() { crate::g::h(i, j) }";
        assert_eq!(used_modules(source), ["a", "d", "g"]);
    }

    #[test]
    fn each_module_uses_only_those_declared_before_it() {
        let modules = modules();
        assert!(["plugins", "context", "agent", "session"].iter().all(|it| modules.contains(it)));
        for (index, module) in modules.iter().enumerate() {
            for (path, source) in files(module) {
                for used in used_modules(&source) {
                    assert!(modules[..=index].contains(&used.as_str()), "{path:?} uses {used}");
                }
            }
        }
    }

    #[test]
    fn there_are_at_most_eight_locks_and_each_gives_its_reason() {
        let mut locks = Vec::new();
        for (path, source) in modules().into_iter().flat_map(files) {
            for (above, line) in source.lines().zip(source.lines().skip(1)) {
                if line.contains("Mutex<") || line.contains("RwLock<") {
                    assert!(
                        above.trim_start().starts_with("///"),
                        "{path:?}: no comment on {line}"
                    );
                    locks.push(line.trim().to_owned());
                }
            }
        }
        assert!((1..=8).contains(&locks.len()), "{locks:#?}");
    }
}
