//! Builds and starts the runtime.

use std::{collections::BTreeSet, num::NonZeroU64, path::PathBuf, sync::Arc, time::Duration};

use onbook::{
    Error, Memory, Mode, Result, Runtime, RuntimeBuilder, Sqlite, TenantId, internal,
    server::TenantDirectory,
};

use super::{
    directory::ConfiguredTenants,
    models::check_tables,
    paths::{StoreLocation, load_config, private_files, store_location},
    resolver::{ConfigResolver, ModelSetup},
};
use crate::{builder_ext::BuilderExt, config::Config, global::GlobalOptions};

/// A running runtime, with the home and the configuration that it was started from.
pub struct StartedRuntime {
    pub runtime: Runtime,
    pub home: PathBuf,
    pub config: Arc<Config>,
    pub resolver: ConfigResolver,
}

impl StartedRuntime {
    /// `default`, and every tenant in the configuration or the store.
    pub async fn known_tenants(&self) -> Result<BTreeSet<TenantId>> {
        self.tenants().list().await
    }

    pub fn tenants(&self) -> ConfiguredTenants {
        ConfiguredTenants { runtime: self.runtime.clone(), resolver: self.resolver.clone() }
    }

    /// Reads the configuration and the key files again, and waits until every live session follows them.
    /// If any of them is bad, nothing changes. Returns the changed keys that need a restart.
    pub async fn reload(&self, global: &GlobalOptions) -> Result<Vec<String>> {
        let Self { runtime, home, resolver, .. } = self;
        let config = Config::load(global.config.as_deref(), home).map_err(unchanged)?;
        let rules = apply_config(Runtime::builder(), &config).map_err(unchanged)?;
        drop(config.server.build(runtime.clone(), &config.folder).map_err(unchanged)?);
        resolver.check_config(runtime, &config).await.map_err(unchanged)?;

        for file in config.private_files() {
            internal::protect_key_file(runtime, &file)?;
        }
        let need_restart = config.keys_that_need_restart(&self.config);
        let updated = resolver.set_config(runtime, config.into(), rules).await;
        updated
            .map_err(|error| error.context("some tenants may not follow it, so reload again"))?;
        Ok(need_restart)
    }
}

fn unchanged(error: Error) -> Error {
    error.context("nothing has changed")
}

/// What opening a tenant does with edits to its files.
#[derive(Clone, Copy, PartialEq)]
pub enum FileEdits {
    /// Stores them as a new generation, as a deploy should.
    Publish,
    Ignore,
}

/// Starts a runtime that resumes no turns, without opening any tenant.
pub async fn start_runtime(
    global: &GlobalOptions,
    models: ModelSetup,
    edits: FileEdits,
) -> Result<StartedRuntime> {
    start(Runtime::builder(), global, models, edits).await
}

/// Starts the runtime of `serve`, which is the only command that resumes turns.
pub async fn start_server_runtime(global: &GlobalOptions) -> Result<StartedRuntime> {
    start(Runtime::builder().resume_turns(true), global, ModelSetup::Load, FileEdits::Publish).await
}

async fn start(
    builder: RuntimeBuilder,
    global: &GlobalOptions,
    models: ModelSetup,
    edits: FileEdits,
) -> Result<StartedRuntime> {
    let (home, config) = load_config(global)?;
    let config = Arc::new(config);
    let resolver = ConfigResolver::new(global, &config, models);
    let mut builder = builder.home(&home).resolver(resolver.clone());
    for file in private_files(global, &config, &home) {
        builder = builder.private(file);
    }
    if edits == FileEdits::Ignore {
        builder = builder.without_publishing();
    }
    let builder = apply_config(builder, &config)?;
    let builder = open_store(builder, store_location(global, &config, &home)?).await?;
    let runtime = builder.start().await?;
    resolver.clone().attach(&runtime).await;
    Ok(StartedRuntime { runtime, home, config, resolver })
}

/// Applies the configuration's runtime-wide settings and modes.
pub fn apply_config(builder: RuntimeBuilder, config: &Config) -> Result<RuntimeBuilder> {
    check_tables(config)?;
    let ms = |value: Option<u64>| value.map(Duration::from_millis);
    let nonzero_ms = |value: Option<NonZeroU64>| ms(value.map(NonZeroU64::get));
    let mut builder = builder
        .instructions(config.read_instructions()?)
        .on_stale(config.on_stale)
        .profile_updates(config.profile_updates)
        .limits(config.limits.clone())
        .sandbox(config.sandbox.clone().written_in(&config.folder))
        .set_if_some(config.builtin_tools.clone(), RuntimeBuilder::builtin_tools)
        .set_if_some(config.keep_generations, RuntimeBuilder::keep_generations)
        .set_if_some(config.workers, RuntimeBuilder::workers)
        .set_if_some(ms(config.convergence_timeout_ms), RuntimeBuilder::convergence_timeout)
        .set_if_some(ms(config.idle_unload_ms), RuntimeBuilder::idle_unload)
        .set_if_some(ms(config.resume_within_ms), RuntimeBuilder::resume_within)
        .set_if_some(nonzero_ms(config.io_timeout_ms), RuntimeBuilder::io_timeout)
        .set_if_some(nonzero_ms(config.fetch_timeout_ms), RuntimeBuilder::fetch_timeout)
        .set_if_some(nonzero_ms(config.model_timeout_ms), RuntimeBuilder::model_timeout)
        .set_if_some(nonzero_ms(config.tool_timeout_ms), RuntimeBuilder::tool_timeout)
        .set_if_some(nonzero_ms(config.hook_timeout_ms), RuntimeBuilder::hook_timeout)
        .set_if_some(nonzero_ms(config.permission_timeout_ms), RuntimeBuilder::permission_timeout)
        .set_if_some(ms(config.model_retry_ms), RuntimeBuilder::model_retry_time)
        .set_if_some(config.model_retries, RuntimeBuilder::model_retries)
        .set_if_some(config.context_window.map(NonZeroU64::get), RuntimeBuilder::context_window)
        .set_if_some(config.compaction_tail, RuntimeBuilder::compaction_tail);
    for (pattern, rule) in &config.tool_rules {
        builder = builder.tool_rule(pattern, *rule);
    }
    for (id, mode) in &config.modes {
        let name = mode.name.as_deref().unwrap_or(id.as_str());
        let defined = Mode::new(id.as_str(), name)?.on_enter(&mode.enter).on_leave(&mode.leave);
        builder = builder.mode(defined.set_if_some(mode.effects.clone(), Mode::allow));
    }
    Ok(builder)
}

async fn open_store(builder: RuntimeBuilder, location: StoreLocation) -> Result<RuntimeBuilder> {
    Ok(match location {
        StoreLocation::Memory => builder.store(Memory::new()),
        StoreLocation::Sqlite(path) => builder.store(Sqlite::open(path)?),
        #[cfg(feature = "postgres")]
        StoreLocation::Postgres(url) => builder.store(onbook::Postgres::connect(&url).await?),
    })
}
