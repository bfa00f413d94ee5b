//! The scenario of a seed: random operations under faults, then a period without faults in which
//! everything must work, and last a crash that must lose nothing.

use std::{iter::repeat_n, num::NonZeroUsize, time::Duration};

use onbook::{
    AgentId, ErrorCode, OnStale, PluginUpdates, ProfileUpdates, SessionId, StopReason, ToolRule,
};
use tokio::{task::spawn_local, time::sleep};

use crate::{
    checks::{requests, rounds, turns},
    operations::{Client, OPERATIONS, inputs},
    random::{below, millis_below, one_in, pick},
    reference::Revision,
    trace::cover,
    world::{
        InProcesses, PLUGINS, RunOptions, TENANTS, TenantName, Versions, options, reference,
        versions, world,
    },
};

/// Long enough for every retry, late write and restart to be over.
const SETTLING_TIME: Duration = Duration::from_secs(60);

/// Reads and tasks run together, so asking about them opens several inputs at once.
const TOOL_RULES: [&[(&str, ToolRule)]; 3] = [
    &[],
    &[("execute", ToolRule::Admin), ("unknown", ToolRule::Admin), ("write", ToolRule::Ask)],
    &[("execute", ToolRule::Admin), ("read", ToolRule::Ask), ("task", ToolRule::Ask)],
];

pub async fn random_scenario() {
    choose_options();
    choose_versions();
    install_plugins().await;
    run_operations().await;
    stop_faults().await;
    check_resumption().await;

    let mut revisions = Vec::new();
    for &tenant in options().tenants() {
        revisions.push(check_recovery(tenant).await);
    }
    reference(|reference| turns::check_all_ended(reference));
    for client in Client::all(TENANTS[0]) {
        client.process.crash();
    }
    sleep(SETTLING_TIME).await;
    for (&tenant, revision) in options().tenants().iter().zip(revisions) {
        // A process that started during an outage may have stored the tenant's files since.
        let is_same_catalog = reference(|it| it.tenant(tenant).newest()) == revision;
        for id in reference(|reference| reference.session_ids(tenant)) {
            check_restore(tenant, &id, is_same_catalog).await;
        }
    }
    reference(|reference| turns::check_all_ended(reference));
}

fn choose_options() {
    let fault_rate = pick(&[0, 10, 30, 60, 120]);
    let options = RunOptions {
        on_stale: pick(&[OnStale::Proceed, OnStale::Fail]),
        profile_updates: if one_in(3) { ProfileUpdates::Pinned } else { ProfileUpdates::Follow },
        idle_unload: Duration::from_secs(pick(&[1, 20, 3600])),
        model_calls_tools: !one_in(3),
        uses_skills: one_in(2),
        keep_generations: NonZeroUsize::new(pick(&[1, 2, 4, 4, 50, 50, 50, 50]))
            .expect("it is not zero"),
        plugins_have_hooks: one_in(3),
        plugins_have_servers: one_in(2),
        hooks_block: true,
        uses_second_tenant: one_in(2),
        second_tenant_allows_commands: !one_in(3),
        resumes_turns: pick(&[
            InProcesses::None,
            InProcesses::Most,
            InProcesses::All,
            InProcesses::All,
        ]),
        permission_timeout: Duration::from_secs(pick(&[1, 4, 15])),
        has_client_tools: one_in(2),
        tool_rules: pick(&TOOL_RULES),
        has_tool_rules: pick(&[InProcesses::Most, InProcesses::All]),
    };
    trace!("{fault_rate} faults in 1000 calls, {options:?}");
    world(|world| world.faults.rate = fault_rate);
    options.apply();
}

/// A version decides what a profile says, so runs start from different ones.
fn choose_versions() {
    let any_version = || if one_in(3) { 0 } else { below(60) as u32 };
    let host_version = any_version();
    world(|world| world.host_version = host_version);
    for tenant in TENANTS {
        let first = Versions {
            plugins: [(); PLUGINS].map(|()| any_version()),
            tenant_files: any_version(),
            tenant_default: any_version(),
            tenant_specialist: any_version(),
            project: below(10) as u32,
            host_state: 0,
        };
        versions(tenant, |versions| *versions = first);
    }
}

/// Most tenants begin with all the plugins.
async fn install_plugins() {
    sleep(millis_below(600)).await;
    for &tenant in options().tenants() {
        if let Some(client) = Client::all(tenant).first().filter(|_| !one_in(4)) {
            for plugin in 0..PLUGINS {
                let _ = client.call("install", client.install(plugin)).await;
            }
        }
    }
}

async fn run_operations() {
    // Making some operations rare and others frequent reaches states that an even mix does not.
    let mut mix = Vec::from_iter(OPERATIONS);
    for operation in OPERATIONS {
        mix.extend(repeat_n(operation, operation.weight * pick(&[0, 1, 1, 1, 3])));
    }
    let longest_pause = pick(&[40, 300, 1500]);
    let mut calls = Vec::new();
    for _ in 0..20 + below(100) {
        calls.push(spawn_local(pick(&mix).perform()));
        if !one_in(4) {
            sleep(millis_below(longest_pause)).await;
        }
        reference(|reference| rounds::check_due_rounds(reference));
    }
    for call in calls {
        let _ = call.await;
    }
}

