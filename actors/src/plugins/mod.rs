//! The plugin service: one actor for each tenant, which owns its catalog and settings.

mod actor;
mod changes;
mod cleanup;
mod edit;
mod handle;
mod history;
mod install;
mod load;
pub mod mcp;
mod mutation;
mod replication;
mod tenant_files;

pub use actor::PluginService;
pub use edit::{CatalogEdit, InMemoryPlugin};
pub use handle::{ConfigChange, PluginServiceHandle, ServiceCommand};
pub use history::ChangeHistory;
pub use mutation::check_not_in_barrier;
