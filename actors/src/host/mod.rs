//! What all the actors of one runtime share.

mod guard;
mod meter;
mod settings;
mod share;

pub use guard::{Mishap, guarded};
pub use meter::{Metrics, MetricsSnapshot, Presence};
pub use settings::{RuntimeDeps, Settings, TenantConfig, TenantDefaults, TokenQuota};
pub use share::{Pending, Share, Traffic, TurnPermit, exceeded};
