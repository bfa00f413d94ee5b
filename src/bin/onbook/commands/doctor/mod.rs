//! `onbook doctor`: checks everything that Onbook needs, and changes nothing.

mod context;
mod findings;
mod model;
mod probe;
mod store;
mod tenants;

use std::{fs, num::NonZeroU64, path::Path};

use onbook::{
    Error, ErrorCode, Runtime, RuntimeBuilder,
    internal::{decode_text, shell_name, try_sandbox},
};
use serde::Deserialize;

use self::{
    context::DoctorContext,
    findings::{Check, Findings},
};
use crate::{
    builder_ext::BuilderExt,
    config::{self, Config},
    error::CliResult,
    global::GlobalOptions,
    output::Output,
    setup,
};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Also replay every session of every tenant, and name the damaged ones
    #[arg(long)]
    replay: bool,
    /// Send the model no request
    #[arg(long)]
    offline: bool,
}

pub async fn run(global: &GlobalOptions, args: &DoctorArgs, output: Output) -> CliResult {
    let home = setup::home(global)?;
    let mut findings = Findings::new(output);
    let file = global.config.clone().unwrap_or_else(|| home.join(config::FILE_NAME));
    let loaded = Config::load(global.config.as_deref(), &home);
    let config = match &loaded {
        Ok(config) => config,
        Err(_) => &fallback_config(&file),
    };
    let context = DoctorContext { global, home: &home, config };

    // Tenant and server builders need a runtime. This one has no home, and a store in memory.
    let window = config.context_window.map(NonZeroU64::get);
    let scratch =
        Runtime::builder().model_retries(0).set_if_some(window, RuntimeBuilder::context_window);
    let scratch = scratch.start().await?;
    match loaded.as_ref().map_err(Clone::clone).and_then(|config| validate_config(config, &scratch))
    {
        Ok(()) if file.exists() => {
            findings.ok(Check::Config, format!("{} is valid", file.display()))
        }
        Ok(()) => findings
            .ok(Check::Config, format!("there is no {}; the defaults apply", file.display())),
        Err(error) => findings.fail(Check::Config, error, "Correct the configuration."),
    }

    let store_runtime = store::check(&context, &mut findings).await;
    let ids = tenants::list(&context, store_runtime.as_ref(), &mut findings).await;
    if let Some(runtime) = &store_runtime {
        tenants::check_sessions(runtime, &ids, args.replay, &mut findings).await;
    }
    tenants::check_plugins(&context, store_runtime.as_ref(), &ids, &mut findings).await;
    check_sandbox(config, &mut findings).await;
    match loaded {
        Ok(_) => {
            model::check(
                &context,
                store_runtime.as_ref(),
                &scratch,
                &ids,
                args.offline,
                &mut findings,
            )
            .await;
        }
        // Without the file's `base_url`, a key could go to a server that it is not meant for.
        Err(_) => findings.skip(Check::Model, "the configuration cannot be read"),
    }
    for runtime in store_runtime.iter().chain([&scratch]) {
        // Nothing was written, so nothing can be lost.
        let _ = runtime.shutdown().await;
    }
    findings.finish()
}

/// Finds the errors that a configuration which parses would cause when a runtime or server starts.
fn validate_config(config: &Config, scratch: &Runtime) -> onbook::Result<()> {
    drop(setup::apply_config(Runtime::builder(), config)?);
    config.server.build(scratch.clone(), &config.folder).map(drop)
}

/// The configuration to use if the file is invalid: the defaults, and the file's `store` if that
/// much can be read.
fn fallback_config(file: &Path) -> Config {
    #[derive(Deserialize)]
    struct StoreKey {
        store: Option<String>,
    }

    let is_small = fs::metadata(file)
        .is_ok_and(|metadata| metadata.is_file() && metadata.len() <= config::MAX_BYTES as u64);
    let bytes = if is_small { fs::read(file).ok() } else { None };
    let text = bytes.and_then(|bytes| decode_text(&bytes).ok());
    let store = text.and_then(|text| toml::from_str::<StoreKey>(&text).ok()?.store);
    Config { store, folder: file.parent().unwrap_or(file).to_owned(), ..Config::default() }
}

async fn check_sandbox(config: &Config, findings: &mut Findings) {
    let shell = shell_name();
    match try_sandbox(config.sandbox.clone().written_in(&config.folder)).await {
        Ok(true) => findings.ok(
            Check::Sandbox,
            format!("{shell} runs, and is kept from writing in a read-only mode"),
        ),
        Ok(false) => findings.warn(
            Check::Sandbox,
            format!("there is none here: {shell} runs unconfined, and not at all in plan mode"),
            "Use Linux 6.2 or later with Landlock and seccomp, or set allow_commands = false.",
        ),
        Err(cause) => findings.fail(
            Check::Sandbox,
            Error::new(ErrorCode::Internal, format!("a trial command failed: {cause}")),
            "Check that /bin/sh runs and that the temporary folder is writable.",
        ),
    }
}
