//! Renders an agent's binding from a catalog, a project and a profile. Nothing here does I/O.

mod catalog;
mod conflicts;
mod contributions;
mod diff;
mod escape;
mod profiles;
mod project;
mod refresh;
mod render;
mod sections;
mod template;
mod tenant_tools;

pub use catalog::Catalog;
pub use conflicts::{conflicts, project_warnings};
pub use diff::{ChangedSpan, SpanKey, line_diff};
pub use escape::escape_untrusted;
pub use project::{Project, ProjectSource};
pub use refresh::{BindingCache, RefreshGoal, RefreshKind, update_policy};
pub use render::{RenderInputs, Rendered, render};
pub use sections::{PLUGINS_BUDGET, SOURCE_BUDGET, budget, plugin_block, plugin_text};
pub use tenant_tools::{TASK, Tool};
