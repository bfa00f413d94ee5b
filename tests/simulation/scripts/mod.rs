//! Regressions and rare cases, each written out as a list of operations. All the checks apply.

mod rollbacks;
mod turns;

use std::time::Duration;

use onbook::{
    AgentId, ErrorCode, OnStale, PluginUpdates, Profile, ProfileUpdates, Result, SessionId,
};
use tokio::time::sleep;

use crate::{
    definitions::{SPECIALIST, Source},
    faults::{PlannedFault, PortCall},
    operations::{Client, SessionClient},
    reference::{AgentModel, ListChange},
    run::run,
    world::{
        CONVERGENCE_TIMEOUT, IO_TIMEOUT, RunOptions, TENANTS, TICK, reference, versions, world,
    },
};

/// In a script, a seed decides only the ports' short delays and the lengths of messages.
const SEEDS: u64 = 4;

#[test]
fn a_profile_that_another_process_brings_back_is_found() {
    let options = RunOptions { on_stale: OnStale::Proceed, ..RunOptions::default() };
    script_with(options, async |here, there| {
        here.install(0).await?;
        let id = here.create(here.session_options().profile(SPECIALIST)).await?;
        unload(here, &id).await?;
        here.set_enabled(0, false).await?;
        prompt(here, &id, AgentId::MAIN).await?;

        there.set_enabled(0, true).await?;
        reference(|reference| reference.agent(&id, AgentId::MAIN).observed.forget_warnings());
        prompt(here, &id, AgentId::MAIN).await
    });
}

#[test]
fn a_withdrawal_is_taken_back_once_the_plugin_is_in_the_system_prompt() {
    script(async |here, _| {
        let id = here.create(here.session_options().plugin_updates(PluginUpdates::Append)).await?;
        here.install(0).await?;
        prompt(here, &id, AgentId::MAIN).await?;
        here.set_enabled(0, false).await?;
        prompt(here, &id, AgentId::MAIN).await?;

        here.set_enabled(0, true).await?;
        here.call_session("switch to live", &id, async |session| {
            session.checked_set_plugin_updates(PluginUpdates::Live).await
        })
        .await?;
        prompt(here, &id, AgentId::MAIN).await
    });
}

#[test]
fn a_freeze_right_after_a_switch_to_live_takes_the_newest_catalog() {
    script(async |here, _| {
        let id = here.create(here.session_options().plugin_updates(PluginUpdates::Frozen)).await?;
        here.install(0).await?;
        here.call_session("switch to live and freeze", &id, async |session| {
            let live = session.checked_set_plugin_updates(PluginUpdates::Live);
            let frozen = session.checked_set_plugin_updates(PluginUpdates::Frozen);
            tokio::try_join!(biased; live, frozen).map(drop)
        })
        .await
    });
}

#[test]
fn a_round_that_waits_for_an_ended_agent_does_not_outlive_its_session() {
    script(async |here, there| {
        let (id, agent) = hang_the_refresh_of_a_second_agent(here, there).await?;
        end_agent(here, &id, agent).await?;
        unload(here, &id).await?;
        assert_eq!(running_rounds(&id), 0);

        here.open(&id).await?;
        here.install(1).await?;
        prompt(here, &id, AgentId::MAIN).await
    });
}

#[test]
fn a_round_goes_on_when_the_agent_that_it_waits_for_ends() {
    script(async |here, there| {
        let (id, agent) = hang_the_refresh_of_a_second_agent(here, there).await?;
        end_agent(here, &id, agent).await?;
        assert_eq!(running_rounds(&id), 0);
        sleep(IO_TIMEOUT).await;
        prompt(here, &id, AgentId::MAIN).await
    });
}

#[test]
fn a_round_refreshes_every_agent() {
    script(async |here, there| {
        let id = here.create(here.session_options()).await?;
        let agent = start_agent(here, &id).await?;
        there.install(0).await?;
        prompt(here, &id, agent).await
    });
}

