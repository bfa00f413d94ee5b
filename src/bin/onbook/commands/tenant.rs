//! `onbook tenant`.

use onbook::{TenantId, server::TenantDirectory};

use crate::{
    error::CliResult,
    output::{Output, table},
    setup::{Launcher, SettingsStore, StartedRuntime, StoredSettings},
};

#[derive(clap::Subcommand)]
pub enum TenantCommand {
    /// List the tenants in the configuration and the store
    List,
    /// Store settings for every process on the store; they beat the file's `tenants` table
    Set {
        id: TenantId,
        /// As in the configuration file, such as allow_commands=false
        #[arg(required = true, value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
    /// Remove stored settings
    Unset {
        id: TenantId,
        /// The settings to remove
        #[arg(required_unless_present = "all", value_name = "KEY")]
        keys: Vec<String>,
        /// Remove all of them
        #[arg(long, conflicts_with = "keys")]
        all: bool,
    },
    /// Show a tenant's stored settings
    Show { id: TenantId },
    /// Delete a tenant's sessions, plugins, tokens and usage, and its folder in the home
    Delete {
        id: TenantId,
        /// Confirm it, as it cannot be undone
        #[arg(long, short, required = true)]
        yes: bool,
    },
}

/// Runs the command without opening the tenant, so that one which fails to open can still be fixed
/// or deleted.
pub async fn run(
    launcher: &mut Launcher<'_>,
    command: &TenantCommand,
    output: Output,
) -> CliResult {
    let started = launcher.start_runtime().await?;
    let StartedRuntime { runtime, config, resolver, .. } = &started;
    let store = SettingsStore(runtime.clone());
    let (id, stored) = match command {
        TenantCommand::List => return list(&started, output).await,
        TenantCommand::Delete { id, .. } => {
            let settings = store.read(id).await.and_then(|stored| stored.effective(id, config));
            started.tenants().delete(id).await?;
            let workspace = settings
                .ok()
                .and_then(|settings| settings.workspace)
                .map(|it| config.folder.join(it));
            if let Some(workspace) = workspace.filter(|workspace| workspace.exists()) {
                output.note(format!(
                    "Its workspace {} is kept, with its users' files.",
                    workspace.display()
                ));
            }
            let json = serde_json::json!({ "tenant": id });
            return output.result(&json, || [format!("Deleted tenant {id}.")]);
        }
        TenantCommand::Show { id } => return show(id, &store.read(id).await?, output),
        TenantCommand::Unset { id, all: true, .. } => (id, StoredSettings::default()),
        TenantCommand::Unset { id, keys, .. } => {
            let mut stored = store.read(id).await?;
            for key in keys {
                stored.unset(key)?;
            }
            (id, stored)
        }
        TenantCommand::Set { id, settings } => {
            let mut stored = store.read(id).await?;
            for line in settings {
                stored.set(line)?;
            }
            (id, stored)
        }
    };
    stored.check_variable_names()?;
    stored.effective(id, config)?;
    store.write(id, &stored).await?;
    // Only a note, since the servers may have variables and providers that this shell lacks.
    if let Err(error) = resolver.check(runtime, id, &stored, config) {
        output.note(format!(
            "Stored, but on this machine the tenant could not run: {error}. On a server with the same fault, \
             its turns fail from now on."
        ));
    }
    show(id, &stored, output)
}

async fn list(started: &StartedRuntime, output: Output) -> CliResult {
    let ids = started.known_tenants().await?;
    let is_configured = |id: &TenantId| started.config.tenants.contains_key(id);
    let listed = Vec::from_iter(
        ids.iter().map(|id| serde_json::json!({ "id": id, "configured": is_configured(id) })),
    );
    output.result(&serde_json::json!({ "tenants": listed }), || {
        let row = |id: &TenantId| {
            [id.to_string(), if is_configured(id) { "yes" } else { "no" }.to_owned()]
        };
        table(["ID", "IN THE CONFIGURATION"], ids.iter().map(row).collect())
    })
}

fn show(id: &TenantId, stored: &StoredSettings, output: Output) -> CliResult {
    output.result(&serde_json::json!({ "tenant": id, "settings": stored }), || {
        let none = stored.0.is_empty().then(|| format!("Tenant {id} has no stored settings."));
        stored.0.iter().map(|(key, value)| format!("{key} = {value}")).chain(none)
    })
}
