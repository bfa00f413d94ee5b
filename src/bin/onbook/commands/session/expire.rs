//! `onbook session expire`.

use std::time::Duration;

use onbook::{Error, Expired, Runtime};
use serde_json::json;

use crate::{
    durations::parse_age,
    error::CliResult,
    global::GlobalOptions,
    output::Output,
    setup::{self, Launcher, StartedRuntime, StoreLocation},
};

#[derive(clap::Args)]
pub struct ExpireArgs {
    /// The time since a session's last prompt, in hours, days or weeks: 12h, 90d or 4w
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Duration,
    /// Do it for every tenant in the store
    #[arg(long)]
    all_tenants: bool,
    /// Only count the sessions
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(launcher: &mut Launcher<'_>, args: &ExpireArgs, output: Output) -> CliResult {
    let StartedRuntime { runtime, home, config, .. } = launcher.start_runtime().await?;
    let global = launcher.global;
    let is_sqlite =
        matches!(setup::store_location(global, &config, &home), Ok(StoreLocation::Sqlite(_)));
    expire(&runtime, global, args, is_sqlite, output).await
}

/// Expires each tenant's sessions. A tenant that fails does not stop the others.
async fn expire(
    runtime: &Runtime,
    global: &GlobalOptions,
    &ExpireArgs { older_than, all_tenants, dry_run }: &ExpireArgs,
    is_sqlite: bool,
    output: Output,
) -> CliResult {
    let tenants =
        if all_tenants { runtime.stored_tenants().await? } else { vec![global.tenant.clone()] };
    let bar = output.spinner("{spinner} {msg}: {human_pos} sessions");
    let mut rows = Vec::new();
    let mut total = Expired::default();
    let mut failure = None;
    for tenant in tenants {
        bar.set_message(tenant.to_string());
        let mut so_far = Expired::default();
        let expiry = runtime.expire_sessions(&tenant, older_than).on_progress(|expired| {
            so_far = expired;
            bar.set_position(expired.sessions);
        });
        let expiry = if dry_run { expiry.dry_run() } else { expiry };
        let error = expiry.run().await.err();
        total.sessions += so_far.sessions;
        total.in_use += so_far.in_use;
        let error =
            error.map(|error| Error::new(error.code(), format!("tenant {tenant}: {error}")));
        rows.push(json!({
            "tenant": tenant,
            "sessions": so_far.sessions,
            "inUse": so_far.in_use,
            "error": error.as_ref().map(ToString::to_string),
        }));
        // The last error becomes the command's result, and earlier ones are printed here.
        if let Some(error) = error
            && let Some(earlier) = failure.replace(error)
        {
            bar.suspend(|| output.error(&earlier.into()));
        }
    }
    bar.finish_and_clear();

    let Expired { sessions, in_use, .. } = total;
    let json = json!({ "dryRun": dry_run, "sessions": sessions, "inUse": in_use, "tenants": rows });
    output.result(&json, || {
        if is_sqlite && !dry_run && sessions > 0 {
            output.note("The store will use the space again. `onbook store vacuum` gives it back.");
        }
        let verb = if dry_run { "Would delete" } else { "Deleted" };
        let plural = if sessions == 1 { "" } else { "s" };
        let kept = (in_use > 0).then(|| format!("Old but in use, and so kept: {in_use}."));
        [format!("{verb} {sessions} session{plural}.")].into_iter().chain(kept)
    })?;
    failure.map_or(Ok(()), |error| Err(error.into()))
}
