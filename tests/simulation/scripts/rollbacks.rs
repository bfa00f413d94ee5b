//! Lists of changes and rollbacks.

use std::{num::NonZeroUsize, time::Duration};

use onbook::{AgentId, ErrorCode, PluginUpdates, Result, SessionId};
use tokio::time::sleep;

use super::{main_agent, plan_faults, prompt, script, script_with, unload};
use crate::{
    faults::{PlannedFault, PortCall},
    operations::{Client, SessionClient},
    reference::{CatalogModel, ListChange, Revision},
    world::{RunOptions, TENANTS, reference, versions, world},
};

const MAIN: AgentId = AgentId::MAIN;
const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_rollback_rewrites_a_prompt_whose_generation_the_store_has_lost() {
    for choice in [PluginUpdates::Append, PluginUpdates::Frozen] {
        script(async move |here, there| {
            here.install(0).await?;
            let earlier = newest_revision();
            here.install(1).await?;
            here.install(2).await?;
            let id = create(here, choice).await?;

            there.rewind_store(earlier).await;
            roll_back(there, true).await?;
            prompt(here, &id, MAIN).await?;
            assert!(!main_agent(&id).prompt_belief.catalog.contains_key("p0"));
            Ok(())
        });
    }
}

#[test]
fn a_rollback_takes_reminders_out_under_a_generation_that_an_earlier_one_had() {
    script(async |here, _| {
        let id = create(here, PluginUpdates::Append).await?;
        here.install(0).await?;
        let earlier = newest_revision();
        roll_back(here, false).await?;
        here.install(1).await?;
        prompt(here, &id, MAIN).await?;

        here.rewind_store(earlier).await;
        roll_back(here, false).await?;
        prompt(here, &id, MAIN).await
    });
}

#[test]
fn a_forced_rollback_does_not_reach_a_session_that_is_frozen_after_it() {
    script(async |here, _| {
        // The session never has the plugin, so the rollback leaves its system prompt the same.
        let id = create(here, PluginUpdates::Live).await?;
        unload(here, &id).await?;
        here.install(0).await?;
        roll_back(here, true).await?;
        prompt(here, &id, MAIN).await?;

        plan_faults(PortCall::Append, [PlannedFault::SlowReply(SECOND * 2)]);
        let later_change = async {
            sleep(SECOND / 2).await;
            here.install(1).await
        };
        tokio::try_join!(biased; choose(here, &id, PluginUpdates::Frozen), later_change)?;
        prompt(here, &id, MAIN).await?;
        assert!(!main_agent(&id).prompt_belief.catalog.contains_key("p1"));
        Ok(())
    });
}

#[test]
fn a_session_that_is_unfrozen_loses_the_start_skill_that_was_rolled_back() {
    script_with(with_skills(), async |here, _| {
        here.install(2).await?;
        let id = create(here, PluginUpdates::Frozen).await?;
        prompt(here, &id, MAIN).await?;
        roll_back(here, false).await?;
        prompt(here, &id, MAIN).await?;

        choose(here, &id, PluginUpdates::Live).await?;
        prompt(here, &id, MAIN).await
    });
}

#[test]
fn a_forced_rollback_of_a_server_counts_a_frozen_session_as_converged() {
    script_with(
        RunOptions { plugins_have_servers: true, ..RunOptions::default() },
        async |here, _| {
            here.install(1).await?;
            let id = create(here, PluginUpdates::Frozen).await?;
            prompt(here, &id, MAIN).await?;
            sleep(SECOND * 5).await;
            roll_back(here, true).await?;
            prompt(here, &id, MAIN).await
        },
    );
}

#[test]
fn a_rollback_whose_generation_is_dropped_while_it_is_read_says_so() {
    let keep_generations = NonZeroUsize::new(2).unwrap();
    script_with(RunOptions { keep_generations, ..RunOptions::default() }, async |here, there| {
        there.install(0).await?;
        plan_faults(PortCall::ReadTexts, [PlannedFault::Delay(SECOND * 2)]);
        let later_change = async {
            sleep(SECOND / 2).await;
            there.install(2).await
        };
        let (rollback, installed) = tokio::join!(biased; roll_back(here, false), later_change);
        assert_eq!(rollback.map_err(|error| error.code()), Err(ErrorCode::GenerationNotFound));
        installed
    });
}

