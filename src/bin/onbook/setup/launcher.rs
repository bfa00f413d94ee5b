//! Owns the runtime of a command that ends by itself, which is every command but `serve`.

use std::path::PathBuf;

use onbook::{Limits, Result, Runtime, Tenant};

use super::{
    resolver::ModelSetup,
    runtime::{FileEdits, StartedRuntime, start_runtime},
};
use crate::global::GlobalOptions;

/// Starts a runtime if the command asks for one, so that it can be shut down afterwards.
pub struct Launcher<'a> {
    pub global: &'a GlobalOptions,
    runtime: Option<Runtime>,
}

/// The tenant that the options name, with the settings that commands need beside it.
pub struct OpenedTenant {
    pub tenant: Tenant,
    pub home: PathBuf,
    pub limits: Limits,
}

impl<'a> Launcher<'a> {
    pub fn new(global: &'a GlobalOptions) -> Self {
        Self { global, runtime: None }
    }

    /// Starts the runtime, with no tenant open and no model.
    pub async fn start_runtime(&mut self) -> Result<StartedRuntime> {
        let started = start_runtime(self.global, ModelSetup::Skip, FileEdits::Ignore).await?;
        self.runtime = Some(started.runtime.clone());
        Ok(started)
    }

    /// Starts the runtime and opens the tenant that the options name.
    pub async fn open_tenant(&mut self, models: ModelSetup) -> Result<OpenedTenant> {
        self.open(models, FileEdits::Publish).await
    }

    /// The same with no model, and without publishing the edits to the tenant's files.
    pub async fn open_tenant_as_stored(&mut self) -> Result<Tenant> {
        Ok(self.open(ModelSetup::Skip, FileEdits::Ignore).await?.tenant)
    }

    async fn open(&mut self, models: ModelSetup, edits: FileEdits) -> Result<OpenedTenant> {
        let StartedRuntime { runtime, home, config, .. } =
            start_runtime(self.global, models, edits).await?;
        let tenant = self.runtime.insert(runtime).tenant(&self.global.tenant).open().await?;
        Ok(OpenedTenant { tenant, home, limits: config.limits.clone() })
    }

    pub async fn shut_down(self) -> Result<()> {
        match self.runtime {
            Some(runtime) => runtime.shutdown().await,
            None => Ok(()),
        }
    }
}
