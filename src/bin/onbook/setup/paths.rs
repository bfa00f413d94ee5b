//! Finds the home, the configuration file and the store.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use onbook::{
    Error, Limits, Result,
    internal::{Disk, SqliteFile, folders},
};

use crate::{
    config::{self, Config},
    global::GlobalOptions,
};

const STORE_FORMS: &str = if cfg!(feature = "postgres") {
    "`memory`, sqlite:PATH or postgres://USER@HOST/DATABASE"
} else {
    "`memory` or sqlite:PATH; this build has no PostgreSQL"
};

/// Which store to use, and where it is.
pub enum StoreLocation {
    Memory,
    Sqlite(PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(String),
}

/// Access to the home's files, for a command that reads them without a runtime.
pub fn disk(global: &GlobalOptions, config: &Config, home: &Path) -> Disk {
    let mut private: Vec<_> = private_files(global, config, home).collect();
    if let Ok(StoreLocation::Sqlite(store)) = store_location(global, config, home) {
        private.extend(SqliteFile::paths(&store.canonicalize().unwrap_or(store)));
    }
    Disk::new(Some(home.to_owned()), config.limits.clone()).avoiding(&private)
}

/// The configuration files and those that they name, which tools and plugins must not read.
pub fn private_files(
    global: &GlobalOptions,
    config: &Config,
    home: &Path,
) -> impl Iterator<Item = PathBuf> {
    global
        .config
        .clone()
        .into_iter()
        .chain([home.join(config::FILE_NAME)])
        .chain(config.private_files())
}

/// Finds the home, and reads its configuration.
pub fn load_config(global: &GlobalOptions) -> Result<(PathBuf, Config)> {
    let home = home(global)?;
    let config = Config::load(global.config.as_deref(), &home)?;
    Ok((home, config))
}

/// The home that the options name, or else the platform's default.
pub fn home(global: &GlobalOptions) -> Result<PathBuf> {
    global.home.clone().map_or_else(platform_home, Ok)
}

/// The configured limits, for a command that needs no home.
pub fn limits(global: &GlobalOptions) -> Result<Limits> {
    let home = global.home.clone().or_else(|| platform_home().ok());
    if home.is_none() && global.config.is_none() {
        return Ok(Limits::default());
    }
    Ok(Config::load(global.config.as_deref(), &home.unwrap_or_default())?.limits)
}

fn platform_home() -> Result<PathBuf> {
    let folders = etcetera::base_strategy::choose_native_strategy()
        .map_err(|_| Error::invalid("you have no home folder; give one with --home"))?;
    Ok(folders.data_dir().join("onbook"))
}

/// Where the options and the configuration say that the store is.
pub fn store_location(
    global: &GlobalOptions,
    config: &Config,
    home: &Path,
) -> Result<StoreLocation> {
    let (url, folder) = match (&global.store, &config.store) {
        (Some(url), _) => (url, Path::new("")),
        (None, Some(url)) => (url, config.folder.as_path()),
        (None, None) => return Ok(StoreLocation::Sqlite(folders::store(home))),
    };
    match url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")) {
        None if url == "memory" => Ok(StoreLocation::Memory),
        #[cfg(feature = "postgres")]
        None if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
            Ok(StoreLocation::Postgres(url.clone()))
        }
        Some(path) if !path.is_empty() => Ok(StoreLocation::Sqlite(folder.join(path))),
        // The URL is not repeated, since it may hold a password.
        _ => Err(Error::invalid(format!("the store's URL is not valid: use {STORE_FORMS}"))),
    }
}

/// The SQLite file, for a command that works on no other store. `postgres_advice` tells users of
/// PostgreSQL what to do instead.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub fn sqlite_only(location: StoreLocation, postgres_advice: &str) -> Result<PathBuf> {
    match location {
        StoreLocation::Sqlite(path) => Ok(path),
        StoreLocation::Memory => Err(Error::invalid("the store is `memory`, which has no file")),
        #[cfg(feature = "postgres")]
        StoreLocation::Postgres(_) => {
            Err(Error::invalid(format!("the store is PostgreSQL: {postgres_advice}")))
        }
    }
}
