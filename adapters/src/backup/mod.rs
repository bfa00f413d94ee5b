//! Backs up a home on SQLite while processes use it, and restores one.
//!
//! A backup is a folder that is laid out like a home, with a manifest of all its files. A backup
//! and a restored home are both built in a temporary folder and then renamed into place, so neither
//! is ever seen half written. Everything here blocks.

mod error;
mod manifest;
mod staging;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use onbook_actors::decode_catalog;
use onbook_protocol::{Error, ErrorCode, Result};
use walkdir::WalkDir;

use self::{error::failed, manifest::BackupManifest, staging::StagingFolder};
use crate::{
    folders,
    fs::real::{self, resolve_or_keep},
    store::{SqliteFile, SqliteSnapshot},
};

/// How many times the plugins may change between copying their files and reading the store again.
const MAX_ROUNDS: usize = 64;

/// What goes into a backup.
pub struct BackupSource<'a> {
    pub home: &'a Path,
    pub store: &'a Path,
    /// Further files, each with its name in a home. They need not exist.
    pub files: &'a [(&'a Path, &'a str)],
    pub with_workspaces: bool,
}

/// A backup that was made or restored.
pub struct BackupReport {
    pub files: usize,
    pub bytes: u64,
    /// The store's path in the folder.
    pub store: PathBuf,
    pub warnings: Vec<String>,
}

/// Makes the backup `to`, which must be new or empty. `progress` gets the bytes so far.
pub fn back_up(source: &BackupSource, to: &Path, progress: &dyn Fn(u64)) -> Result<BackupReport> {
    let store = SqliteFile::open(source.store)?.ok_or_else(|| {
        let store = source.store.display();
        Error::invalid(format!("there is no store at {store}; name the home with --home"))
    })?;
    let home = resolve_or_keep(source.home);
    let within = resolve_or_keep(source.store).strip_prefix(&home).map(Path::to_owned);
    let store_name = within.unwrap_or_else(|_| "onbook.db".into());

    let mut staging = StagingFolder::beside(to, progress)?;
    let mut warnings = Vec::new();
    let snapshot = copy_plugins(&store, &home, &mut staging, &mut warnings)?;
    let damaged =
        staging.fill(&store_name, |file, on_progress| snapshot.copy(file, on_progress))?;
    // Damage is only a warning: otherwise one damaged session would keep all the others from being
    // backed up.
    if damaged > 0 {
        warnings.push(format!(
            "damaged records or texts in the store: {damaged}; keep your older backups, and run \
             `onbook doctor --replay`"
        ));
    }
    copy_tenants(&home, &store_name, source.with_workspaces, &mut staging, &mut warnings)?;
    for (path, name) in source.files {
        staging.copy(&resolve_or_keep(path), Path::new(name), &|_| true)?;
    }

    warnings.extend(left_out(source, &home, &[&resolve_or_keep(to), staging.path()]));

    let version = store.format_version()?;
    let manifest = BackupManifest::new(version, &home, &store_name, staging.digests().clone());
    manifest.write(staging.path())?;
    let (files, bytes) = staging.publish()?;
    Ok(BackupReport { files, bytes, store: store_name, warnings })
}

/// Makes `home`, which must be new or empty, from a backup whose files are all as they were made.
pub fn restore(backup: &Path, home: &Path, progress: &dyn Fn(u64)) -> Result<BackupReport> {
    let manifest = BackupManifest::read(backup)?;
    let mut staging = StagingFolder::beside(home, progress)?;
    staging.copy(&resolve_or_keep(backup), Path::new(""), &|path| path != BackupManifest::NAME)?;
    manifest.check(backup, staging.digests())?;
    // A store in a newer format is refused here, and not by the first command on the new home.
    drop(SqliteFile::open(&staging.path().join(&manifest.store))?);

    let (files, bytes) = staging.publish()?;
    Ok(BackupReport { files, bytes, store: manifest.store.into(), warnings: Vec::new() })
}

