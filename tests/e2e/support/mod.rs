//! Fixtures and helpers for the end-to-end tests.

// Some helpers are unused when a feature is off.
#![cfg_attr(
    not(all(feature = "cli", feature = "mcp", feature = "postgres", unix)),
    allow(dead_code, unused_imports, unused_macros)
)]

#[cfg(feature = "cli")]
pub mod acp_client;
pub mod chat;
pub mod env;
pub mod faults;
#[cfg(feature = "cli")]
pub mod http_api;
pub mod markers;
pub mod mock;
#[cfg(all(feature = "postgres", unix))]
pub mod postgres;
#[cfg(feature = "cli")]
pub mod program;
pub mod scratch;
#[cfg(feature = "cli")]
pub mod server_process;
#[cfg(feature = "cli")]
pub mod socket;
#[cfg(all(unix, feature = "cli"))]
pub mod terminal;
#[cfg(all(unix, feature = "cli"))]
pub mod turn_load;
