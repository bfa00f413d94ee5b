//! Plugins that come packed: zip files and git repositories.
//!
//! Each is unpacked into a staging folder beside the tenant's copies, and read there like any other
//! folder. None of the plugin's code or configuration is used for this.

mod address;
mod commit;
mod git;
mod local;
mod remote;
mod staging;
mod unpacker;
mod zip;

use std::{fs, path::Path, time::Duration};

use onbook_actors::ports::{PluginSource, StagedPlugin, TenantAccess};
use onbook_protocol::{Diagnostic, Limits, Plugin, Result};
use uuid::Uuid;

pub use self::address::{PackedSource, parse};
use self::staging::SourceStaging;

/// Unpacks a source in `plugins`, and leaves nothing there if that fails.
pub async fn stage(
    packed: PackedSource,
    source: &PluginSource,
    plugins: &Path,
    access: TenantAccess<'_>,
    limits: &Limits,
    deadline: Duration,
) -> Result<StagedPlugin> {
    let origin = match &packed {
        PackedSource::Zip(file) => file.display().to_string(),
        PackedSource::Upload(_) => source.to_string(),
        PackedSource::Git(repository) => repository.to_string(),
    };
    let name = format!(".staging-{}", Uuid::new_v4().simple());
    let source = source.clone();
    let folder = plugins.join(&name);
    let limits = limits.clone();
    let staging = SourceStaging { source, origin, folder, limits };
    let staged = async {
        staging
            .run_blocking(|it| fs::create_dir_all(it.files()).map_err(|e| it.unwritable(&e)))
            .await?;
        let stem =
            |file: &Path| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut commit = None;
        let (root, title, skipped) = match packed {
            PackedSource::Zip(file) => {
                let title = stem(&file);
                (staging.run_blocking(move |it| zip::unpack(&file, it)).await?, title, Vec::new())
            }
            PackedSource::Upload(bytes) => {
                let title = stem(staging.origin.trim_start_matches(Plugin::UPLOAD).as_ref());
                let unpack = move |it: &SourceStaging| {
                    let file = it.folder.join("upload.zip");
                    fs::write(&file, bytes).map_err(|cause| it.unwritable(&cause))?;
                    zip::unpack(&file, it)
                };
                (staging.run_blocking(unpack).await?, title, Vec::new())
            }
            PackedSource::Git(mut repository) => {
                let skipped = git::unpack(&mut repository, &staging, access, deadline).await?;
                commit = Some(git::fetched_commit(&staging).await?);
                (staging.files(), repository.title().to_owned(), skipped)
            }
        };
        let diagnostics = skipped.into_iter().map(submodule).collect();
        let folder = staging.run_blocking(move |it| it.rename_root(&root, &title)).await?;
        Ok(StagedPlugin { name, folder, origin: staging.origin.clone(), commit, diagnostics })
    };
    let staged = staged.await;
    if staged.is_err() {
        let _ = staging.run_blocking(|it| Ok(fs::remove_dir_all(&it.folder))).await;
    }
    staged
}

fn submodule(path: String) -> Diagnostic {
    let message = "is a submodule, and those are not fetched; install a clone's folder to have it";
    Diagnostic::warning("submodule-skipped", &path, message)
}
