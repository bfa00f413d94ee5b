//! Checks each tenant's sessions and plugins. No tenant is opened, because that can write.

use std::collections::BTreeSet;

use onbook::{
    Diagnostic, Error, ErrorCode, Result, Runtime, SessionId, Severity, TenantId,
    internal::{self, PluginHealth, SessionHealth, folders},
};

use super::{
    context::DoctorContext,
    findings::{Check, Findings, with_subject},
    store::try_writing,
};
use crate::setup::{self, StoreLocation};

const RESTORE_ADVICE: &str = "Restore the store from a backup";

/// Lists the tenant that the options name, and every tenant in the configuration or the store.
pub async fn list(
    DoctorContext { global, config, .. }: &DoctorContext<'_>,
    store_runtime: Option<&Runtime>,
    findings: &mut Findings,
) -> BTreeSet<TenantId> {
    let mut ids: BTreeSet<_> = config.tenants.keys().chain([&global.tenant]).cloned().collect();
    if let Some(runtime) = store_runtime {
        match runtime.stored_tenants().await {
            Ok(stored_ids) => ids.extend(stored_ids),
            Err(error) => {
                findings.fail(Check::Store, error, format!("{RESTORE_ADVICE} if this lasts."))
            }
        }
    }
    ids
}

pub async fn check_sessions(
    runtime: &Runtime,
    ids: &BTreeSet<TenantId>,
    should_replay: bool,
    findings: &mut Findings,
) {
    if !should_replay {
        return findings.skip(Check::Sessions, "add --replay to replay every session");
    }
    let bar = findings.output.spinner("{spinner} Replayed {human_pos} sessions");
    let mut replayed = 0_u64;
    for id in ids {
        let on_session = |session: &SessionId, health: Result<SessionHealth>| {
            bar.inc(1);
            replayed += u64::from(health.is_ok());
            if health == Ok(SessionHealth::Intact) {
                return Ok(());
            }
            bar.suspend(|| report_damaged_session(id, session, health.err(), findings))
        };
        if let Err(error) = internal::verify_sessions(runtime, id, on_session).await {
            let error = with_subject(format!("tenant {id}"), error);
            bar.suspend(|| {
                findings.fail(Check::Sessions, error, "Check the store, and try again.")
            });
        }
    }
    bar.finish_and_clear();
    findings.ok(Check::Sessions, format!("{replayed} of {} replay", bar.position()));
}

/// Reports a damaged session. `error` is `None` if only its listing is damaged. An error that is
/// not about this session, such as an unavailable store, is returned instead.
fn report_damaged_session(
    tenant: &TenantId,
    session: &SessionId,
    error: Option<Error>,
    findings: &mut Findings,
) -> Result<()> {
    let subject = format!("tenant {tenant}, session {session}");
    let Some(error) = error else {
        let message = format!("{subject}: its listing is damaged, so lists leave it out");
        findings.warn(Check::Sessions, message, "Send it a prompt, which writes that afresh.");
        return Ok(());
    };
    let advice = match error.code() {
        ErrorCode::FormatTooNew => "Upgrade Onbook.".to_owned(),
        ErrorCode::Damaged => {
            format!("{RESTORE_ADVICE}, or run `onbook session delete {session} --tenant {tenant}`.")
        }
        _ => return Err(error),
    };
    findings.fail(Check::Sessions, with_subject(subject, error), advice);
    Ok(())
}

pub async fn check_plugins(
    DoctorContext { global, home, config }: &DoctorContext<'_>,
    store_runtime: Option<&Runtime>,
    ids: &BTreeSet<TenantId>,
    findings: &mut Findings,
) {
    let is_sqlite =
        matches!(setup::store_location(global, config, home), Ok(StoreLocation::Sqlite(_)));
    let disk = setup::disk(global, config, home);
    let mut plugin_count = 0;
    let earlier_failures = findings.failure_count();
    if let Err(error) = try_writing(&folders::tenants(home)) {
        findings.fail(
            Check::Plugins,
            error,
            "Make the home writable, or name another with --home.",
        );
    }
    for id in ids {
        let advice = format!("Correct it in {}.", folders::tenant(home, id).display());
        match internal::verify_tenant_files(&disk, id).await {
            Ok(diagnostics) => {
                report_diagnostics(&format!("tenant {id}"), &diagnostics, &advice, findings);
            }
            Err(error) => {
                findings.fail(Check::Plugins, with_subject(format!("tenant {id}"), error), advice)
            }
        }
        let Some(runtime) = store_runtime else { continue };
        match internal::verify_plugins(runtime, &disk, id).await {
            Ok(checked) => {
                for plugin in checked {
                    check_plugin(id, plugin, is_sqlite, findings);
                    plugin_count += 1;
                }
            }
            Err(error) if error.code() == ErrorCode::FormatTooNew => {
                findings.fail(Check::Plugins, error, "Upgrade Onbook.");
            }
            Err(error) => {
                findings.fail(Check::Plugins, error, format!("{RESTORE_ADVICE} if this lasts."))
            }
        }
    }
    match (store_runtime, findings.failure_count() == earlier_failures) {
        (Some(_), true) => findings
            .ok(Check::Plugins, format!("{plugin_count} installed, and none lacks its files")),
        (None, true) => findings.skip(Check::Plugins, "there is no store to read them from"),
        (_, false) => {}
    }
}

fn check_plugin(tenant: &TenantId, plugin: PluginHealth, is_sqlite: bool, findings: &mut Findings) {
    let id = &plugin.id;
    let source = plugin.source.display();
    let subject = format!("tenant {tenant}, plugin {id}");
    let advice = format!("Correct it in {source}, and install it again.");
    report_diagnostics(&subject, &plugin.diagnostics, &advice, findings);

    let error = match plugin.has_files {
        Ok(true) => return,
        Ok(false) => Error::new(ErrorCode::FileUnavailable, "the copy of its files is missing"),
        Err(error) => error,
    };
    let advice = if is_sqlite {
        format!("Install it again from {source}, with `--tenant {tenant}`.")
    } else {
        format!(
            "Restore a backup. Or run `onbook plugin remove {id} --tenant {tenant}`, which deletes \
             its data, and install it again from {source}."
        )
    };
    findings.fail(Check::Plugins, with_subject(subject, error), advice);
}

fn report_diagnostics(
    subject: &str,
    diagnostics: &[Diagnostic],
    advice: &str,
    findings: &mut Findings,
) {
    for diagnostic in diagnostics.iter().filter(|diagnostic| diagnostic.severity != Severity::Info)
    {
        let message = format!("{subject}: {diagnostic}");
        if diagnostic.severity == Severity::Error {
            findings.fail(Check::Plugins, Error::new(ErrorCode::PluginInvalid, message), advice);
        } else {
            findings.warn(Check::Plugins, message, advice);
        }
    }
}
