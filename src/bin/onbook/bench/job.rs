//! Runs one case in a child process, which sees none of the user's home, model or keys.

use std::{
    env, fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, process::Command};

use super::{
    error::BenchResult,
    measurements::Measurements,
    mock,
    options::{BenchArgs, Part},
    plan::{Case, Deployment},
};
use crate::{config, input};

/// Everything that the child process needs. It is sent on standard input, since it may hold
/// secrets.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub options: BenchArgs,
    pub case: Case,
    pub store: Option<String>,
    /// The prefix of the ids of the case's tenants.
    pub tenant_prefix: String,
    pub mock: SocketAddr,
}

impl Job {
    /// Runs the job in a child process with a scratch home, and returns what that measured.
    pub async fn run_in_child(&self) -> BenchResult<Measurements> {
        let folder = self.options.scratch.clone().unwrap_or_else(env::temp_dir);
        let home = tempfile::Builder::new().prefix("onbook-bench-").tempdir_in(folder);
        let home = home.map_err(|error| format!("cannot make a scratch home: {error}"))?;
        fs::write(home.path().join(config::FILE_NAME), self.config_text())?;

        let mut command = onbook_command()?;
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if (text.starts_with("ONBOOK_") && text != "ONBOOK_LOG") || text.ends_with("_API_KEY") {
                command.env_remove(name);
            }
        }
        command.env("ONBOOK_HOME", home.path()).env("ONBOOK_MODEL", mock::MODEL);
        command.env("ONBOOK_BASE_URL", format!("http://{}/v1", self.mock));
        command.envs(self.store.iter().map(|url| ("ONBOOK_STORE", url)));
        // The child must outlive this future, so that it can stop the servers that it has started.
        let mut child = command.args(["bench", "case"]).kill_on_drop(false).spawn()?;

        // The child stops when its standard input closes.
        let mut stdin = child.stdin.take().ok_or("the case has no input")?;
        stdin.write_all((serde_json::to_string(self)? + "\n").as_bytes()).await?;
        let mut wait = std::pin::pin!(child.wait_with_output());
        let exited = tokio::select! {
            exited = &mut wait => exited?,
            _ = input::stop_signal() => {
                drop(stdin);
                wait.await?;
                return Err("stopped by a signal".into());
            }
        };
        Ok(serde_json::from_slice(&exited.stdout).unwrap_or_else(|_| Measurements {
            fault: Some(format!("its process ended with {}", exited.status)),
            ..Measurements::default()
        }))
    }

    /// The scratch home's `onbook.toml`. Nothing is compacted, unloaded or retried unless the case
    /// measures that.
    fn config_text(&self) -> String {
        let idle_ms = match self.case.part {
            Part::Soak => 2_000,
            Part::Waiting => 100,
            _ => 86_400_000,
        };
        let defaults = [
            ("context_window", 1_000_000_000),
            ("compaction_tail", 0),
            ("convergence_timeout_ms", 86_400_000),
            ("idle_unload_ms", idle_ms),
            ("model_retries", 0),
        ];
        let overrides = &self.options.settings;
        let defaults =
            defaults.iter().filter(|(key, _)| !overrides.iter().any(|line| line.starts_with(key)));
        let lines =
            defaults.map(|(key, value)| format!("{key} = {value}")).chain(overrides.clone());
        lines.map(|line| line + "\n").collect()
    }

    /// The store's file, if it is SQLite and on this machine.
    pub fn database(&self, home: &Path) -> Option<PathBuf> {
        match &self.store {
            _ if self.deployment() == Deployment::External => None,
            None => Some(home.join("onbook.db")),
            Some(url) => {
                url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")).map(Into::into)
            }
        }
    }

    pub fn deployment(&self) -> Deployment {
        self.case.deployment(&self.options)
    }

    /// Says where Onbook runs and on what store, for the report.
    pub fn setting(&self) -> String {
        // The rest of a URL may hold a password.
        let store = self.store.as_deref().and_then(|url| url.split(':').next()).unwrap_or("sqlite");
        match self.deployment() {
            Deployment::InProcess => format!("in process, {store}"),
            Deployment::Spawned(nodes) => format!("spawned servers ({nodes}), {store}"),
            Deployment::External => format!("named servers ({})", self.options.servers.len()),
        }
    }
}

/// A command that runs this executable, with piped standard input and output.
pub fn onbook_command() -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    Ok(command)
}
