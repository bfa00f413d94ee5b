//! The changes of a session's settings that take several steps.

use std::rc::Rc;

use onbook_protocol::{AgentId, Event, Result, Setting};

use crate::{
    mailbox::{Command, SessionLink, Write, WriteResult, refresh_failed},
    plugins::mcp::wanted_servers,
    prompt::RefreshKind,
    tenant::folders,
};

/// Finishes a change of how the session follows plugins, once its write has been decided.
pub async fn finish_policy_change(
    link: Rc<SessionLink>,
    written: impl Future<Output = Result<WriteResult>>,
) -> Result<()> {
    if let WriteResult::Rejected(_) = written.await? {
        // A session is frozen with the catalog of this moment, in the system prompt itself.
        link.plugins.sync().await?;
        link.converge(RefreshKind::Rebind).await?;
        link.write(Write::Freeze).await?;
    }
    // The choice is stored. If this round fails, the next request catches up.
    let _ = link.converge(RefreshKind::Follow).await;
    Ok(())
}

/// Checks a setting, at the head of the session's queue, and then stores it.
pub async fn check_and_store(link: Rc<SessionLink>, setting: Setting) -> Result<()> {
    let is_profile = matches!(setting, Setting::Profile(_));
    let write = check(&link, &setting).await.map(|()| Write::Configure(setting));
    link.ask(|reply| Command::Prepared(write, reply)).await?;
    if is_profile {
        // The choice is stored. If this round fails, the next request catches up.
        let _ = link.converge(RefreshKind::Follow).await;
    }
    Ok(())
}

async fn check(link: &SessionLink, setting: &Setting) -> Result<()> {
    match setting {
        Setting::Folders(further) => {
            let header = link.read(|view| Ok(view.state.info.header.clone())).await?;
            folders::check_further_folders(&link.tenant, &header, further).await
        }
        Setting::Profile(name) => {
            link.plugins.sync().await?;
            // The profile's file may be new.
            link.read_project(true).await?;
            let project = link.project().await?;
            link.tenant.snapshot().catalog.profiles.find(name, &project).map(drop)
        }
        _ => Ok(()),
    }
}

/// Reads the project again, and has each agent render its binding from that.
pub async fn reload(link: Rc<SessionLink>) -> Result<()> {
    let read = async {
        link.plugins.sync().await?;
        link.read_project(true).await
    };
    if let Err(cause) = read.await {
        link.send(Command::Emit(AgentId::MAIN, Event::Warning(refresh_failed(&cause))));
        return Err(cause);
    }
    link.converge(RefreshKind::Reload).await?;
    let client = link.tenant.sessions.client_servers(link.id());
    let has_servers = wanted_servers(&client, &link.tenant.snapshot()).next().is_some();
    link.write(Write::UnfreezeMcpTools { has_servers }).await.map(drop)
}
