//! Checks what each tenant has, and opens none, since that can write.

use std::collections::BTreeSet;

use onbook::{
    Diagnostic, Error, ErrorCode, Result, Runtime, SessionId, Severity, TenantId,
    internal::{self, PluginHealth, SessionHealth},
};
use onbook_adapters::folders;

use super::{
    Patient,
    findings::{Check, Findings},
    store::try_writing,
};
use crate::setup;

const RESTORE: &str = "Restore the store from a backup";

/// The tenant that the options name, and all in the configuration and the store.
pub async fn list(
    Patient { global, config, .. }: &Patient<'_>,
    stored: Option<&Runtime>,
    findings: &mut Findings,
) -> BTreeSet<TenantId> {
    let mut ids: BTreeSet<_> = config.tenants.keys().chain([&global.tenant]).cloned().collect();
    if let Some(runtime) = stored {
        match runtime.stored_tenants().await {
            Ok(more) => ids.extend(more),
            Err(error) => findings.fail(Check::Store, error, format!("{RESTORE} if this lasts.")),
        }
    }
    ids
}

pub async fn check_sessions(
    runtime: &Runtime,
    ids: &BTreeSet<TenantId>,
    replays: bool,
    findings: &mut Findings,
) {
    if !replays {
        return findings.skip(Check::Sessions, "add --replay to replay every session");
    }
    let bar = findings.output.spinner("{spinner} Replayed {human_pos} sessions");
    let mut sound = 0_u64;
    for id in ids {
        let on_session = |session: &SessionId, health: Result<SessionHealth>| {
            bar.inc(1);
            sound += u64::from(health.is_ok());
            if health == Ok(SessionHealth::Intact) {
                return Ok(());
            }
            bar.suspend(|| tell_of_session(id, session, health.err(), findings))
        };
        if let Err(error) = internal::verify_sessions(runtime, id, on_session).await {
            let error = about(format!("tenant {id}"), error);
            bar.suspend(|| {
                findings.fail(Check::Sessions, error, "Check the store, and try again.")
            });
        }
    }
    bar.finish_and_clear();
    findings.ok(Check::Sessions, format!("{sound} of {} replay", bar.position()));
}

/// With no error, only its listing is at fault. An error that is not the session's own is returned.
fn tell_of_session(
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
            format!("{RESTORE}, or run `onbook session delete {session} --tenant {tenant}`.")
        }
        _ => return Err(error),
    };
    findings.fail(Check::Sessions, about(subject, error), advice);
    Ok(())
}

pub async fn check_plugins(
    Patient { global, home, config }: &Patient<'_>,
    stored: Option<&Runtime>,
    ids: &BTreeSet<TenantId>,
    findings: &mut Findings,
) {
    let disk = setup::disk(global, config, home);
    let (mut plugins, failures) = (0, findings.failures());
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
                tell(&format!("tenant {id}"), &diagnostics, &advice, findings);
            }
            Err(error) => {
                findings.fail(Check::Plugins, about(format!("tenant {id}"), error), advice)
            }
        }
        let Some(runtime) = stored else { continue };
        match internal::verify_plugins(runtime, &disk, id).await {
            Ok(checked) => {
                for plugin in checked {
                    check_plugin(runtime, id, plugin, findings);
                    plugins += 1;
                }
            }
            Err(error) if error.code() == ErrorCode::FormatTooNew => {
                findings.fail(Check::Plugins, error, "Upgrade Onbook.");
            }
            Err(error) => findings.fail(Check::Plugins, error, format!("{RESTORE} if this lasts.")),
        }
    }
    match (stored, findings.failures() == failures) {
        (Some(_), true) => {
            findings.ok(Check::Plugins, format!("{plugins} installed, and none lacks its files"))
        }
        (None, true) => findings.skip(Check::Plugins, "there is no store to read them from"),
        (_, false) => {}
    }
}

fn check_plugin(
    runtime: &Runtime,
    tenant: &TenantId,
    plugin: PluginHealth,
    findings: &mut Findings,
) {
    let (id, source) = (&plugin.id, plugin.source.display());
    let subject = format!("tenant {tenant}, plugin {id}");
    let advice = format!("Correct it in {source}, and install it again.");
    tell(&subject, &plugin.diagnostics, &advice, findings);

    let error = match plugin.has_files {
        Ok(true) => return,
        Ok(false) => Error::new(ErrorCode::FileUnavailable, "the copy of its files is missing"),
        Err(error) => error,
    };
    let advice = match internal::is_cluster(runtime) {
        false => format!("Install it again from {source}, with `--tenant {tenant}`."),
        true => format!(
            "Restore a backup. Or run `onbook plugin remove {id} --tenant {tenant}`, which deletes \
             its data, and install it again from {source}."
        ),
    };
    findings.fail(Check::Plugins, about(subject, error), advice);
}

fn tell(subject: &str, diagnostics: &[Diagnostic], advice: &str, findings: &mut Findings) {
    for diagnostic in diagnostics.iter().filter(|it| it.severity != Severity::Info) {
        let message = format!("{subject}: {diagnostic}");
        if diagnostic.severity == Severity::Error {
            findings.fail(Check::Plugins, Error::new(ErrorCode::PluginInvalid, message), advice);
        } else {
            findings.warn(Check::Plugins, message, advice);
        }
    }
}

pub fn about(subject: String, error: Error) -> Error {
    Error::new(error.code(), format!("{subject}: {error}"))
}
