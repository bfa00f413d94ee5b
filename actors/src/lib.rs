//! Onbook's actors, the decisions they make and the ports they call.
//!
//! This crate knows no files, HTTP or SQL: it reaches the outside only through [`ports`].
//!
//! Invariants:
//! - The log is the truth. Durable state changes only by applying a committed record, with the
//!   same function that replays it.
//! - Whoever writes to a log decides while holding its pen, so a decision is never stale.
//! - No handler waits in its mailbox, and every wait on the outside has a deadline.
//! - Nothing here is random or depends on hash order, so a seeded run repeats exactly.
//!
//! Each module below uses only those that come before it.

/// Declares actor messages that carry their own reply channel, or need none.
macro_rules! messages {
    ($($name:ty),*) => {
        $(impl actix::Message for $name {
            type Result = ();
        })*
    };
}
pub(crate) use messages;

pub mod ports;

mod host;

mod log;

mod prompt;

mod inspect;

mod realm;

mod plugins;

mod context;

mod scope;

mod calls;

mod agent;

mod worker;

mod session;

mod runtime;

pub use context::{Belief, builtin_modes};
pub use host::{
    Metrics, MetricsSnapshot, RuntimeDeps, Settings, TenantConfig, TenantDefaults, TokenQuota,
};
pub use log::{AccessTokens, Document, Expired, StoreLocation, TenantStore};
pub use plugins::{CatalogEdit, InMemoryPlugin};
pub use prompt::{PLUGINS_BUDGET, SOURCE_BUDGET, plugin_block};
pub use runtime::{ConfigChange, Engine, TenantHandle};
pub use scope::{EventReceiver, EventSender};
pub use session::{Attached, LiveStatus, NewSession, SessionHandle, Steered, TurnHandle};
pub use worker::Threads;
