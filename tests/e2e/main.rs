//! End-to-end tests: the public API against a mock model server.

#![allow(clippy::unwrap_used)]

#[cfg(feature = "cli")]
mod acp;
mod calls;
#[cfg(feature = "cli")]
mod cli;
#[cfg(all(feature = "postgres", unix))]
mod cluster;
mod convergence;
mod durability;
mod embedding;
mod formats;
mod generations;
mod history;
#[cfg(unix)]
mod hooks;
#[cfg(feature = "cli")]
mod http;
mod inspector;
mod llama;
#[cfg(all(feature = "cli", unix))]
mod maintenance;
#[cfg(all(feature = "mcp", unix))]
mod mcp;
mod models;
mod modes;
#[cfg(all(feature = "cli", unix))]
mod operators;
#[cfg(all(feature = "cli", feature = "mcp", unix))]
mod promise;
mod prompt;
mod provider;
#[cfg(all(feature = "cli", feature = "mcp", feature = "postgres", unix))]
mod secrets;
#[cfg(feature = "cli")]
mod server;
#[cfg(unix)]
mod sources;
#[cfg(all(feature = "cli", feature = "mcp", feature = "postgres", unix))]
mod stored;
mod support;
#[cfg(feature = "cli")]
mod tenants;
mod tools;
#[cfg(all(feature = "cli", feature = "postgres", unix))]
mod turns;
#[cfg(all(feature = "cli", feature = "mcp", unix))]
mod users;
