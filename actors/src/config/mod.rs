//! The host's choices.

mod runtime;
mod tenant;
mod tool_rules;

pub use runtime::{RuntimeConfig, RuntimeDeps, Settings};
pub use tenant::{TenantConfig, TenantDefaults, TokenQuota};
pub use tool_rules::{ToolRule, ToolRules};
