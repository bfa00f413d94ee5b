//! Reads a tenant's own files where the store has one home. A cluster's are in `replication`.
//!
//! The skills are copied, as a plugin's files are, so that each kept generation has its own.

use std::collections::BTreeMap;

use onbook_protocol::{CatalogState, Diagnostic, Library, Result, Severity};

use super::{
    prepare::ReadPurpose,
    replication::read_tenant_files,
    tenant_files::{self, FilesRead, SharedFiles, TenantFilesEdit, keep_unreadable},
};
use crate::{
    ports::{Bundle, BundleFiles, PackedSkills},
    store::versions::files_in_format_1,
    tenant::TenantDeps,
};

/// The tenant's files as they should be now. `None` if this process keeps none. After a rollback, a file is
/// taken only if it has changed since it was last read, unless the read `replaces_files`.
pub async fn read(
    tenant: &TenantDeps,
    stored: &CatalogState,
    replaces_files: bool,
    purpose: ReadPurpose,
) -> Result<Option<TenantFilesEdit>> {
    let Some(library) = read_tenant_files(tenant).await? else { return Ok(None) };
    let own = pack_own(tenant, keep_unreadable(library, &stored.tenant)).await;
    let versions = own.versions_with_unpacked_skills();
    let own_library = own.library.clone();
    let mut files = own;
    if stored.past.has_rolled_back_files && !replaces_files {
        let is_edited = |path: &str| versions.get(path) != stored.past.files_read.get(path);
        files = merge(tenant, files, &stored.tenant, is_edited).await?;
    }
    if purpose == ReadPurpose::Commit {
        copy_skills(tenant, &files).await?;
    }
    let library = files.library;
    let diagnostics = [library.diagnostics.clone(), kept_files(&own_library, &library)].concat();
    let read = FilesRead::InCatalog { versions, is_rolled_back: library != own_library };
    Ok(Some(TenantFilesEdit { library, read, diagnostics }))
}

/// The stored files with a copy of their skills and a note of their versions, if format 1 stored them
/// without. A generation can then be kept whole, although opening a store of format 1 makes none.
pub async fn upgrade(
    tenant: &TenantDeps,
    stored: &CatalogState,
    purpose: ReadPurpose,
) -> Option<TenantFilesEdit> {
    let is_due = stored.past.files_read.is_empty()
        && !stored.past.has_rolled_back_files
        && !tenant.store.is_shared_by_nodes()
        && !tenant_files::versions(&stored.tenant).is_empty();
    if !is_due {
        return None;
    }
    let own = pack_own(tenant, read_tenant_files(tenant).await.ok()??).await;
    let library = if is_unedited(&own.library, &stored.tenant) {
        own.library
    } else if files_in_format_1(&own.library).skills == stored.tenant.skills {
        Library { skills: own.library.skills, files: own.library.files, ..stored.tenant.clone() }
    } else {
        return None;
    };
    let files = SharedFiles { library, skills: own.skills };
    if purpose == ReadPurpose::Commit {
        copy_skills(tenant, &files).await.ok()?;
    }
    let versions = files.versions_with_unpacked_skills();
    let read = FilesRead::InCatalog { versions, is_rolled_back: false };
    Some(TenantFilesEdit { library: files.library, read, diagnostics: Vec::new() })
}

/// Whether the files that were `read` are the `stored` ones, as far as their format recorded them.
pub fn is_unedited(read: &Library, stored: &Library) -> bool {
    read == stored
        || files_in_format_1(read) == *stored
        || Library { files: None, ..files_in_format_1(read) } == *stored
}

async fn pack_own(tenant: &TenantDeps, library: Library) -> SharedFiles {
    let mut own = SharedFiles { library, skills: BTreeMap::new() };
    let Some(home) = home(tenant).filter(|_| !own.library.skills.is_empty()) else { return own };
    let problem = match tenant.file_io(home.pack_skills(tenant.id(), &own.library)).await {
        Ok(PackedSkills { bundle, outside_link: None }) => {
            own.library.files = Some(bundle.hash());
            own.skills = bundle.split();
            return own;
        }
        Ok(PackedSkills { outside_link: Some(link), .. }) => {
            format!("{} leads out of its skill's folder", link.display())
        }
        Err(error) => error.to_string(),
    };
    // They still work, from the tenant's folder.
    let message = format!("no rollback can bring these skills back: {problem}");
    own.library.diagnostics.push(Diagnostic::warning("skills-not-kept", "skills", message));
    own
}

/// Takes the files that are edited from `own`, and the rest from `stored`.
async fn merge(
    tenant: &TenantDeps,
    own: SharedFiles,
    stored: &Library,
    is_edited: impl Fn(&str) -> bool,
) -> Result<SharedFiles> {
    let mut theirs = SharedFiles { library: stored.clone(), skills: BTreeMap::new() };
    if let Some((home, copy)) = home(tenant).zip(stored.files.map(Library::skills_copy))
        && tenant.file_io(home.has_copy(tenant.id(), &copy)).await?
    {
        theirs.skills = tenant.file_io(home.pack_copy(tenant.id(), &copy)).await?.split();
    }
    let has_edited_skill =
        own.skills.keys().chain(theirs.skills.keys()).any(|path| is_edited(path));
    let own_files = own.library.files;
    let own_skills = own.library.skills.clone();
    let mut merged = own.merge_by(theirs, is_edited);
    merged.library.files = match &merged.library.skills {
        skills if skills.is_empty() => None,
        _ if !has_edited_skill => stored.files,
        skills if own_files.is_none() && skills.iter().any(|it| own_skills.contains(it)) => None,
        _ => Some(Bundle::join(merged.skills.values()).hash()),
    };
    Ok(merged)
}

async fn copy_skills(tenant: &TenantDeps, files: &SharedFiles) -> Result<()> {
    if let Some((home, copy)) = home(tenant).zip(files.library.files.map(Library::skills_copy))
        && !files.skills.is_empty()
        && !tenant.file_io(home.has_copy(tenant.id(), &copy)).await?
    {
        tenant
            .file_io(home.unpack(tenant.id(), &copy, Bundle::join(files.skills.values())))
            .await?;
    }
    Ok(())
}

/// Names each file of which another version than the home's is in force.
fn kept_files(own: &Library, in_force: &Library) -> Vec<Diagnostic> {
    let message = "stays as it was rolled back, since it has not been edited; a reload with \
        `--replace-files` takes the home's";
    let (own, in_force) = (tenant_files::versions(own), tenant_files::versions(in_force));
    let differing = tenant_files::differing(&own, &in_force);
    differing
        .map(|path| Diagnostic::new(Severity::Info, "file-kept", path, message.to_owned()))
        .collect()
}

fn home(tenant: &TenantDeps) -> Option<&dyn BundleFiles> {
    tenant.runtime.files.bundles()
}
