//! Plugin changes that race with other operations.

use futures_util::FutureExt;
use onbook::{ChangeKind, Steered, StopReason};

use super::{BINDING_RECORD, REQUEST_RECORD, bound_markers, interleave, rebind_count, take_ops};
use crate::support::{
    env::TestEnv,
    faults::Op,
    mock::{DEFAULT_ANSWER, Reply},
};

#[tokio::test]
async fn idle_running_and_unloaded_sessions_all_follow_an_install_an_update_and_a_removal() {
    let env = TestEnv::start().await;
    let idle = env.session().await;
    let running = env.session().await;
    let unloaded = env.session().await;
    let mut before = "";
    for (version, after) in [(Some(1), "skill1 text1"), (Some(2), "skill2 text2"), (None, "")] {
        unloaded.unload().await;
        let gate = env.mock.hold();
        let turn = running.prompt("Work").await.unwrap();
        gate.reached().await;

        let report = match version {
            Some(version) => env.install_test_plugin(version).await,
            None => env.tenant.plugins().remove("kit").await.unwrap(),
        };
        assert_eq!((report.converged, report.late), (2, vec![]));
        assert_eq!(env.mock.last().markers(), before, "the request in flight is not sent again");
        assert_eq!(running.steer("And more").await.unwrap(), Steered::Joined);
        gate.release();

        assert_eq!(turn.finish().await.unwrap().stop, StopReason::EndTurn);
        let next_step = env.mock.last();
        assert_eq!(next_step.markers(), after);
        assert_eq!(next_step.texts().last_chunk().unwrap(), &["Work", DEFAULT_ANSWER, "And more"]);
        assert_eq!(env.ask(&idle, "Hi").await.markers(), after);
        assert_eq!(env.ask(&unloaded, "Hi").await.markers(), after);
        before = after;
    }
}

#[tokio::test]
async fn a_retry_gets_a_change_that_came_during_the_failed_attempt() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    env.mock.script([Reply::error(503, "overloaded").header("retry-after", 0)]);
    let gate = env.mock.hold();
    let turn = session.prompt("Hi").await.unwrap();
    gate.reached().await;
    env.install_test_plugin(1).await;
    gate.release();
    turn.finish().await.unwrap();

    let sent: Vec<_> = env.mock.requests().iter().map(|sent| sent.markers()).collect();
    assert_eq!(sent, ["", "skill1 text1"]);
}

#[tokio::test]
async fn a_change_during_the_commit_before_a_request_is_in_that_request() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    let other_process = env.second_process().await;
    let hold = faults.hold(Op::Append.with(REQUEST_RECORD));
    let (sent, _) =
        interleave(env.ask(&session, "Hi"), hold, other_process.install_test_plugin(1)).await;

    assert_eq!((&*sent.markers(), sent.texts()), ("skill1 text1", vec!["Hi".to_owned()]));
    assert_eq!(env.mock.requests().len(), 1);
}

#[tokio::test]
async fn a_replaying_session_skips_changes_and_refreshes_once_afterwards() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    session.unload().await;
    let hold = faults.hold_reply(Op::Read);
    let refresh = faults.hold(Op::Append.with(BINDING_RECORD));
    let changes = async {
        faults.take_calls();
        let reports = [env.install_test_plugin(1).await, env.install_test_plugin(2).await];
        assert!(!take_ops(&faults).contains(&Op::Append));
        reports.map(|report| (report.converged, report.late))
    };
    let (_, reports) = interleave(env.reopen(&session), hold, changes).await;
    assert_eq!(reports, [(0, vec![]), (0, vec![])]);

    // This refresh starts by itself, without a prompt.
    refresh.reached().await;
    refresh.release();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "skill2 text2");
    assert_eq!(rebind_count(&session).await, 1);
}

#[tokio::test]
async fn a_prompt_that_loads_a_session_gets_a_change_made_during_replay() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    session.unload().await;
    let hold = faults.hold(Op::Claim);
    let (sent, _) = interleave(env.ask(&session, "Hi"), hold, env.install_test_plugin(1)).await;

    assert_eq!((&*sent.markers(), rebind_count(&session).await), ("skill1 text1", 1));
}

#[tokio::test]
async fn a_change_at_any_point_of_a_sessions_creation_is_in_its_first_request() {
    let (env, faults) = TestEnv::faulty().await;
    let holds: [&dyn Fn() -> _; 3] =
        [&|| faults.hold(Op::ReadProject), &|| faults.hold(Op::Create), &|| {
            faults.hold_reply(Op::Create)
        }];
    for (version, hold) in (1..).zip(holds) {
        let (session, report) =
            interleave(env.session(), hold(), env.install_test_plugin(version)).await;

        assert!(report.late.is_empty());
        let sent = env.ask(&session, "Hi").await;
        assert_eq!(sent.markers(), format!("skill{version} text{version}"));
    }
}

