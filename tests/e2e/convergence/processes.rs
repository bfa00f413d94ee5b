//! Two runtimes on one store.

use onbook::{Change, ChangeKind, ErrorCode, Mutation, OnStale, PluginUpdates, WarningCode};

use super::{interleave, rebind_count};
use crate::support::{env::TestEnv, faults::Op, markers::turn_warning_codes};

#[tokio::test]
async fn a_change_from_another_process_causes_one_refresh_and_notifies_listeners() {
    let local = TestEnv::start().await;
    let session = local.session().await;
    let remote = local.second_process().await;
    let mut changes = local.tenant.plugins().changes();
    assert_eq!(remote.install_test_plugin(1).await.converged, 0);
    remote.install_test_plugin(2).await;

    assert_eq!(local.ask(&session, "Hi").await.markers(), "skill2 text2");
    assert_eq!((local.mock.requests().len(), rebind_count(&session).await), (1, 1));
    let change = Change::new(2, ChangeKind::Catalog, Mutation::Elsewhere);
    assert_eq!(changes.next().await, Some(change));
}

#[tokio::test]
async fn new_sessions_agents_and_reads_see_a_change_from_another_process() {
    let local = TestEnv::start().await;
    let session = local.session().await;
    let remote = local.second_process().await;
    remote.install_test_plugin(1).await;
    let frozen = local.create(local.options().plugin_updates(PluginUpdates::Frozen)).await;
    assert_eq!(local.ask(&frozen, "Hi").await.markers(), "skill1 text1");

    local.files.agent_file("plugins/p", "critic", "@critic");
    remote.install("p", "").await;
    let critic = session.start_agent("critic").await.unwrap();
    assert_eq!(local.ask_agent(&critic).await.markers(), "critic text1");

    remote.tenant.plugins().remove("kit").await.unwrap();
    assert_eq!(local.tenant.plugins().instructions().await.unwrap(), []);
}

#[tokio::test]
async fn a_session_moved_to_a_process_with_an_older_catalog_keeps_the_newer_one() {
    let (local, faults) = TestEnv::faulty().await;
    local.install_test_plugin(1).await;
    let session = local.session().await;
    let remote = local.second_process().await;
    local.install_test_plugin(2).await;
    session.unload().await;

    let session = remote.reopen(&session).await;
    faults.fail(Op::Catalog);
    for _ in 0..2 {
        assert_eq!(remote.ask(&session, "Hi").await.markers(), "skill2 text2");
    }
    assert_eq!(rebind_count(&session).await, 1);
}

#[tokio::test]
async fn when_two_processes_commit_at_once_both_changes_are_kept() {
    let (local, faults) = TestEnv::faulty().await;
    let session = local.session().await;
    let remote = local.second_process().await;
    let hold = faults.hold(Op::PutCatalog);
    let (report, _) =
        interleave(local.install("here", "@here"), hold, remote.install("there", "@there")).await;

    assert_eq!(report.generation, 2);
    assert_eq!(local.ask(&session, "Hi").await.markers(), "there here");
}

#[tokio::test]
async fn a_reinstall_racing_with_a_removal_elsewhere_still_installs() {
    let (local, faults) = TestEnv::faulty().await;
    local.install_test_plugin(1).await;
    let session = local.session().await;
    let remote = local.second_process().await;
    let hold = faults.hold(Op::ReadPlugin);
    let plugins = remote.tenant.plugins();
    interleave(local.install_test_plugin(1), hold, plugins.remove("kit")).await.1.unwrap();

    assert_eq!(local.ask(&session, "Hi").await.markers(), "skill1 text1");
}

#[tokio::test]
async fn with_proceed_an_unreadable_catalog_gives_a_warning() {
    let (local, faults) = TestEnv::faulty_with(|builder| builder.on_stale(OnStale::Proceed)).await;
    let session = local.session().await;
    local.second_process().await.install_test_plugin(1).await;
    faults.fail(Op::Catalog);

    assert_eq!(turn_warning_codes(&session).await, [WarningCode::RefreshFailed]);
    assert_eq!(local.mock.last().markers(), "");
    assert_eq!(local.ask(&session, "Hi").await.markers(), "skill1 text1");
}

#[tokio::test]
async fn an_unreadable_catalog_fails_the_turn() {
    let (local, faults) = TestEnv::faulty().await;
    let session = local.session().await;
    local.second_process().await.install_test_plugin(1).await;
    faults.fail(Op::Catalog);

    let error = session.prompt("Hi").await.unwrap().finish().await.unwrap_err();
    assert_eq!((error.code(), local.mock.requests().len()), (ErrorCode::StaleBinding, 0));
}
