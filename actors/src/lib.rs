//! Sessions, agents and the plugin service are independent actors.
//!
//! | Actor | Owns | Receives |
//! | --- | --- | --- |
//! | `PluginService` | A tenant's catalog, settings and MCP servers | `ServiceCommand` |
//! | `SessionActor` | A session's log, queues, pending inputs and subscribers | `Command` |
//! | `Agent` | Its binding and its turn | `AgentMessage` |
//! | `ContextHookActor` | The context hooks and the modes' texts | `Reconcile` |
//!
//! Actors share immutable values, metrics, permits and the registries of addresses, and nothing
//! else. No handler waits, and every wait on the outside has a timeout. Nothing is random or depends
//! on hash order, so a seeded run repeats exactly.
//!
//! This crate knows no files, HTTP or SQL: it reaches the outside only through [`ports`]. Each
//! module below uses only those that come before it.

pub mod ports;

mod guard;
mod interner;
mod limiter;
mod metrics;

mod config;
mod event_channel;
mod state;

mod prompt;
mod store;

mod inspect;
mod tenant;

mod context;
mod convergence;
mod plugins;

mod commands;
mod workers;

mod hooks;

mod tools;

mod agent;

mod session;

mod runtime;

pub use commands::{SessionStatus, Steered};
pub use config::{RuntimeConfig, RuntimeDeps, Settings, TenantConfig, TenantDefaults, TokenQuota};
pub use context::{NEW_SKILLS, builtin_modes};
pub use event_channel::{EventReceiver, EventSender};
pub use metrics::{Metrics, MetricsSnapshot};
pub use plugins::{CatalogEdit, ConfigChange, InMemoryPlugin};
pub use prompt::{PLUGINS_BUDGET, SOURCE_BUDGET, plugin_block};
pub use runtime::{Engine, TenantHandle};
pub use session::{LiveStatus, NewSession, SessionHandle, TurnHandle};
pub use state::escape_reminder_tags;
pub use store::{
    AccessTokens, Document, StoreLocation, TenantStore, decode_catalog, encode_catalog,
    expiry::Expired,
};
pub use workers::Threads;
