//! What a tenant's actors share: immutable values, permits and addresses.

pub mod barrier;
mod copies;
mod deps;
pub mod folders;
pub mod other_nodes;
mod snapshot;

pub use copies::CopyGuard;
pub use deps::{SessionIndex, TenantDeps, shut_down};
pub use snapshot::TenantSnapshot;