#[test]
fn the_changes_during_a_replay_lead_to_one_round_afterwards() {
    for slow_call in [PortCall::ClaimSession, PortCall::ReadLog] {
        script(async move |here, _| {
            let id = here.create(here.session_options()).await?;
            unload(here, &id).await?;
            plan_faults(slow_call, [PlannedFault::Delay(CONVERGENCE_TIMEOUT * 2)]);
            let changes = async {
                sleep(Duration::from_millis(100)).await;
                here.install(0).await?;
                here.install(1).await?;
                assert_eq!(total_rounds(&id), 0);
                Ok(())
            };
            tokio::try_join!(biased; here.open(&id), changes)?;

            sleep(IO_TIMEOUT).await;
            assert_eq!(total_rounds(&id), 1);
            let seen = main_agent(&id).prompt_belief.catalog;
            assert!(seen.contains_key("p0") && seen.contains_key("p1"), "{seen:?}");
            Ok(())
        });
    }
}

#[test]
fn a_change_starts_no_round_in_another_tenant() {
    script(async |here, _| {
        let others = Client::all(TENANTS[1]);
        let other = others.iter().find(|it| it.process.id == here.process.id).unwrap();
        let id = other.create(other.session_options()).await?;
        here.install(0).await?;
        prompt(other, &id, AgentId::MAIN).await?;
        assert_eq!(total_rounds(&id), 0);
        Ok(())
    });
}

#[test]
fn a_session_whose_profile_has_gone_is_refused_until_it_gets_another() {
    script(async |here, there| {
        here.install(0).await?;
        let id = here.create(here.session_options().profile(SPECIALIST)).await?;
        there.set_enabled(0, false).await?;
        let refused = prompt(here, &id, AgentId::MAIN).await;
        assert_eq!(refused.unwrap_err().code(), ErrorCode::StaleBinding);

        let set_profile =
            async |session: &SessionClient| session.checked_set_profile(Profile::DEFAULT).await;
        here.call_session("set_profile", &id, set_profile).await?;
        prompt(here, &id, AgentId::MAIN).await
    });
}

#[test]
fn a_request_follows_a_store_that_has_another_catalog_under_the_same_generation() {
    script(async |here, there| {
        let id = here.create(here.session_options()).await?;
        let earlier = reference(|reference| reference.tenant(TENANTS[0]).newest());
        here.install(0).await?;
        prompt(here, &id, AgentId::MAIN).await?;

        there.rewind_store(earlier).await;
        there.install(1).await?;
        prompt(here, &id, AgentId::MAIN).await?;
        let seen = main_agent(&id).prompt_belief.catalog;
        assert!(seen.contains_key("p1") && !seen.contains_key("p0"), "{seen:?}");
        Ok(())
    });
}

#[test]
fn frozen_and_pinned_agents_keep_their_templates_and_lose_tools() {
    let cases = [
        (PluginUpdates::Frozen, ProfileUpdates::Follow),
        (PluginUpdates::Live, ProfileUpdates::Pinned),
    ];
    for (choice, profile_updates) in cases {
        script_with(
            RunOptions { profile_updates, ..RunOptions::default() },
            async move |here, there| {
                let id = here.create(here.session_options().plugin_updates(choice)).await?;
                // This version of the tenant's `default` withholds `write`.
                versions(TENANTS[0], |versions| versions.tenant_default = 9);
                there.change(&[ListChange::Reload]).await?;
                prompt(here, &id, AgentId::MAIN).await?;

                let agent = main_agent(&id);
                assert_eq!(agent.prompt_belief.templates.version_of(Source::TenantDefault), None);
                assert_eq!(agent.host_tools(), ["read", "execute", "unknown"]);
                Ok(())
            },
        );
    }
}

#[test]
fn a_restored_agent_keeps_the_profile_of_a_project_that_cannot_be_read() {
    script(async |here, _| {
        here.install(0).await?;
        let id = create_with_the_projects_profile(here).await?;
        unload(here, &id).await?;
        plan_faults(PortCall::ReadProject, [PlannedFault::Fail]);
        prompt(here, &id, AgentId::MAIN).await?;

        let seen = main_agent(&id).prompt_belief;
        assert_eq!(seen.agents_md, None);
        assert_eq!(seen.templates.version_of(Source::ProjectSpecialist), Some(3));
        Ok(())
    });
}

