//! The list of a backup's files, by which a restore checks that the backup is intact.

use std::{collections::BTreeMap, fs, path::Path};

use onbook_protocol::{Error, ErrorCode, Result};
use serde::{Deserialize, Serialize};

use super::error::failed;
use crate::{fs::decode_text, store::Sqlite};

const VERSION: i32 = Sqlite::FORMAT_VERSION;

/// The BLAKE3 hash of each file and of each link's target, by its path with `/` and escapes.
pub type FileDigests = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub struct BackupManifest {
    version: i32,
    /// Where the home was.
    pub home: String,
    pub store: String,
    files: FileDigests,
}

impl BackupManifest {
    pub const NAME: &str = "backup.json";

    /// A backup has the `version` of its store, so the release that wrote the store can restore it.
    pub fn new(version: i32, home: &Path, store: &Path, files: FileDigests) -> Self {
        let home = home.to_string_lossy().into_owned();
        let store = store.to_string_lossy().into_owned();
        Self { version, home, store, files }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(Self::NAME);
        let json = serde_json::to_vec_pretty(self).map_err(Into::into);
        json.and_then(|json| fs::write(&path, json)).map_err(|cause| failed("write", &path, &cause))
    }

    pub fn read(backup: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct ManifestVersion {
            version: i32,
        }

        let json = fs::read(backup.join(Self::NAME)).map_err(|cause| {
            let backup = backup.display();
            let name = Self::NAME;
            Error::invalid(format!(
                "cannot read {name} in {backup}: {cause}; give a folder that `onbook backup` has \
                 finished"
            ))
        })?;
        let json =
            decode_text(&json).map_err(|why| damaged(backup, &format!("{} {why}", Self::NAME)))?;
        let unreadable =
            |cause| damaged(backup, &format!("{} cannot be read ({cause})", Self::NAME));
        let ManifestVersion { version } = serde_json::from_str(&json).map_err(unreadable)?;
        if version > VERSION {
            let message = format!(
                "the backup has format version {version}, and this Onbook reads up to {VERSION}: \
                 upgrade Onbook"
            );
            return Err(Error::new(ErrorCode::FormatTooNew, message));
        }
        serde_json::from_str(&json).map_err(unreadable)
    }

    /// Fails with the first of the files `found` in the backup that differs from the manifest.
    pub fn check(&self, backup: &Path, found: &FileDigests) -> Result<()> {
        let store = key(Path::new(&self.store));
        let mut names = self.files.keys().chain(found.keys()).chain([&store]);
        let problem = names.find_map(|name| match (self.files.get(name), found.get(name)) {
            (_, None) => Some(format!("{name} is missing")),
            (None, _) => Some(format!("{name} has been added")),
            (made, found) => (made != found).then(|| format!("{name} has changed")),
        });
        problem.map_or(Ok(()), |problem| Err(damaged(backup, &problem)))
    }
}

/// A relative path as a key of [`FileDigests`].
pub fn key(path: &Path) -> String {
    let parts = path.iter().map(|part| part.as_encoded_bytes().escape_ascii().to_string());
    parts.collect::<Vec<_>>().join("/")
}

fn damaged(backup: &Path, problem: &str) -> Error {
    let backup = backup.display();
    let message = format!("the backup {backup} is not as it was made: {problem}; use another");
    Error::new(ErrorCode::Damaged, message)
}
