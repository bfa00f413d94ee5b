//! Random operations on a tenant, its files and its processes.

use onbook::{AgentId, Result};
use onbook_protocol::Generation;
use tokio::time::sleep;

use super::{
    Client, SessionClient, changes,
    choices::{
        any_edits, any_mode, any_plugin_updates, any_profile, any_rollback, any_session,
        may_add_session,
    },
};
use crate::{
    checks::turns,
    random::{below, millis_below, one_in, pick},
    reference::ListChange,
    world::{PLUGINS, options, reference, versions, world},
};

/// Edits a plugin's files up to three times, and then installs or updates it.
pub async fn install(client: &Client) -> Result<()> {
    let index = below(PLUGINS);
    let edits = below(4) as u32;
    versions(client.tenant_name(), |versions| versions.plugins[index] += edits);
    client.install(index).await
}

pub async fn enable(client: &Client) -> Result<()> {
    client.set_enabled(below(PLUGINS), true).await
}

pub async fn disable(client: &Client) -> Result<()> {
    client.set_enabled(below(PLUGINS), false).await
}

pub async fn remove(client: &Client) -> Result<()> {
    client.change(&[ListChange::Remove(below(PLUGINS))]).await
}

pub async fn switch_server(client: &Client) -> Result<()> {
    if !options().plugins_have_servers {
        return Ok(());
    }
    client.change(&[ListChange::SwitchServer(one_in(2))]).await
}

pub async fn reload_plugins(client: &Client) -> Result<()> {
    client.change(&[ListChange::Reload]).await
}

pub async fn edit_files(client: &Client) -> Result<()> {
    let choice = below(8);
    let edits = 1 + below(3) as u32;
    versions(client.tenant_name(), |versions| match choice {
        0 | 1 => versions.project += edits,
        2 => versions.plugins = versions.plugins.map(|version| version + 1),
        3 => versions.tenant_default += edits,
        4 | 5 => versions.tenant_specialist += edits,
        _ => versions.tenant_files += edits,
    });
    Ok(())
}

pub async fn edit_and_reload(client: &Client) -> Result<()> {
    edit_files(client).await?;
    reload_plugins(client).await
}

pub async fn apply_list(client: &Client) -> Result<()> {
    edit_plugins(client);
    client.change(&any_edits()).await
}

/// Others may change the catalog between the look at its generation and the call.
pub async fn apply_if_unchanged(client: &Client) -> Result<()> {
    let generation = newest_generation(client);
    edit_plugins(client);
    sleep(millis_below(pick(&[1, 500]))).await;
    changes::apply(client, &any_list(client), Some(generation)).await
}

/// Now and then the files are edited between the plan and its use.
pub async fn plan_and_apply(client: &Client) -> Result<()> {
    edit_plugins(client);
    let review = async {
        if one_in(4) {
            edit_plugins(client);
        }
        sleep(millis_below(pick(&[1, 500]))).await;
    };
    changes::plan_and_apply(client, &any_list(client), review).await
}

/// Half the time, something that reads the files follows at once.
pub async fn roll_back(client: &Client) -> Result<()> {
    client.change(&[any_rollback(newest_generation(client))]).await?;
    match below(4) {
        0 => reload_plugins(client).await,
        1 if one_in(2) => restart(client).await,
        _ => Ok(()),
    }
}

/// Takes new versions of everything, lets one session use them, and goes back. That session may load a
/// skill, be compacted and leave memory first, and is prompted again afterwards.
pub async fn try_and_roll_back(client: &Client) -> Result<()> {
    let Some(id) = any_session(client.tenant_name()) else { return Ok(()) };
    let prompt = async || {
        let owner = Client::owner(&id).unwrap_or_else(|| client.clone());
        let turn = owner
            .call_session("prompt", &id, async |it| it.run_turn(AgentId::MAIN).await.map(drop));
        let _ = turn.await;
    };
    let generation = Some(newest_generation(client));
    edit_plugins(client);
    edit_and_reload(client).await?;
    if options().uses_skills {
        world(|world| world.planned_calls.push_back("skill"));
    }
    prompt().await;
    if let Some(owner) = Client::owner(&id).filter(|_| options().uses_skills && one_in(2)) {
        prompt().await;
        let compact = async |it: &SessionClient| it.agent(AgentId::MAIN).compact().await;
        let _ = owner.call_session("compact", &id, compact).await;
    }
    if let Some(owner) = Client::owner(&id).filter(|_| one_in(3)) {
        owner.tenant.sessions().get(&id)?.unload().await;
    }
    client.change(&[ListChange::Rollback { generation, force: one_in(2) }]).await?;
    prompt().await;
    Ok(())
}

/// The store loses its last few catalogs. Half the time, a process commits another right away.
pub async fn rewind_store(client: &Client) -> Result<()> {
    let newest = reference(|reference| reference.tenant(client.tenant_name()).newest());
    let revision = newest.saturating_sub(1 + below(3) * below(2));
    if revision > 0 {
        client.rewind_store(revision).await;
    }
    match below(6) {
        0 | 1 => install(client).await,
        2 => roll_back(client).await,
        _ => Ok(()),
    }
}

pub async fn change_host_state(client: &Client) -> Result<()> {
    let state = below(3) as u32;
    versions(client.tenant_name(), |versions| versions.host_state = state);
    Ok(())
}

pub async fn jump_clock(_: &Client) -> Result<()> {
    let hours = below(72) as i64 - 24;
    world(|world| world.clock.jump(hours * 3_600_000));
    reference(turns::clock_jumped);
    Ok(())
}

pub async fn create(client: &Client) -> Result<()> {
    if may_add_session(client.tenant_name()) {
        let options = client.session_options().mode(any_mode()).profile(any_profile());
        client.create(options.plugin_updates(any_plugin_updates())).await?;
    }
    Ok(())
}

/// Loads a session and asks nothing of it.
pub async fn restore(client: &Client) -> Result<()> {
    if let Some(id) = any_session(client.tenant_name()) {
        client.open(&id).await?;
    }
    Ok(())
}

pub async fn restart(client: &Client) -> Result<()> {
    client.process.restart();
    Ok(())
}

/// Restarts one process with new instructions and profiles. The other keeps its own.
pub async fn deploy(client: &Client) -> Result<()> {
    let edits = 1 + below(3) as u32;
    world(|world| world.host_version += edits);
    restart(client).await
}

pub async fn crash(client: &Client) -> Result<()> {
    client.process.crash();
    Ok(())
}

/// Half the time, a process has to start during the outage.
pub async fn catalog_outage(client: &Client) -> Result<()> {
    world(|world| world.faults.catalog_outages += 1);
    if one_in(2) {
        client.process.restart();
    }
    sleep(millis_below(5000)).await;
    world(|world| world.faults.catalog_outages -= 1);
    Ok(())
}

fn edit_plugins(client: &Client) {
    for index in 0..PLUGINS {
        let edits = below(4) as u32;
        versions(client.tenant_name(), |versions| versions.plugins[index] += edits);
    }
}

fn any_list(client: &Client) -> Vec<ListChange> {
    if one_in(4) { vec![any_rollback(newest_generation(client))] } else { any_edits() }
}

fn newest_generation(client: &Client) -> Generation {
    reference(|reference| {
        let tenant = reference.tenant(client.tenant_name());
        tenant.catalogs[tenant.newest()].id.generation
    })
}