async fn stop_faults() {
    trace!("the faults stop");
    world(|world| {
        world.faults.rate = 0;
        world.options.model_calls_tools = false;
        world.planned_calls.clear();
        world.options.hooks_block = false;
    });
    let count_loaded =
        || reference(|it| it.sessions.values().filter(|it| it.observed.loaded.is_some()).count());
    sleep(SETTLING_TIME / 4).await;
    let loaded = count_loaded();
    sleep(SETTLING_TIME).await;
    if count_loaded() < loaded {
        cover("idle unload");
    }
    reference(|reference| {
        rounds::check_due_rounds(reference);
        rounds::check_all_rounds_ended(reference);
    });
}

/// Where every process resumes turns, all turns end with nothing but answers from their clients.
async fn check_resumption() {
    let has_unfinished =
        || reference(|it| it.sessions.values().any(|it| it.turns.unfinished().next().is_some()));
    if options().resumes_turns != InProcesses::All {
        return;
    }
    // A clock that has gone back puts off the expiry of an input whose session is not in memory.
    for _ in 0..4 {
        if !has_unfinished() {
            break;
        }
        for &tenant in options().tenants() {
            let client = pick(&Client::all(tenant));
            let result = client.call("answer all", inputs::answer_all(&client)).await;
            ensure!(result.is_ok(), "everything works once the faults stop", "{result:?}");
        }
        sleep(SETTLING_TIME).await;
    }
    reference(|reference| turns::check_all_ended(reference));
}

/// Every agent answers, with no excuse for a stale request. Returns the revision that all have.
async fn check_recovery(tenant: TenantName) -> Revision {
    // Some agents' profile comes from this plugin.
    let client = pick(&Client::all(tenant));
    let install = async { client.install(0).await.and(client.set_enabled(0, true).await) };
    let result = client.call("install the profile", install).await;
    ensure!(result.is_ok(), "everything works once the faults stop", "{result:?}");

    let revision = reference(|reference| reference.tenant(tenant).newest());
    for id in reference(|reference| reference.session_ids(tenant)) {
        let agents = reference(|reference| {
            let session = reference.session(&id);
            requests::receive_warnings(session);
            for agent in session.agents.values_mut() {
                agent.observed.forget_warnings();
            }
            session.top_level_agents()
        });
        for agent in agents {
            expect_answer(tenant, &id, agent).await;
        }
    }
    revision
}

/// The session comes back as it was stored, and neither writes nor refreshes until it is asked to.
async fn check_restore(tenant: TenantName, id: &SessionId, is_same_catalog: bool) {
    let activity =
        || reference(|it| (it.session(id).last_seq, it.session(id).observed.total_rounds));
    let main_agent = || reference(|reference| reference.agent(id, AgentId::MAIN).clone());
    let activity_before = activity();
    let stored = main_agent();

    // A poll may have woken it, to remove a request that its inbox no longer needs.
    let client = Client::owner(id).unwrap_or_else(|| pick(&Client::all(tenant)));
    let restore = async {
        let session = client.open(id).await?;
        let listed = session.turns(None, usize::MAX).await?;
        reference(|reference| turns::check_listing(reference.session(id), &listed));
        let transcript = session.transcript().await?;
        let is_whole = transcript.iter().map(|message| &*message.text).eq(stored.texts());
        ensure!(is_whole, "what is stored survives a crash", "{id} has {transcript:#?}");
        Ok(())
    };
    let result = client.call("restore", restore).await;
    ensure!(result.is_ok(), "everything works once the faults stop", "{id}: {result:?}");
    sleep(millis_below(500)).await;
    ensure!(activity() == activity_before, "a restore neither refreshes nor writes", "{id}");

    expect_answer(tenant, id, AgentId::MAIN).await;
    // Under `append`, a compaction in that turn brings the system prompt up to date.
    let is_append = reference(|it| it.session(id).plugin_updates) == PluginUpdates::Append;
    let is_kept = main_agent().system_prompt == stored.system_prompt;
    let seen = &stored.prompt_belief;
    let has_same_inputs = is_same_catalog
        && seen.instructions == Some(world(|world| world.host_version))
        && seen.agents_md == Some(versions(tenant, |versions| versions.project));
    let was_pinned = options().profile_updates == ProfileUpdates::Pinned;
    ensure!(
        is_kept || !has_same_inputs || is_append || was_pinned,
        "a restart alone changes no system prompt",
        "{id}"
    );
}

/// Runs a turn in whichever process can have the session.
async fn expect_answer(tenant: TenantName, id: &SessionId, agent: AgentId) {
    let mut clients = Client::all(tenant);
    clients.rotate_left(below(2));
    let mut result = Ok(());
    for client in clients {
        let turn = client.call_session("last prompt", id, async |session| {
            let stop = session.run_turn(agent).await?;
            ensure!(stop == StopReason::EndTurn, "everything works once the faults stop", "{stop}");
            Ok(())
        });
        result = turn.await;
        if !result.as_ref().is_err_and(|error| error.code() == ErrorCode::SessionOwned) {
            break;
        }
    }
    ensure!(result.is_ok(), "everything works once the faults stop", "{id} {agent}: {result:?}");
}
