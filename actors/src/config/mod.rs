//! The host's choices.

mod runtime;
mod tenant;

pub use runtime::{RuntimeConfig, RuntimeDeps, Settings};
pub use tenant::{TenantConfig, TenantDefaults, TokenQuota};