/// Copies plugins until it has every copy that a snapshot names, and returns that snapshot.
///
/// A copy is deleted only after a catalog has dropped it, and its name never means other files. So a copy
/// that a later snapshot still names was complete while it was read.
fn copy_plugins<'a>(
    store: &'a SqliteFile,
    home: &Path,
    staging: &mut StagingFolder,
    warnings: &mut Vec<String>,
) -> Result<SqliteSnapshot<'a>> {
    let mut tried = BTreeMap::<PathBuf, Result<()>>::new();
    for _ in 0..MAX_ROUNDS {
        let (snapshot, catalogs) = store.snapshot()?;
        let mut named = Vec::new();
        for (tenant, catalog) in catalogs {
            let folder = folders::tenant(Path::new(""), &tenant).join("plugins");
            let copies = decode_catalog(&tenant, &catalog)?
                .into_iter()
                .flat_map(|it| it.data.copies().into_keys());
            let is_name = |copy: &String| Path::new(copy).file_name() == Some(copy.as_ref());
            named.extend(copies.filter(is_name).map(|copy| folder.join(copy)));
        }
        named.sort();
        for (dropped, _) in tried.extract_if(.., |copy, _| named.binary_search(copy).is_err()) {
            staging.remove(&dropped)?;
        }
        named.retain(|copy| !tried.contains_key(copy));
        if named.is_empty() {
            for (copy, outcome) in tried {
                outcome?;
                if !staging.path().join(&copy).is_dir() {
                    let copy = copy.display();
                    warnings.push(format!("{copy} is missing from the home; run `onbook doctor`"));
                }
            }
            return Ok(snapshot);
        }
        drop(snapshot);
        for copy in named {
            let outcome = staging.copy(&resolve_or_keep(&home.join(&copy)), &copy, &|_| true);
            tried.insert(copy, outcome);
        }
    }
    Err(Error::new(ErrorCode::Busy, "the plugins change faster than they are copied; try again"))
}

/// Copies the tenants' folders, except for their plugins, and the `store` if it lies among them.
fn copy_tenants(
    home: &Path,
    store: &Path,
    with_workspaces: bool,
    staging: &mut StagingFolder,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let tenants = folders::tenants(home);
    let unreadable = |cause| failed("read", &tenants, &cause);
    let entries = real::if_present(fs::read_dir(&tenants)).map_err(unreadable)?;
    for entry in entries.into_iter().flatten() {
        let entry = entry.map_err(unreadable)?;
        let name = folders::tenants(Path::new("")).join(entry.file_name());
        let mut unwanted = SqliteFile::paths(store);
        unwanted.push(name.join("plugins"));
        if !with_workspaces {
            unwanted.push(name.join("workspace"));
        }
        let is_wanted = |path: &Path| unwanted.iter().all(|it| it != path);
        staging.copy(&resolve_or_keep(&entry.path()), &name, &is_wanted)?;

        // The targets of these links go into prompts, and may be outside the home.
        let folder = staging.path().join(&name);
        let lists = ["skills", "agents"].map(|list| fs::read_dir(folder.join(list)));
        let listed = lists.into_iter().flatten().flatten().flatten().map(|it| it.path());
        let own = ["SYSTEM.md", "skills", "agents", "workspace"].map(|it| folder.join(it));
        for link in own.into_iter().chain(listed).filter(|path| path.is_symlink()) {
            let link = link.strip_prefix(staging.path()).unwrap_or(&link).display();
            warnings.push(format!("{link} is kept as a link; back up what it leads to yourself"));
        }
    }
    Ok(())
}

/// A warning that lists what is in the home besides Onbook's own files and the `backup`'s folders.
fn left_out(source: &BackupSource, home: &Path, backup: &[&Path]) -> Option<String> {
    let mut known = SqliteFile::paths(&resolve_or_keep(source.store));
    known.extend(source.files.iter().map(|(path, _)| resolve_or_keep(path)));
    known.push(resolve_or_keep(&folders::tenants(home)));
    known.extend(backup.iter().map(|path| resolve_or_keep(path)));
    let mut entries = WalkDir::new(home).min_depth(1).sort_by_file_name().into_iter();
    let mut names = Vec::new();
    while let Some(entry) = entries.next() {
        let Ok(entry) = entry else { continue };
        let real = resolve_or_keep(entry.path());
        if known.iter().any(|known| *known != real && known.starts_with(&real)) {
            continue;
        }
        if entry.file_type().is_dir() {
            entries.skip_current_dir();
        }
        if !known.contains(&real) {
            names.push(format!("{:?}", entry.path().strip_prefix(home).unwrap_or(&real)));
        }
    }
    let names = names.join(", ");
    (!names.is_empty())
        .then(|| format!("left out of the home: {names}; back up what you need of it yourself"))
}
