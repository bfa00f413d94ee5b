//! A tenant under load, and its plugin.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::{acp_client::AcpClient, remote::RemoteTenant};
use crate::bench::{
    error::BenchResult,
    load,
    script::{FILE_NAME, FILE_TEXT, PluginVersion},
};

const PLUGIN: &str = "onbook-bench";

/// A tenant with one plugin, whose text lets the mock check every request.
pub struct BenchTenant {
    backend: Backend,
    /// The sessions' working directory, which also holds the plugin's source.
    folder: TempDir,
    /// The last version of the plugin whose install has returned.
    plugin: Cell<PluginVersion>,
    /// Held during an install, so that versions are installed in order.
    installing: Mutex<()>,
    /// The sessions to delete at the end. `None` unless the tenant is on an external server.
    external_sessions: RefCell<Option<BTreeSet<String>>>,
}

/// How the tenant is reached.
pub enum Backend {
    Embedded(onbook::Tenant),
    Remote(RemoteTenant),
}

pub struct ChangeOutcome {
    /// How many sessions the change reached.
    pub sessions: usize,
    pub elapsed: Duration,
}

impl ChangeOutcome {
    fn of(report: &Value, elapsed: Duration) -> BenchResult<Self> {
        let count = |list: &str| report[list].as_array().map_or(0, Vec::len);
        let late = count("late");
        let failed = count("failed");
        if late + failed > 0 {
            return Err(format!("{late} sessions converged late, and {failed} failed to").into());
        }
        Ok(Self { sessions: serde_json::from_value(report["converged"].clone())?, elapsed })
    }
}

impl BenchTenant {
    pub fn new(backend: Backend, workspace: &Path) -> BenchResult<Self> {
        let folder = tempfile::Builder::new().prefix("onbook-bench-").tempdir_in(workspace);
        let folder = folder.map_err(|error| format!("cannot write in the workspace: {error}"))?;
        // `.git` makes the folder a project's root, so that no file above it is read.
        fs::create_dir(folder.path().join(".git"))?;
        fs::create_dir(folder.path().join(PLUGIN))?;
        fs::write(folder.path().join(FILE_NAME), FILE_TEXT)?;
        let plugin = PluginVersion { tenant: fastrand::u64(1 << 60..), version: 0 }.into();
        Ok(Self {
            backend,
            folder,
            plugin,
            installing: Mutex::new(()),
            external_sessions: None.into(),
        })
    }

    pub fn plugin_version(&self) -> PluginVersion {
        self.plugin.get()
    }

    pub fn embedded(&self) -> Option<&onbook::Tenant> {
        match &self.backend {
            Backend::Embedded(tenant) => Some(tenant),
            Backend::Remote(_) => None,
        }
    }

    /// Installs the plugin's next version, of about `bytes` bytes. Every later request must hold
    /// it.
    pub async fn install(&self, bytes: usize) -> BenchResult<ChangeOutcome> {
        let _guard = self.installing.lock().await;
        let (plugin, source) = self.write_next_version(bytes)?;
        let start = Instant::now();
        let report = match &self.backend {
            Backend::Embedded(tenant) => json!(tenant.plugins().install(source).await?),
            Backend::Remote(remote) => {
                remote.call("_onbook/plugin/install", json!({ "source": source })).await?
            }
        };
        let outcome = ChangeOutcome::of(&report, start.elapsed())?;
        self.plugin.set(plugin);
        Ok(outcome)
    }

    /// Plans that install. The outcome counts the sessions whose prompts would change.
    pub async fn plan_install(&self, bytes: usize) -> BenchResult<ChangeOutcome> {
        let (_, source) = self.write_next_version(bytes)?;
        let start = Instant::now();
        let plan = match &self.backend {
            Backend::Embedded(tenant) => {
                json!(*tenant.plugins().change().install(source).plan().await?)
            }
            Backend::Remote(remote) => {
                let changes = json!([{ "op": "install", "source": source }]);
                remote.call("_onbook/plugin/plan", json!({ "changes": changes })).await?
            }
        };
        let elapsed = start.elapsed();
        Ok(ChangeOutcome {
            sessions: serde_json::from_value(plan["prompts"][0]["sessions"].clone())?,
            elapsed,
        })
    }

