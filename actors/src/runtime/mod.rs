//! The top of the tree: one runtime, and its tenants as they open and close.

mod engine;
mod roster;
mod summons;
mod tenant;

pub use engine::{ConfigChange, Engine};
pub use tenant::TenantHandle;
