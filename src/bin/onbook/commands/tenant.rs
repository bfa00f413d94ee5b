//! `onbook tenant`.

use onbook::{TenantId, internal};

use crate::{
    error::CliResult,
    output::Output,
    setup::{ConfigResolver, Launcher, ModelSetup, SettingsStore, StartedRuntime, StoredSettings},
};

#[derive(clap::Subcommand)]
pub enum TenantCommand {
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
    let StartedRuntime { runtime, config, .. } = &launcher.start_runtime().await?;
    let store = SettingsStore(runtime.clone());
    let (id, stored) = match command {
        TenantCommand::Delete { id, .. } => {
            let had_no_settings = store.read(id).await.is_ok_and(|stored| stored.0.is_empty());
            runtime.delete_tenant(id).await?;
            // Otherwise a running server would apply the old settings to the next tenant with this
            // id.
            if !had_no_settings {
                internal::write_key_file(runtime, id, None).await?;
                store.bump_version().await?;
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
    let resolver = ConfigResolver::new(launcher.global, config, ModelSetup::Load);
    let effective = resolver.effective_settings(id, &stored)?;
    store.write(id, &stored).await?;
    // Only a note, since the servers may have variables and providers that this shell lacks.
    if let Err(error) = resolver.build(id, effective, runtime.tenant(id)) {
        output.note(format!("Stored, but on this machine the tenant could not run: {error}"));
    }
    show(id, &stored, output)
}

fn show(id: &TenantId, stored: &StoredSettings, output: Output) -> CliResult {
    output.result(&serde_json::json!({ "tenant": id, "settings": stored }), || {
        let none = stored.0.is_empty().then(|| format!("Tenant {id} has no stored settings."));
        stored.0.iter().map(|(key, value)| format!("{key} = {value}")).chain(none)
    })
}
