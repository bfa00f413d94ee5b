//! The plugin service: one actor for each tenant, which owns its catalog and settings.
//!
//! Every mutation is a list of changes. `prepare` reads its files, `apply` works out the next catalog, and
//! `mutation` commits that and waits at the barrier. `dry_run` stops before the commit.

mod actor;
mod apply;
pub mod changes;
mod cleanup;
mod dry_run;
mod edit;
mod findings;
mod handle;
mod history;
mod install;
mod load;
mod local_files;
pub mod mcp;
mod mutation;
mod prepare;
mod reload;
mod replication;
mod rollback;
mod tenant_files;

pub use actor::PluginService;
pub use apply::position;
pub use dry_run::DryRun;
pub use edit::{CatalogEdit, EditList, InMemoryPlugin, SettingValues};
pub use findings::missing_settings;
pub use handle::{ConfigChange, PluginServiceHandle, ServiceCommand};
pub use history::ChangeHistory;
pub use mutation::check_not_in_barrier;
