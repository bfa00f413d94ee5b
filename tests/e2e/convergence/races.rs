//! A change that lands in the middle of something else.

use futures_util::FutureExt;
use onbook::{ChangeKind, Steered, StopReason};

use super::{BOUND, REQUESTED, bound, interrupt, ops, rebinds};
use crate::support::{
    faults::Op,
    mock::{DEFAULT_ANSWER, Reply},
    world::World,
};

#[tokio::test]
async fn idle_running_and_unloaded_sessions_all_follow_an_install_an_update_and_a_removal() {
    let world = World::start().await;
    let idle = world.session().await;
    let running = world.session().await;
    let unloaded = world.session().await;
    let mut before = "";
    for (version, after) in [(Some(1), "skill1 text1"), (Some(2), "skill2 text2"), (None, "")] {
        unloaded.unload().await;
        let gate = world.mock.hold();
        let turn = running.prompt("Work").await.unwrap();
        gate.reached().await;

        let report = match version {
            Some(version) => world.install_kit(version).await,
            None => world.tenant.plugins().remove("kit").await.unwrap(),
        };
        assert_eq!((report.converged, report.late), (2, vec![]));
        assert_eq!(world.mock.last().marks(), before, "the request in flight is not sent again");
        assert_eq!(running.steer("And more").await.unwrap(), Steered::Joined);
        gate.release();

        assert_eq!(turn.finish().await.unwrap().stop, StopReason::EndTurn);
        let next_step = world.mock.last();
        assert_eq!(next_step.marks(), after);
        assert_eq!(next_step.texts().last_chunk().unwrap(), &["Work", DEFAULT_ANSWER, "And more"]);
        assert_eq!(world.ask(&idle, "Hi").await.marks(), after);
        assert_eq!(world.ask(&unloaded, "Hi").await.marks(), after);
        before = after;
    }
}

#[tokio::test]
async fn a_retry_gets_a_change_that_came_during_the_failed_attempt() {
    let world = World::start().await;
    let session = world.session().await;
    world.mock.script([Reply::error(503, "overloaded").header("retry-after", 0)]);
    let gate = world.mock.hold();
    let turn = session.prompt("Hi").await.unwrap();
    gate.reached().await;
    world.install_kit(1).await;
    gate.release();
    turn.finish().await.unwrap();

    let sent: Vec<_> = world.mock.requests().iter().map(|sent| sent.marks()).collect();
    assert_eq!(sent, ["", "skill1 text1"]);
}

#[tokio::test]
async fn a_change_that_overtakes_the_commit_before_a_request_is_in_that_request() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    let neighbour = world.neighbour().await;
    let hold = faults.hold(Op::Append.with(REQUESTED));
    let (sent, _) = interrupt(world.ask(&session, "Hi"), hold, neighbour.install_kit(1)).await;

    assert_eq!((&*sent.marks(), sent.texts()), ("skill1 text1", vec!["Hi".to_owned()]));
    assert_eq!(world.mock.requests().len(), 1);
}

#[tokio::test]
async fn a_change_during_replay_passes_the_session_by_and_it_refreshes_once_afterwards() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    session.unload().await;
    let hold = faults.hold_answer(Op::Read);
    let refresh = faults.hold(Op::Append.with(BOUND));
    let changes = async {
        faults.take_calls();
        let reports = [world.install_kit(1).await, world.install_kit(2).await];
        assert!(!ops(&faults).contains(&Op::Append));
        reports.map(|report| (report.converged, report.late))
    };
    let (_, reports) = interrupt(world.reopen(&session), hold, changes).await;
    assert_eq!(reports, [(0, vec![]), (0, vec![])]);

    // Nothing has asked for this refresh.
    refresh.reached().await;
    refresh.release();
    assert_eq!(world.ask(&session, "Hi").await.marks(), "skill2 text2");
    assert_eq!(rebinds(&session).await, 1);
}

#[tokio::test]
async fn a_prompt_that_wakes_a_session_gets_a_change_made_during_the_replay() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    session.unload().await;
    let hold = faults.hold(Op::Claim);
    let (sent, _) = interrupt(world.ask(&session, "Hi"), hold, world.install_kit(1)).await;

    assert_eq!((&*sent.marks(), rebinds(&session).await), ("skill1 text1", 1));
}

#[tokio::test]
async fn a_change_at_any_point_of_a_sessions_creation_is_in_its_first_request() {
    let (world, faults) = World::faulty().await;
    let holds: [&dyn Fn() -> _; 3] =
        [&|| faults.hold(Op::ReadProject), &|| faults.hold(Op::Create), &|| {
            faults.hold_answer(Op::Create)
        }];
    for (version, hold) in (1..).zip(holds) {
        let (session, report) =
            interrupt(world.session(), hold(), world.install_kit(version)).await;

        assert!(report.late.is_empty());
        let sent = world.ask(&session, "Hi").await;
        assert_eq!(sent.marks(), format!("skill{version} text{version}"));
    }
}

