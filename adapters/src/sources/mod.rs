//! Plugins that come packed: zip files and git repositories.
//!
//! Each is unpacked into a staging folder beside the tenant's copies, and read there like any
//! other folder. No code or configuration of the plugin's takes part.

mod address;
mod commit;
mod git;
mod local;
mod remote;
mod unpacker;
mod zip;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use onbook_actors::ports::{PluginSource, StagedPlugin, TenantAccess};
use onbook_protocol::{Diagnostic, Error, ErrorCode, Limits, Result};
use uuid::Uuid;

use self::{address::Repository, unpacker::Unpacker};
use crate::fs::Fence;

/// One source on its way into the home.
#[derive(Clone)]
struct Staging {
    source: PluginSource,
    /// The source without its credentials.
    origin: String,
    folder: PathBuf,
    limits: Limits,
}

pub enum Packed {
    Zip(PathBuf),
    Git(Box<Repository>),
}

impl Packed {
    /// `None` for a source that is not packed. This blocks.
    pub fn find(source: &PluginSource, workspace: &Fence) -> Result<Option<Self>> {
        address::parse(source, workspace)
    }

    /// Unpacks it in `plugins`, and leaves nothing there if that fails.
    pub async fn stage(
        self,
        source: &PluginSource,
        plugins: &Path,
        access: TenantAccess<'_>,
        limits: &Limits,
        deadline: Duration,
    ) -> Result<StagedPlugin> {
        let origin = match &self {
            Self::Zip(file) => file.display().to_string(),
            Self::Git(repository) => repository.to_string(),
        };
        let name = format!(".staging-{}", Uuid::new_v4().simple());
        let (source, folder, limits) = (source.clone(), plugins.join(&name), limits.clone());
        let staging = Staging { source, origin, folder, limits };
        let staged = async {
            staging
                .work(|it| fs::create_dir_all(it.files()).map_err(|e| it.unwritable(&e)))
                .await?;
            let (root, title, skipped) = match self {
                Self::Zip(file) => {
                    let title = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                    (staging.work(move |it| zip::unpack(&file, it)).await?, title, Vec::new())
                }
                Self::Git(mut repository) => {
                    let skipped = git::unpack(&mut repository, &staging, access, deadline).await?;
                    (staging.files(), repository.title().to_owned(), skipped)
                }
            };
            let diagnostics = skipped.into_iter().map(submodule).collect();
            let folder = staging.work(move |it| it.entitle(&root, &title)).await?;
            Ok(StagedPlugin { name, folder, origin: staging.origin.clone(), diagnostics })
        };
        let staged = staged.await;
        if staged.is_err() {
            let _ = staging.work(|it| Ok(fs::remove_dir_all(&it.folder))).await;
        }
        staged
    }
}

impl Staging {
    fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    fn unpacker(&self) -> Unpacker<'_> {
        Unpacker::new(self)
    }

    /// A plugin without a name in its manifest takes its folder's, so that has to be the source's.
    fn entitle(&self, root: &Path, title: &str) -> Result<PathBuf> {
        let title = title.to_ascii_lowercase();
        let words = title.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let mut slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        slug.truncate(64);
        let shelf = self.folder.join("named");
        let named = shelf.join(if slug.is_empty() { "plugin" } else { &slug });
        let moved = fs::create_dir(shelf).and_then(|()| fs::rename(root, &named));
        moved.map_err(|cause| self.unwritable(&cause))?;
        Fence::None.admit(&named)
    }

    /// Does file work on a thread that may block.
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let staging = self.clone();
        tokio::task::spawn_blocking(move || work(&staging)).await.unwrap_or_else(|cause| {
            let code = if cause.is_panic() { ErrorCode::Internal } else { ErrorCode::ShutDown };
            Err(self.error(code, format!("unpacking was stopped: {cause}")))
        })
    }

    fn error(&self, code: ErrorCode, problem: impl std::fmt::Display) -> Error {
        Error::new(code, format!("{}: {problem}", self.origin))
    }

    fn unwritable(&self, cause: &io::Error) -> Error {
        let folder = self.folder.parent().unwrap_or(&self.folder).display();
        let problem =
            format!("cannot unpack it in {folder}: {cause}; make room, or make it writable");
        self.error(ErrorCode::FileUnavailable, problem)
    }
}

fn submodule(path: String) -> Diagnostic {
    let message = "is a submodule, and those are not fetched; install a clone's folder to have it";
    Diagnostic::warning("submodule-skipped", &path, message)
}
