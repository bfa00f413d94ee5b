//! Random operations on a tenant, its files and its processes.

use onbook::Result;
use tokio::time::sleep;

use super::{
    Client,
    choices::{any_mode, any_plugin_updates, any_profile, any_session, may_add_session},
};
use crate::{
    checks::turns,
    definitions::Source,
    fakes::{PLUGIN_WITH_SERVER, plugin_id},
    random::{below, millis_below, one_in},
    reference::CatalogModel,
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
    let id = plugin_id(below(PLUGINS));
    client.mutate(client.tenant.plugins().remove(&id), |it| !it.plugins.contains_key(&id)).await
}

pub async fn switch_server(client: &Client) -> Result<()> {
    if !options().plugins_have_servers {
        return Ok(());
    }
    let id = plugin_id(PLUGIN_WITH_SERVER);
    let on = one_in(2);
    let has_effect = |catalog: &CatalogModel| {
        catalog.plugins.get(&id).is_some_and(|it| it.runs_server == (on && it.is_enabled))
    };
    client.mutate(client.tenant.plugins().set_mcp(&id, &id, on), has_effect).await
}

pub async fn reload_plugins(client: &Client) -> Result<()> {
    let version = versions(client.tenant_name(), |versions| versions.tenant_files) / 2;
    let has_effect = |catalog: &CatalogModel| {
        catalog.definition(Source::SystemMd).is_some_and(|it| it.version >= version)
    };
    client.mutate(client.tenant.plugins().reload(), has_effect).await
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

/// The store loses its last few catalogs. Half the time, a process commits another right away.
pub async fn roll_back(client: &Client) -> Result<()> {
    let newest = reference(|reference| reference.tenant(client.tenant_name()).newest());
    let revision = newest.saturating_sub(1 + below(3) * below(2));
    if revision > 0 {
        client.roll_back(revision).await;
    }
    if one_in(2) { install(client).await } else { Ok(()) }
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
