//! Checks that each tenant has its keys, and that the model in use answers.

use std::{collections::BTreeSet, time::Duration};

use onbook::{
    Error, ErrorCode, Profile, Result, Runtime, SessionOptions, Tenant, TenantBuilder, TenantId,
};
use tokio::time::timeout;

use super::{
    context::DoctorContext,
    findings::{Check, Findings, with_subject},
};
use crate::setup::{SettingsStore, StoredSettings, mcp, models};

/// How long to wait for the model's answer, unless `model_timeout_ms` is less.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn check(
    context: &DoctorContext<'_>,
    store_runtime: Option<&Runtime>,
    scratch: &Runtime,
    ids: &BTreeSet<TenantId>,
    is_offline: bool,
    findings: &mut Findings,
) {
    for id in ids {
        let advice =
            format!("Set the variable, or correct the configuration or `onbook tenant show {id}`.");
        match (
            build_tenant(context, store_runtime, scratch, id).await,
            *id == context.global.tenant,
        ) {
            (Ok(tenant), true) => check_answer(context, tenant, is_offline, findings).await,
            (Ok(_), false) => {}
            (Err(error), true) => {
                findings.fail(Check::Model, with_subject(format!("tenant {id}"), error), advice)
            }
            // Only a warning, since the servers may have environment variables that this shell
            // lacks.
            (Err(error), false) => {
                findings.warn(Check::Model, format!("tenant {id}: {error}"), advice)
            }
        }
    }
}

/// A builder for the tenant with its models. Its MCP settings are validated, but no server is
/// added.
async fn build_tenant(
    DoctorContext { global, config, .. }: &DoctorContext<'_>,
    store_runtime: Option<&Runtime>,
    scratch: &Runtime,
    id: &TenantId,
) -> Result<TenantBuilder> {
    let settings = match store_runtime {
        Some(runtime) => SettingsStore(runtime.clone()).read(id).await?,
        None => StoredSettings::default(),
    };
    let settings = settings.merge_over(config.tenants.get(id).cloned().unwrap_or_default())?;
    drop(mcp::add_servers(scratch.tenant(id), id, config, &settings)?);
    models::add_models(scratch.tenant(id), id, global, config, &settings)
}

async fn check_answer(
    context: &DoctorContext<'_>,
    tenant: TenantBuilder,
    is_offline: bool,
    findings: &mut Findings,
) {
    let limit = context.config.model_timeout_ms.map(|ms| Duration::from_millis(ms.get()));
    let answer_timeout = limit.unwrap_or(ANSWER_TIMEOUT).min(ANSWER_TIMEOUT);
    // This profile keeps the user's tools, plugins and files out of the request.
    let profile = Profile::new(Profile::DEFAULT, "Answer in one word.").tools(Vec::<String>::new());
    let tenant = match tenant.profile(profile).open().await {
        Ok(tenant) => tenant,
        Err(error) => return findings.fail(Check::Model, error, "Correct the tenant's settings."),
    };
    let name = tenant.models().swap_remove(0);
    if name == models::ECHO {
        return findings
            .ok(Check::Model, "echo is the offline stand-in; name a model with --model");
    }
    if is_offline {
        return findings.skip(Check::Model, &format!("{name} is set up, and was not asked"));
    }
    let timed_out =
        Error::new(ErrorCode::ModelError, format!("no answer within {answer_timeout:?}"));
    match timeout(answer_timeout, send_test_prompt(&tenant)).await.unwrap_or(Err(timed_out)) {
        Ok(()) => findings.ok(Check::Model, format!("{name} answers")),
        Err(error) => {
            let advice =
                "Check the model's name, its base URL and its key, and that its server is up.";
            findings.fail(Check::Model, with_subject(name, error), advice);
        }
    }
}

async fn send_test_prompt(tenant: &Tenant) -> Result<()> {
    let folder = tempfile::tempdir().map_err(|cause| {
        Error::new(ErrorCode::FileUnavailable, format!("no temporary folder to ask from: {cause}"))
    })?;
    let session = tenant.sessions().create(SessionOptions::new(folder.path())).await?;
    session.prompt("Say OK.").await?.finish().await.map(drop)
}
