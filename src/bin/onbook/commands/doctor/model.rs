//! Checks that each tenant has its keys, and that the model in use and its fallbacks answer.

use std::{collections::BTreeSet, time::Duration};

use onbook::{
    ConfiguredModel, Error, ErrorCode, FailureKind, Result, Runtime, TenantBuilder, TenantId,
    internal::{self, Window},
    model::Model,
};
use tokio::time::timeout;

use super::{
    context::DoctorContext,
    findings::{Check, Findings, with_subject},
    probe::{self, ToolSupport},
};
use crate::setup::{
    SettingsStore, StoredSettings, mcp,
    models::{ECHO, ModelFactory},
};

/// How long to wait for a model's answer, unless `model_timeout_ms` is less.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// A tenant's default model and its fallbacks. Each is asked alone, so that none hides another's
/// failure.
struct TenantModels {
    main: ConfiguredModel,
    fallbacks: Vec<ConfiguredModel>,
}

pub async fn check(
    context: &DoctorContext<'_>,
    store_runtime: Option<&Runtime>,
    scratch: &Runtime,
    ids: &BTreeSet<TenantId>,
    is_offline: bool,
    findings: &mut Findings,
) {
    for id in ids {
        let advice = format!(
            "Provide the key, or correct the configuration or `onbook tenant show {id}`. Run this with the \
             server's environment."
        );
        match (
            build_models(context, store_runtime, scratch, id).await,
            *id == context.global.tenant,
        ) {
            (Ok(models), true) if models.main.name() == ECHO => {
                findings
                    .ok(Check::Model, "echo is the offline stand-in; name a model with --model");
            }
            (Ok(models), true) if is_offline => {
                let name = models.main.name();
                findings.skip(Check::Model, &format!("{name} is set up, and was not asked"));
            }
            (Ok(models), true) => check_answers(context, scratch, models, findings).await,
            (Ok(_), false) => {}
            (Err(error), _) => {
                findings.fail(Check::Model, with_subject(format!("tenant {id}"), error), advice)
            }
        }
    }
}

/// The tenant's other models and its MCP settings are validated too, but no server is started.
async fn build_models(
    DoctorContext { global, config, .. }: &DoctorContext<'_>,
    store_runtime: Option<&Runtime>,
    scratch: &Runtime,
    id: &TenantId,
) -> Result<TenantModels> {
    let settings = match store_runtime {
        Some(runtime) => SettingsStore(runtime.clone()).read(id).await?,
        None => StoredSettings::default(),
    };
    let settings = settings.effective(id, config)?;
    drop(mcp::add_servers(scratch.tenant(id), id, config, &settings)?);
    let factory = ModelFactory::new(id, global, config, &settings);
    drop(factory.add_to(scratch.tenant(id))?);
    factory.check_usable()?;
    let fallbacks = factory.fallbacks(factory.main).iter().map(|name| factory.alone(name));
    Ok(TenantModels {
        main: factory.alone(factory.main)?,
        fallbacks: fallbacks.collect::<Result<_>>()?,
    })
}

async fn check_answers(
    context: &DoctorContext<'_>,
    scratch: &Runtime,
    models: TenantModels,
    findings: &mut Findings,
) {
    let limit = context.config.model_timeout_ms.map(|ms| Duration::from_millis(ms.get()));
    let limit = limit.unwrap_or(ANSWER_TIMEOUT).min(ANSWER_TIMEOUT);
    let tenant = || scratch.tenant(&context.global.tenant);
    let name = models.main.name().to_owned();
    match ask(tenant().model(models.main), limit).await {
        Ok(found) => findings.ok(Check::Model, format!("{name} {found}")),
        Err(error) => {
            let advice = advice_for(&error);
            findings.fail(Check::Model, with_subject(name, error), advice);
        }
    }
    for fallback in models.fallbacks {
        let name = format!("the fallback {}", fallback.name());
        match ask(tenant().model(fallback), limit).await {
            Ok(found) => findings.ok(Check::Model, format!("{name} {found}")),
            Err(error) => {
                findings.warn(Check::Model, format!("{name}: {error}"), advice_for(&error))
            }
        }
    }
}

/// Returns what was found, in words that follow the model's name.
async fn ask(tenant: TenantBuilder, limit: Duration) -> Result<String> {
    let tenant = probe::open(tenant).await?;
    let timed_out = Error::new(ErrorCode::ModelError, format!("no answer within {limit:?}"));
    let tools = match timeout(limit, probe::run(&tenant)).await.unwrap_or(Err(timed_out))? {
        ToolSupport::Called => "calls tools",
        ToolSupport::Accepted => "takes tools, though it did not call the one offered",
    };
    let window = internal::context_window(&tenant).await;
    let source = match window {
        Window::Configured(_) => "as configured",
        Window::Stated(_) | Window::Inferred(_) => "as its server states",
        Window::Default => "by default, since its server states none; set context_window",
    };
    Ok(format!("answers and {tools}; its context window is {} tokens, {source}", window.tokens()))
}

fn advice_for(error: &Error) -> &'static str {
    match error.model_failure().map(|failure| failure.kind) {
        Some(FailureKind::BadRequest) => {
            "The request had one tool, as real ones have several. Check that the model and its \
             server take tools, the provider's `api`, and the model's settings."
        }
        Some(FailureKind::Auth) => "Check the key.",
        Some(FailureKind::Billing) => "Check the account's credit.",
        _ => {
            "Check the model's name, its base URL and its key, and that its server is up and takes tools."
        }
    }
}