#[test]
fn a_request_is_refused_after_a_reload_has_found_that_the_projects_profile_has_gone() {
    script(async |here, _| {
        let id = create_with_the_projects_profile(here).await?;
        versions(TENANTS[0], |versions| versions.project = 5);
        let reload = async |session: &SessionClient| session.checked_reload().await;
        let failed = here.call_session("reload", &id, reload).await;
        assert_eq!(failed.unwrap_err().code(), ErrorCode::ProfileNotFound);

        let refused = prompt(here, &id, AgentId::MAIN).await;
        assert_eq!(refused.map_err(|error| error.code()), Err(ErrorCode::StaleBinding));
        Ok(())
    });
}

/// Runs `operations` on the first tenant's clients in two processes, with no random faults.
fn script(operations: impl AsyncFnOnce(&Client, &Client) -> Result<()> + Copy + Send + 'static) {
    script_with(RunOptions::default(), operations);
}

fn script_with(
    options: RunOptions,
    operations: impl AsyncFnOnce(&Client, &Client) -> Result<()> + Copy + Send + 'static,
) {
    for seed in 0..SEEDS {
        let trace = run(seed, true, async move || {
            options.apply();
            sleep(Duration::from_secs(2)).await;
            let clients = Client::all(TENANTS[0]);
            operations(&clients[0], &clients[1]).await.expect("every operation succeeds");
            let unused = world(|world| world.faults.planned.clone());
            assert!(unused.is_empty(), "no call took the planned faults {unused:?}");
        });
        if let Some(violation) = &trace.violation {
            trace.print();
            panic!("with seed {seed}: {violation}");
        }
    }
}

/// Only the second agent was bound to a catalog that `here` has yet to read. So only its refresh asks
/// the store for that catalog, and hangs.
async fn hang_the_refresh_of_a_second_agent(
    here: &Client,
    there: &Client,
) -> Result<(SessionId, AgentId)> {
    let id = there.create(there.session_options().plugin_updates(PluginUpdates::Frozen)).await?;
    there.install(0).await?;
    let agent = start_agent(there, &id).await?;
    unload(there, &id).await?;
    here.open(&id).await?;
    plan_faults(PortCall::ReadCatalog, [PlannedFault::Hang]);
    here.call_session("switch to live", &id, async |session| {
        session.checked_set_plugin_updates(PluginUpdates::Live).await
    })
    .await?;
    assert_eq!(running_rounds(&id), 1);
    Ok((id, agent))
}

/// Version 3 of the project defines the profile, and version 5 does not.
async fn create_with_the_projects_profile(client: &Client) -> Result<SessionId> {
    versions(TENANTS[0], |versions| versions.project = 3);
    client.create(client.session_options().profile(SPECIALIST)).await
}

fn plan_faults<const N: usize>(call: PortCall, faults: [PlannedFault; N]) {
    world(|world| world.faults.planned.extend(faults.map(|fault| (call, fault))));
}

async fn prompt(client: &Client, id: &SessionId, agent: AgentId) -> Result<()> {
    client.call_session("prompt", id, async |session| session.run_turn(agent).await.map(drop)).await
}

async fn start_agent(client: &Client, id: &SessionId) -> Result<AgentId> {
    let start = async |session: &SessionClient| session.start_agent("default").await.map(drop);
    client.call_session("start_agent", id, start).await?;
    Ok(reference(|reference| reference.session(id).top_level_agents())[1])
}

async fn end_agent(client: &Client, id: &SessionId, agent: AgentId) -> Result<()> {
    client.call_session("end_agent", id, async |session| session.agent(agent).end().await).await
}

async fn unload(client: &Client, id: &SessionId) -> Result<()> {
    client.tenant.sessions().get(id)?.unload().await;
    sleep(TICK).await;
    Ok(())
}

fn main_agent(id: &SessionId) -> AgentModel {
    reference(|reference| reference.agent(id, AgentId::MAIN).clone())
}

fn running_rounds(id: &SessionId) -> usize {
    reference(|reference| reference.session(id).observed.running_rounds)
}

fn total_rounds(id: &SessionId) -> usize {
    reference(|reference| reference.session(id).observed.total_rounds)
}
