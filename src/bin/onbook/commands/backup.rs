//! `onbook backup` and `onbook restore`.

use std::path::{Path, PathBuf};

use onbook::{
    Error,
    internal::backup::{self, BackupReport, BackupSource},
};
use serde_json::json;

use crate::{
    config,
    error::CliResult,
    global::GlobalOptions,
    output::Output,
    setup::{self, StoreLocation},
};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A new or empty folder
    #[arg(value_name = "DIR")]
    to: PathBuf,
    /// Leave out the folders in the home where tenants work
    #[arg(long)]
    without_workspaces: bool,
}

pub fn back_up(global: &GlobalOptions, args: &BackupArgs, output: Output) -> CliResult {
    let (home, config) = setup::load_config(global)?;
    let advice = "back it up with `pg_dump --format custom --schema SCHEMA`, and keep a copy of \
                  the configuration and the workspaces";
    let store = setup::sqlite_only(setup::store_location(global, &config, &home)?, advice)?;
    let config = global.config.clone().unwrap_or_else(|| home.join(config::FILE_NAME));
    let source = BackupSource {
        home: &home,
        store: &store,
        files: &[(&config, config::FILE_NAME)],
        with_workspaces: !args.without_workspaces,
    };
    let bar = output.spinner("{spinner} Copied {binary_bytes}");
    let written = backup::back_up(&source, &args.to, &|bytes| bar.set_position(bytes));
    bar.finish_and_clear();
    print_report("Backed up", &args.to, &written?, output)
}

pub fn restore(global: &GlobalOptions, from: &Path, output: Output) -> CliResult {
    if global.store.is_some() {
        let advice = "leave out --store and ONBOOK_STORE, or use pg_restore for PostgreSQL";
        return Err(
            Error::invalid(format!("a backup is restored as a whole home; {advice}")).into()
        );
    }
    let home = setup::home(global)?;
    let bar = output.spinner("{spinner} Copied {binary_bytes}");
    let written = backup::restore(from, &home, &|bytes| bar.set_position(bytes));
    bar.finish_and_clear();

    let mut written = written?;
    let store = home.join(&written.store);
    let location = setup::load_config(global)
        .and_then(|(_, config)| setup::store_location(global, &config, &home));
    if !matches!(location, Ok(StoreLocation::Sqlite(path)) if path == store) {
        // A relative path in the configuration would start at that file's folder.
        let store = std::path::absolute(&store).unwrap_or(store);
        let store = store.display();
        written.warnings.push(format!(
            "the configuration does not lead to the restored store; set store = \"sqlite:{store}\""
        ));
    }
    print_report("Restored", &home, &written, output)
}

fn print_report(verb: &str, folder: &Path, written: &BackupReport, output: Output) -> CliResult {
    let BackupReport { files, bytes, warnings, .. } = written;
    let folder = folder.to_string_lossy();
    let json = json!({ "folder": folder, "files": files, "bytes": bytes, "warnings": warnings });
    output.result(&json, || {
        for warning in warnings {
            output.note(format_args!("warning: {warning}"));
        }
        [format!("{verb} {} to {folder}.", indicatif::BinaryBytes(*bytes))]
    })
}
