//! Checks the folders that a session works in, and reads its project from them.
//!
//! Where a function takes a `confined_user`, the bounds are that user's, and otherwise the tenant's.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use onbook_protocol::{Error, ErrorCode, Result, SessionHeader};

use super::deps::TenantDeps;
use crate::{
    ports::Caller,
    prompt::{Project, ProjectSource},
};

const MAX_FOLDERS: usize = 32;

/// The folder that a user is confined to. This creates it if it is missing.
pub async fn prepare_user_folder(tenant: &TenantDeps, user: &str) -> Result<PathBuf> {
    let workspace = &tenant.snapshot().config.workspace;
    let Some((top, folder)) = workspace.folder.as_ref().zip(workspace.user_boundary(user)) else {
        let message = "this tenant has no workspace, so its users can have no folder; make a session \
            without one, or have the host give the tenant a workspace or the runtime a home";
        return Err(Error::new(ErrorCode::Forbidden, message));
    };
    tenant.file_io(tenant.runtime.files.make_folder(top, &folder)).await?;
    Ok(folder)
}

/// Checks that a session may work in `path`.
pub async fn check_folder(
    tenant: &TenantDeps,
    path: &Path,
    confined_user: Option<&str>,
) -> Result<()> {
    let boundary = prepare_boundary(tenant, confined_user).await?;
    tenant.file_io(tenant.runtime.files.check_cwd(path, boundary.as_deref())).await
}

/// Checks that a session may have these folders beside its working directory.
pub async fn check_further_folders(
    tenant: &TenantDeps,
    header: &SessionHeader,
    folders: &[PathBuf],
) -> Result<()> {
    if folders.len() > MAX_FOLDERS {
        let message = format!("a session may have {MAX_FOLDERS} extra folders; give fewer");
        return Err(Error::new(ErrorCode::LimitExceeded, message));
    }
    if header.cwd.is_none() && !folders.is_empty() {
        return Err(Error::invalid("a session with no working directory can have no other folder"));
    }
    for folder in folders {
        check_folder(tenant, folder, header.confined_user()).await?;
    }
    Ok(())
}

/// Checks the working directory of a new session, and its other folders.
pub async fn check_all_folders(
    tenant: &TenantDeps,
    header: &SessionHeader,
    folders: &[PathBuf],
) -> Result<()> {
    if let Some(cwd) = &header.cwd {
        check_folder(tenant, cwd, header.confined_user()).await?;
    }
    check_further_folders(tenant, header, folders).await
}

/// Fails if one of the caller's folders now leads out of its bounds, because a link has replaced it or
/// the host has changed them. Afterwards, the folder that confines the caller exists.
pub async fn check_confinement(tenant: &TenantDeps, caller: &Caller) -> Result<()> {
    let confined_user = caller.header.confined_user();
    if !caller.has_folder() {
        let workspace = &tenant.snapshot().config.workspace;
        return match workspace.folder.as_deref().zip(caller.boundary()) {
            Some((top, folder)) => {
                tenant.file_io(tenant.runtime.files.make_folder(top, folder)).await
            }
            None => Ok(()),
        };
    }
    let Some(boundary) = prepare_boundary(tenant, confined_user).await? else { return Ok(()) };
    for folder in caller.roots() {
        match tenant.file_io(tenant.runtime.files.check_cwd(folder, Some(&boundary))).await {
            // The folder no longer exists, which matters only to the tools that use it.
            Err(error) if error.code() == ErrorCode::InvalidInput => {}
            checked => checked?,
        }
    }
    Ok(())
}

/// Whatever cannot be read is left out, with a diagnostic.
pub async fn read_project(tenant: &TenantDeps, header: &SessionHeader) -> Arc<Project> {
    let workspace = &tenant.snapshot().config.workspace;
    let source = ProjectSource::new(header, workspace.user_rules);
    // An admin's session may work in a user's folder too.
    let is_users = |cwd: &Path| {
        header.confined_user().is_some()
            || workspace.users_folder().is_some_and(|it| cwd.starts_with(it))
    };
    let is_read = |cwd: &&Path| workspace.user_rules.has_project_files || !is_users(cwd);
    let Some(cwd) = header.cwd.as_deref().filter(is_read) else {
        return Arc::new(Project { source, ..Project::default() });
    };
    let read = async {
        let boundary = prepare_boundary(tenant, header.confined_user()).await?;
        tenant.file_io(tenant.runtime.files.read_project(cwd, boundary.as_deref())).await
    };
    Arc::new(match read.await {
        Ok((mut library, agents_md)) => {
            if is_users(cwd) {
                library.profiles.clear();
            }
            Project::new(source, library, &agents_md, &tenant.store.interner)
        }
        Err(cause) => Project::unreadable(source, &cause),
    })
}

async fn prepare_boundary(
    tenant: &TenantDeps,
    confined_user: Option<&str>,
) -> Result<Option<PathBuf>> {
    match confined_user {
        Some(user) => prepare_user_folder(tenant, user).await.map(Some),
        None => Ok(tenant.workspace()),
    }
}
