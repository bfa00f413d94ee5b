//! One runtime, and its tenants as they open and close.

mod cluster;
mod due_sessions;
mod engine;
mod erasure;
mod tenant;
mod tenant_opener;
mod tenant_registry;

pub use engine::Engine;
pub use tenant::TenantHandle;
