//! Renders an agent's binding from a catalog, a project and a profile. Nothing here does I/O.

mod catalog;
mod contributions;
mod escape;
mod project;
mod refresh;
mod render;
mod sections;
mod template;
mod toolbox;

pub use catalog::Catalog;
pub use escape::{REMINDER_TAG, escape_reminder_tags, escape_untrusted};
pub use project::Project;
pub use refresh::{BindingCache, RefreshKind, update_policy};
pub use render::{RenderInputs, Rendered, render};
pub use sections::{PLUGINS_BUDGET, SOURCE_BUDGET, budget, plugin_block};
pub use toolbox::{TASK, Tool};