#[tokio::test]
async fn a_change_while_an_agent_is_being_stored_reaches_it_too() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    let mut changes = world.tenant.plugins().changes();
    let hold = faults.hold(Op::Append.with("agent_started"));
    let install = async {
        hold.reached().await;
        tokio::join!(world.install_kit(1), changes.next().map(|_| hold.release())).0
    };
    let (agent, report) = tokio::join!(session.start_agent("default"), install);

    assert_eq!(report.converged, 1);
    assert_eq!(world.ask_agent(&agent.unwrap()).await.marks(), "skill1 text1");
}

#[tokio::test]
async fn a_change_during_another_changes_round_waits_for_a_round_of_its_own() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    let mut changes = world.tenant.plugins().changes();
    let hold = faults.hold(Op::Append.with(BOUND));
    let second = async {
        hold.reached().await;
        changes.next().await;
        let install = async { (world.install_kit(2).await, bound(&session).await) };
        tokio::join!(install, changes.next().map(|_| hold.release())).0
    };
    let (first, (second, on_return)) = tokio::join!(world.install_kit(1), second);

    assert_eq!([first, second].map(|r| (r.generation, r.converged)), [(1, 1), (2, 1)]);
    assert_eq!(on_return, ["skill2 text2"]);
}

#[tokio::test]
async fn a_slow_source_holds_up_no_other_mutation_and_neither_is_lost() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    let hold = faults.hold(Op::ReadPlugin);
    interrupt(world.install("slow", "@slow"), hold, world.install("quick", "@quick")).await;

    assert_eq!(world.ask(&session, "Hi").await.marks(), "quick slow");
}

#[tokio::test]
async fn a_slow_reload_does_not_bring_back_a_plugin_removed_meanwhile() {
    let (world, faults) = World::faulty().await;
    let plugins = world.tenant.plugins();
    let session = world.session().await;
    world.install_kit(1).await;
    world.files.kit(2);
    let hold = faults.hold_answer(Op::KeepPlugin);
    let (reloaded, _) = interrupt(plugins.reload(), hold, plugins.remove("kit")).await;

    assert_eq!(reloaded.unwrap().kind, ChangeKind::None);
    assert_eq!(world.ask(&session, "Hi").await.marks(), "");
}

#[tokio::test]
async fn a_slow_mutation_does_not_put_back_files_older_than_those_committed_meanwhile() {
    let (world, faults) = World::faulty().await;
    let plugins = world.tenant.plugins();
    let newest = async || world.ask(&world.session().await, "Hi").await.marks();

    let hold = faults.hold_answer(Op::KeepPlugin);
    interrupt(world.install_kit(1), hold, world.install_kit(2)).await;
    assert_eq!(newest().await, "skill2 text2");

    world.files.kit(3);
    let hold = faults.hold_answer(Op::KeepPlugin);
    interrupt(plugins.reload(), hold, world.install_kit(4)).await.0.unwrap();
    assert_eq!(newest().await, "skill4 text4");

    world.files.system_md("@old");
    let reload_newer = async {
        world.files.system_md("@new");
        plugins.reload().await.unwrap();
    };
    interrupt(plugins.reload(), faults.hold_answer(Op::ReadTenant), reload_newer).await.0.unwrap();
    assert_eq!(newest().await, "new");
}

#[tokio::test]
async fn a_mutation_goes_on_when_its_caller_stops_waiting() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    let mut changes = world.tenant.plugins().changes();
    let hold = faults.hold(Op::PutCatalog);
    tokio::select! {
        _ = world.install_kit(1) => unreachable!("its commit is held"),
        () = hold.reached() => hold.release(),
    }
    changes.next().await;

    assert_eq!(world.ask(&session, "Hi").await.marks(), "skill1 text1");
}

#[tokio::test]
async fn under_a_stream_of_changes_no_prompt_is_stale_or_mixes_generations() {
    let world = World::start().await;
    let session = world.session().await;
    let returned = std::cell::Cell::new(1);
    world.install_kit(1).await;
    let mutate = async {
        for version in 2..=20 {
            world.install_kit(version).await;
            returned.set(version);
        }
    };
    let converse = async {
        while let floor @ ..20 = returned.get() {
            let marks = world.ask(&session, "Hi").await.marks();
            assert!((floor..=20).any(|n| marks == format!("skill{n} text{n}")), "{floor}: {marks}");
        }
    };
    tokio::join!(mutate, converse);
}
