//! Starts the runtime that the options and the configuration describe.

mod api_keys;
mod directory;
mod launcher;
pub mod logging;
pub mod mcp;
pub mod models;
mod paths;
mod providers;
mod resolver;
mod runtime;
mod stored_settings;
mod tenants;
#[cfg(feature = "otel")]
mod traces;

pub use self::{
    launcher::{Launcher, OpenedTenant},
    paths::{StoreLocation, disk, home, limits, load_config, sqlite_only, store_location},
    resolver::ModelSetup,
    runtime::{FileEdits, StartedRuntime, apply_config, start_runtime, start_server_runtime},
    stored_settings::{SettingsStore, StoredSettings},
};
