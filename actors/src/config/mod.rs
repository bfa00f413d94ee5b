//! The host's choices.

mod builtin_tools;
mod host_rules;
mod quota;
mod runtime;
mod tenant;
mod tool_rules;
mod workspace;

pub use builtin_tools::{BuiltinToolName, BuiltinTools};
pub use host_rules::HostRules;
pub use quota::{Quota, QuotaHolder, QuotaLimit};
pub use runtime::{RuntimeConfig, RuntimeDeps, Settings};
pub use tenant::{TenantConfig, TenantDefaults};
pub use tool_rules::{ToolRule, ToolRules};
pub use workspace::{UserFolderRules, Workspace};