#[test]
fn a_rollback_withdraws_a_loaded_skill_and_takes_out_one_that_a_compaction_carried() {
    for compacts in [false, true] {
        script_with(with_skills(), async move |here, _| {
            here.install(0).await?;
            let id = create(here, PluginUpdates::Live).await?;
            world(|world| world.planned_calls.push_back("skill"));
            prompt(here, &id, MAIN).await?;
            let has = |text: &str| main_agent(&id).texts().any(|message| message.contains(text));
            while compacts && !has("You have loaded skill") {
                prompt(here, &id, MAIN).await?;
                let compact = async |session: &SessionClient| session.agent(MAIN).compact().await;
                here.call_session("compact", &id, compact).await?;
            }

            roll_back(here, false).await?;
            prompt(here, &id, MAIN).await?;
            assert!(has("Withdrawn: the text above from skill p0"));
            assert!(!has("You have loaded skill"));
            Ok(())
        });
    }
}

#[test]
fn a_restart_or_a_reload_takes_only_what_was_edited_after_a_rollback() {
    script(async |here, there| {
        here.install(0).await?;
        let first = newest_catalog().contents;
        versions(TENANTS[0], |versions| {
            versions.plugins[0] = 1;
            versions.tenant_files = 2;
        });
        here.change(&[ListChange::Reload]).await?;
        roll_back(here, false).await?;
        here.process.restart();
        sleep(SECOND * 5).await;
        there.change(&[ListChange::Reload]).await?;
        assert_eq!(newest_catalog().contents, first);

        // This edits the tenant's skill, and not `SYSTEM.md`.
        versions(TENANTS[0], |versions| {
            versions.plugins[0] = 2;
            versions.tenant_files = 3;
        });
        there.change(&[ListChange::Reload]).await?;
        let contents = newest_catalog().contents;
        assert_eq!(contents.version(0), Some(2));
        assert_eq!(contents.files, [Some(0), Some(2), None, None]);
        Ok(())
    });
}

#[test]
fn a_summary_request_does_not_quote_a_rolled_back_reminder_that_is_too_large_for_it() {
    script(async |here, _| {
        let id = create(here, PluginUpdates::Append).await?;
        here.install(1).await?;
        prompt(here, &id, MAIN).await?;
        roll_back(here, false).await?;

        // Each overflow makes the pieces of the history smaller.
        world(|world| world.planned_overflows = 2);
        let compact = async |session: &SessionClient| session.agent(MAIN).compact().await;
        here.call_session("compact", &id, compact).await
    });
}

#[test]
fn a_catalog_that_is_loaded_late_does_not_wait_for_old_copies_to_be_deleted() {
    let keep_generations = NonZeroUsize::new(2).unwrap();
    script_with(RunOptions { keep_generations, ..RunOptions::default() }, async |here, there| {
        here.install(0).await?;
        here.change(&[ListChange::Remove(0)]).await?;
        let id = create(here, PluginUpdates::Live).await?;
        world(|world| world.faults.catalog_outages += 1);
        here.process.restart();
        sleep(SECOND * 2).await;
        let clients = Client::all(TENANTS[0]);
        let restarted = clients.iter().find(|it| it.process.id != there.process.id).unwrap();
        restarted.open(&id).await?;

        // The commit of these files drops the last generation that has the plugin.
        versions(TENANTS[0], |versions| versions.tenant_files = 2);
        plan_faults(PortCall::DiscardCopy, [PlannedFault::Delay(SECOND * 2)]);
        world(|world| world.faults.catalog_outages -= 1);
        prompt(restarted, &id, MAIN).await
    });
}

fn with_skills() -> RunOptions {
    RunOptions { uses_skills: true, ..RunOptions::default() }
}

async fn create(client: &Client, choice: PluginUpdates) -> Result<SessionId> {
    client.create(client.session_options().plugin_updates(choice)).await
}

async fn choose(client: &Client, id: &SessionId, choice: PluginUpdates) -> Result<()> {
    let set = async |session: &SessionClient| session.checked_set_plugin_updates(choice).await;
    client.call_session("set_plugin_updates", id, set).await
}

async fn roll_back(client: &Client, force: bool) -> Result<()> {
    client.change(&[ListChange::Rollback { generation: None, force }]).await
}

fn newest_revision() -> Revision {
    reference(|reference| reference.tenant(TENANTS[0]).newest())
}

fn newest_catalog() -> CatalogModel {
    let revision = newest_revision();
    reference(|reference| reference.tenant(TENANTS[0]).catalogs[revision].clone())
}
