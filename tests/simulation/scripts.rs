//! Regressions and rare cases, each written out as a list of operations. All the checks apply.

use std::time::Duration;

use onbook::{AgentId, PluginUpdates, Result, SessionId};
use tokio::time::sleep;

use crate::{
    fakes::PLUGIN_PROFILE,
    faults::{PlannedFault, PortCall},
    operations::{Client, SessionClient},
    run::run,
    world::{CONVERGENCE_TIMEOUT, IO_TIMEOUT, TENANTS, TICK, reference, world},
};

/// In a script, a seed decides only the ports' short delays and the lengths of messages.
const SEEDS: u64 = 4;

#[test]
fn a_profile_that_another_process_brings_back_is_found() {
    script(async |here, there| {
        here.install(0).await?;
        let id = here.create(here.session_options().profile(PLUGIN_PROFILE)).await?;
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
    script(async |here, _| {
        let (id, agent) = hang_the_refresh_of_a_second_agent(here).await?;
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
    script(async |here, _| {
        let (id, agent) = hang_the_refresh_of_a_second_agent(here).await?;
        end_agent(here, &id, agent).await?;
        assert_eq!(running_rounds(&id), 0);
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
            let seen = reference(|it| it.agent(&id, AgentId::MAIN).prompt_belief().catalog);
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

/// Runs `operations` on the first tenant's clients in two processes, with no random faults.
fn script(operations: impl AsyncFnOnce(&Client, &Client) -> Result<()> + Copy + Send + 'static) {
    for seed in 0..SEEDS {
        let trace = run(seed, true, async move || {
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

/// A restored session reads its project in its first refresh. That fails for the main agent, so the
/// second agent reads it again, and hangs.
async fn hang_the_refresh_of_a_second_agent(client: &Client) -> Result<(SessionId, AgentId)> {
    let id = client.create(client.session_options()).await?;
    let agent = start_agent(client, &id).await?;
    unload(client, &id).await?;
    client.open(&id).await?;
    plan_faults(PortCall::ReadProject, [PlannedFault::Fail, PlannedFault::Hang]);
    client.install(0).await?;
    assert_eq!(running_rounds(&id), 1);
    Ok((id, agent))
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

fn running_rounds(id: &SessionId) -> usize {
    reference(|reference| reference.session(id).observed.running_rounds)
}

fn total_rounds(id: &SessionId) -> usize {
    reference(|reference| reference.session(id).observed.total_rounds)
}