#[tokio::test]
async fn a_change_while_an_agent_is_being_stored_reaches_it_too() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    let mut changes = env.tenant.plugins().changes();
    let hold = faults.hold(Op::Append.with("agent_started"));
    let install = async {
        hold.reached().await;
        tokio::join!(env.install_test_plugin(1), changes.next().map(|_| hold.release())).0
    };
    let (agent, report) = tokio::join!(session.start_agent("default"), install);

    assert_eq!(report.converged, 1);
    assert_eq!(env.ask_agent(&agent.unwrap()).await.markers(), "skill1 text1");
}

#[tokio::test]
async fn a_change_during_a_round_waits_for_its_own_round() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    let mut changes = env.tenant.plugins().changes();
    let hold = faults.hold(Op::Append.with(BINDING_RECORD));
    let second = async {
        hold.reached().await;
        changes.next().await;
        let install = async { (env.install_test_plugin(2).await, bound_markers(&session).await) };
        tokio::join!(install, changes.next().map(|_| hold.release())).0
    };
    let (first, (second, on_return)) = tokio::join!(env.install_test_plugin(1), second);

    assert_eq!([first, second].map(|r| (r.generation, r.converged)), [(1, 1), (2, 1)]);
    assert_eq!(on_return, ["skill2 text2"]);
}

#[tokio::test]
async fn a_slow_source_does_not_block_another_mutation_and_neither_is_lost() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    let hold = faults.hold(Op::ReadPlugin);
    interleave(env.install("slow", "@slow"), hold, env.install("quick", "@quick")).await;

    assert_eq!(env.ask(&session, "Hi").await.markers(), "quick slow");
}

#[tokio::test]
async fn a_slow_reload_does_not_bring_back_a_plugin_removed_meanwhile() {
    let (env, faults) = TestEnv::faulty().await;
    let plugins = env.tenant.plugins();
    let session = env.session().await;
    env.install_test_plugin(1).await;
    env.files.test_plugin(2);
    let hold = faults.hold_reply(Op::KeepPlugin);
    let (reloaded, _) = interleave(plugins.reload(), hold, plugins.remove("kit")).await;

    assert_eq!(reloaded.unwrap().kind, ChangeKind::None);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "");
}

#[tokio::test]
async fn a_slow_mutation_does_not_overwrite_newer_committed_files() {
    let (env, faults) = TestEnv::faulty().await;
    let plugins = env.tenant.plugins();
    let newest = async || env.ask(&env.session().await, "Hi").await.markers();

    let hold = faults.hold_reply(Op::KeepPlugin);
    interleave(env.install_test_plugin(1), hold, env.install_test_plugin(2)).await;
    assert_eq!(newest().await, "skill2 text2");

    env.files.test_plugin(3);
    let hold = faults.hold_reply(Op::KeepPlugin);
    interleave(plugins.reload(), hold, env.install_test_plugin(4)).await.0.unwrap();
    assert_eq!(newest().await, "skill4 text4");

    env.files.system_md("@old");
    let reload_newer = async {
        env.files.system_md("@new");
        plugins.reload().await.unwrap();
    };
    interleave(plugins.reload(), faults.hold_reply(Op::ReadTenant), reload_newer).await.0.unwrap();
    assert_eq!(newest().await, "new text4");
}

#[tokio::test]
async fn a_mutation_completes_when_its_caller_is_dropped() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    let mut changes = env.tenant.plugins().changes();
    let hold = faults.hold(Op::PutCatalog);
    tokio::select! {
        _ = env.install_test_plugin(1) => unreachable!("the catalog write is blocked"),
        () = hold.reached() => hold.release(),
    }
    changes.next().await;

    assert_eq!(env.ask(&session, "Hi").await.markers(), "skill1 text1");
}

#[tokio::test]
async fn under_a_stream_of_changes_no_prompt_is_stale_or_mixes_generations() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    let returned = std::cell::Cell::new(1);
    env.install_test_plugin(1).await;
    let mutate = async {
        for version in 2..=20 {
            env.install_test_plugin(version).await;
            returned.set(version);
        }
    };
    let run_turns = async {
        while let floor @ ..20 = returned.get() {
            let markers = env.ask(&session, "Hi").await.markers();
            assert!(
                (floor..=20).any(|n| markers == format!("skill{n} text{n}")),
                "{floor}: {markers}"
            );
        }
    };
    tokio::join!(mutate, run_turns);
}

#[tokio::test]
async fn a_slow_read_of_the_project_does_not_replace_a_later_one() {
    let (env, faults) = TestEnv::faulty().await;
    env.files.write("project/AGENTS.md", "@old");
    let session = env.session().await;
    let reload_newer = async {
        env.files.write("project/AGENTS.md", "@new");
        session.reload().await.unwrap();
    };
    interleave(session.reload(), faults.hold_reply(Op::ReadProject), reload_newer).await.0.unwrap();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "new");
}