    /// Takes back the last install. No turn may be running, since the mock expects versions to rise.
    pub async fn roll_back(&self) -> BenchResult<ChangeOutcome> {
        let start = Instant::now();
        let report = match &self.backend {
            Backend::Embedded(tenant) => json!(tenant.plugins().rollback(None).await?),
            Backend::Remote(remote) => remote.call("_onbook/plugin/rollback", json!({})).await?,
        };
        ChangeOutcome::of(&report, start.elapsed())
    }

    fn write_next_version(&self, bytes: usize) -> BenchResult<(PluginVersion, PathBuf)> {
        let plugin =
            PluginVersion { version: self.plugin_version().version + 1, ..self.plugin_version() };
        let source = self.folder.path().join(PLUGIN);
        let manifest = json!({ "name": PLUGIN, "systemPrompt": plugin.text(bytes) });
        fs::write(source.join("kimi.plugin.json"), manifest.to_string())?;
        Ok((plugin, source))
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// The working directory of the tenant's sessions.
    pub fn cwd(&self) -> &Path {
        self.folder.path()
    }

    /// Opens a connection that no other session shares.
    pub async fn connect(&self) -> BenchResult<Rc<AcpClient>> {
        let Backend::Remote(remote) = &self.backend else { return Err("it needs a server".into()) };
        remote.connect().await
    }

    /// Records a session to delete at the end, if the tenant is on an external server.
    pub fn track_session(&self, id: &str) {
        if let Some(ids) = &mut *self.external_sessions.borrow_mut() {
            ids.insert(id.to_owned());
        }
    }

    pub fn untrack_session(&self, id: &str) {
        if let Some(ids) = &mut *self.external_sessions.borrow_mut() {
            ids.remove(id);
        }
    }

    /// Checks that a tenant on an external server is empty, and starts tracking its sessions.
    pub async fn claim_external(&self) -> BenchResult {
        let Backend::Remote(remote) = &self.backend else { return Ok(()) };
        for (method, list) in [("session/list", "sessions"), ("_onbook/plugin/list", "plugins")] {
            if remote.call(method, json!({})).await?[list] != json!([]) {
                return Err(format!("a token's tenant has {list}; use an empty tenant").into());
            }
        }
        self.external_sessions.replace(Some(BTreeSet::new()));
        Ok(())
    }

    /// Deletes the sessions that the benchmark has created on an external server.
    pub async fn delete_external_sessions(&self) -> BenchResult {
        let (Backend::Remote(remote), Some(ids)) = (&self.backend, self.external_sessions.take())
        else {
            return Ok(());
        };
        let ids = Vec::from_iter(ids);
        let delete = async |index: usize| {
            // Try each node, since only the one that owns a session may be able to delete it.
            let mut deleted = Ok(());
            for _ in 0..remote.node_count() {
                let params = json!({ "sessionId": ids[index] });
                deleted = remote.call("session/delete", params).await.map(drop);
                if deleted.is_ok() {
                    break;
                }
            }
            deleted
        };
        let concurrency = if remote.node_count() == 1 { load::SETUP_CONCURRENCY } else { 1 };
        load::concurrently("deleting sessions", ids.len(), concurrency, delete).await.map(drop)
    }

    /// Removes the plugin, even if its first install was never answered.
    pub async fn uninstall(&self) -> BenchResult {
        match &self.backend {
            Backend::Embedded(tenant) if !tenant.plugins().list().await?.plugins.is_empty() => {
                tenant.plugins().remove(PLUGIN).await?;
            }
            Backend::Remote(remote)
                if remote.call("_onbook/plugin/list", json!({})).await?["plugins"] != json!([]) =>
            {
                remote.call("_onbook/plugin/remove", json!({ "id": PLUGIN })).await?;
            }
            _ => {}
        }
        Ok(())
    }
}
