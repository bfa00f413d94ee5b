//! Moves a session to another folder: when it is asked to, when it is confined, and when its bounds or its
//! home have moved.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use onbook_protocol::{
    AgentId, Error, ErrorCode, PluginUpdates, Profile, Result, SessionHeader, Setting,
};

use crate::{
    mailbox::{FolderChange, SessionLink, Write},
    ports::Caller,
    prompt::RefreshKind,
    state::SessionState,
    tenant::{TenantDeps, folders},
};

pub async fn change(link: Rc<SessionLink>, change: FolderChange) -> Result<()> {
    match change {
        FolderChange::Confine => {
            let settings = link.read(|view| Ok(confining_settings(view.state))).await?;
            if settings.is_empty() {
                return Ok(());
            }
            link.write(Write::ConfigureAll(settings)).await?;
            let moves = moves_into_bounds(&link.tenant, &main_caller(&link).await?).await;
            store_and_rebind(&link, moves).await
        }
        FolderChange::MoveTo(cwd) => move_to(&link, &main_caller(&link).await?, cwd).await,
        FolderChange::MoveIfGone(cwd) => {
            follow_bounds(&link).await?;
            let caller = main_caller(&link).await?;
            if !caller.has_folder() || caller.cwd() == cwd {
                return Ok(());
            }
            match folders::check_folder(&link.tenant, caller.cwd(), caller.header.confined_user())
                .await
            {
                Err(error)
                    if matches!(error.code(), ErrorCode::InvalidInput | ErrorCode::Forbidden) =>
                {
                    move_to(&link, &caller, cwd).await
                }
                _ => Ok(()),
            }
        }
    }
}

/// Moves the session if its working directory is out of its bounds, and there is a right place for it.
/// This runs before each turn, and uses no file unless the path itself looks wrong.
pub async fn follow_bounds(link: &SessionLink) -> Result<()> {
    if link.tenant.snapshot().config.workspace.folder.is_none() {
        return Ok(());
    }
    let misplaced = link.read(|view| {
        let header = &view.state.info.header;
        let boundary = view.snapshot.config.workspace.session_boundary(header);
        let is_outside =
            header.cwd.as_ref().zip(boundary).is_some_and(|(cwd, top)| !cwd.starts_with(top));
        Ok(is_outside.then(|| view.caller(AgentId::MAIN)))
    });
    let Some(caller) = misplaced.await? else { return Ok(()) };
    Box::pin(async {
        let moves = moves_into_bounds(&link.tenant, &caller).await;
        if moves.is_empty() { Ok(()) } else { store_and_rebind(link, moves).await }
    })
    .await
}

/// What must change for a session to be confined. Its user may have chosen to freeze it, or have written
/// its profile, so neither stays.
pub fn confining_settings(state: &SessionState) -> Vec<Setting> {
    if state.info.has(&Setting::Confined) {
        return Vec::new();
    }
    let mut settings = vec![Setting::Confined];
    if state.info.plugin_updates == PluginUpdates::Frozen {
        settings.push(Setting::PluginUpdates(PluginUpdates::Live));
    }
    if state.main.binding.project_profile.is_some() {
        settings.push(Setting::Profile(Profile::DEFAULT.into()));
    }
    settings
}

async fn move_to(link: &SessionLink, caller: &Caller, cwd: PathBuf) -> Result<()> {
    if !caller.has_folder() {
        return Err(Error::invalid(
            "the session was made without a folder, so it cannot be given one",
        ));
    }
    folders::check_folder(&link.tenant, &cwd, caller.header.confined_user()).await?;
    store_and_rebind(link, vec![Setting::Cwd(Some(cwd))]).await
}

/// Where a session should work. A folder follows a home that has moved. Failing that, a confined session
/// goes to its user's folder, or has none if the user has none. Any other stays, and its calls are refused.
pub async fn cwd_within_bounds(tenant: &TenantDeps, header: &SessionHeader) -> Option<PathBuf> {
    let old = header.cwd.as_ref()?;
    let user = header.confined_user();
    match (place_within_bounds(tenant, old, user).await, user) {
        (Some(cwd), _) => Some(cwd),
        (None, Some(user)) => tenant.snapshot().config.workspace.user_boundary(user),
        (None, None) => Some(old.clone()),
    }
}

async fn moves_into_bounds(tenant: &TenantDeps, caller: &Caller) -> Vec<Setting> {
    let Some(old) = &caller.header.cwd else { return Vec::new() };
    let user = caller.header.confined_user();
    let cwd = cwd_within_bounds(tenant, &caller.header).await;
    if user.is_none() && cwd.as_ref() == Some(old) {
        return Vec::new();
    }
    let mut further = Vec::new();
    for folder in caller.folders().iter().filter(|_| cwd.is_some()) {
        further.extend(place_within_bounds(tenant, folder, user).await);
    }
    if cwd.as_ref() == Some(old) && further == caller.folders() {
        return Vec::new();
    }
    vec![Setting::Cwd(cwd), Setting::Folders(further.into())]
}

/// `path` itself unless it is out of bounds, or else its place in the home as that is now.
async fn place_within_bounds(
    tenant: &TenantDeps,
    path: &Path,
    user: Option<&str>,
) -> Option<PathBuf> {
    let moved = tenant.snapshot().config.workspace.after_home_moved(path);
    for candidate in [Some(path.to_owned()), moved].into_iter().flatten() {
        let checked = folders::check_folder(tenant, &candidate, user).await;
        if !checked.is_err_and(|error| error.code() == ErrorCode::Forbidden) {
            return Some(candidate);
        }
    }
    None
}

async fn store_and_rebind(link: &SessionLink, settings: Vec<Setting>) -> Result<()> {
    link.write(Write::ConfigureAll(settings)).await?;
    // The move is stored. If this round fails, the next request catches up.
    let _ = link.converge(RefreshKind::Reload).await;
    Ok(())
}

async fn main_caller(link: &SessionLink) -> Result<Caller> {
    link.read(|view| Ok(view.caller(AgentId::MAIN))).await
}
