//! Checks the store, without creating it.

use std::{io::Write, path::Path};

use onbook::{Error, ErrorCode, Result, Runtime, RuntimeBuilder, Sqlite, internal::SqliteFile};

use super::{
    context::DoctorContext,
    findings::{Check, Findings},
};
use crate::setup::{self, StoreLocation};

/// Checks the store. Returns a runtime on it, if it exists and opens.
pub async fn check(context: &DoctorContext<'_>, findings: &mut Findings) -> Option<Runtime> {
    let DoctorContext { global, home, config } = *context;
    let mut open = async || {
        let builder = match setup::store_location(global, config, home)? {
            StoreLocation::Memory => {
                let message = "it is `memory`, so nothing outlives a process".to_owned();
                findings.warn(Check::Store, message, "To keep sessions, use SQLite or PostgreSQL.");
                None
            }
            StoreLocation::Sqlite(path) => check_sqlite(&path, findings)?,
            #[cfg(feature = "postgres")]
            StoreLocation::Postgres(url) => check_postgres(&url, findings).await?,
        };
        let Some(builder) = builder else { return Ok(None) };
        // The check of the configuration has reported any error in it.
        let is_valid = setup::apply_config(Runtime::builder(), config).is_ok();
        let runtime =
            if is_valid { setup::apply_config(builder, config)? } else { builder }.start().await?;
        check_nodes(&runtime, findings).await?;
        Ok(Some(runtime))
    };
    open().await.unwrap_or_else(|error: Error| {
        let advice = match error.code() {
            ErrorCode::Damaged => {
                "Stop Onbook, move the home away and run `onbook restore`. Without a backup, \
                 `onbook session export` can save the sessions that still load."
            }
            ErrorCode::FormatTooNew => "Upgrade Onbook. The store has not been touched.",
            ErrorCode::Busy => "Stop the earlier Onbook first. The store has not been touched.",
            ErrorCode::InvalidInput => {
                "Correct --store, ONBOOK_STORE or `store` in the configuration."
            }
            _ => "Check that this user can reach and write the store, and that its disk has room.",
        };
        findings.fail(Check::Store, error, advice);
        None
    })
}

async fn check_nodes(runtime: &Runtime, findings: &mut Findings) -> Result<()> {
    let nodes = runtime.nodes_with_other_config().await?;
    if !nodes.is_empty() {
        let message = format!(
            "these nodes have other instructions, modes, profiles or tools than this configuration: {}",
            nodes.join(", ")
        );
        findings.warn(
            Check::Store,
            message,
            "Give every node the same, and restart those that change.",
        );
    }
    Ok(())
}

fn check_sqlite(path: &Path, findings: &mut Findings) -> Result<Option<RuntimeBuilder>> {
    let file = SqliteFile::open(path)?;
    if let Some(file) = &file {
        file.check_integrity()?;
        file.check_writable()?;
    }
    try_writing(path.parent().unwrap_or(path)).map_err(|cause| {
        Error::new(ErrorCode::StoreUnavailable, format!("the store {}: {cause}", path.display()))
    })?;
    let Some(version) = file.map(|file| file.format_version()).transpose()? else {
        findings.ok(
            Check::Store,
            format!("there is no {} yet; the first use makes it", path.display()),
        );
        return Ok(None);
    };
    let store = Sqlite::open(path)?;
    let format = match version {
        Sqlite::FORMAT_VERSION => format!("has format version {version}"),
        _ => format!("has been upgraded from format version {version}"),
    };
    findings.ok(Check::Store, format!("{} {format}, and is intact and writable", path.display()));
    Ok(Some(Runtime::builder().store(store)))
}

/// Checks a PostgreSQL store. Connecting registers a node, which shows that the store is writable.
#[cfg(feature = "postgres")]
async fn check_postgres(url: &str, findings: &mut Findings) -> Result<Option<RuntimeBuilder>> {
    let store = onbook::Postgres::connect_if_present(url).await?;
    let state = match store.as_ref().map(onbook::Postgres::format_version) {
        Some(version) => format!("the store has format version {version} and is writable"),
        None => "the first use makes the tables".to_owned(),
    };
    findings.ok(Check::Store, format!("PostgreSQL answers; {state}"));
    Ok(store.map(|store| Runtime::builder().store(store)))
}

/// Checks that a folder is writable, by syncing an unnamed file in it or in its nearest ancestor
/// that exists.
pub fn try_writing(folder: &Path) -> Result<()> {
    let absolute =
        std::path::absolute(Path::new(".").join(folder)).unwrap_or_else(|_| folder.into());
    let folder = absolute.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(folder);
    let write = || {
        let mut file = tempfile::tempfile_in(folder)?;
        file.write_all(&[1; 16 << 10]).and_then(|()| file.sync_all())
    };
    write().map_err(|cause| {
        let folder = folder.display();
        let cause = cause.kind();
        Error::new(ErrorCode::FileUnavailable, format!("cannot write in {folder}: {cause}"))
    })
}
