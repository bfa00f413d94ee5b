//! Two runtimes on one store.

use onbook::{Change, ChangeKind, ErrorCode, Mutation, OnStale, PluginUpdates, WarningCode};

use super::{interrupt, rebinds};
use crate::support::{faults::Op, marks::warned, world::World};

#[tokio::test]
async fn a_live_session_follows_another_process_with_one_refresh_and_listeners_are_told() {
    let here = World::start().await;
    let session = here.session().await;
    let there = here.neighbour().await;
    let mut changes = here.tenant.plugins().changes();
    assert_eq!(there.install_kit(1).await.converged, 0);
    there.install_kit(2).await;

    assert_eq!(here.ask(&session, "Hi").await.marks(), "skill2 text2");
    assert_eq!((here.mock.requests().len(), rebinds(&session).await), (1, 1));
    let change = Change::new(2, ChangeKind::Catalog, Mutation::Elsewhere);
    assert_eq!(changes.next().await, Some(change));
}

#[tokio::test]
async fn new_sessions_agents_and_reads_start_from_another_processs_change() {
    let here = World::start().await;
    let session = here.session().await;
    let there = here.neighbour().await;
    there.install_kit(1).await;
    let frozen = here.create(here.options().plugin_updates(PluginUpdates::Frozen)).await;
    assert_eq!(here.ask(&frozen, "Hi").await.marks(), "skill1 text1");

    here.files.agent_file("plugins/p", "critic", "@critic");
    there.install("p", "").await;
    let critic = session.start_agent("critic").await.unwrap();
    assert_eq!(here.ask_agent(&critic).await.marks(), "critic");

    there.tenant.plugins().remove("kit").await.unwrap();
    assert_eq!(here.tenant.plugins().instructions().await.unwrap(), []);
}

#[tokio::test]
async fn a_session_that_moves_to_a_process_with_an_older_catalog_does_not_go_back() {
    let (here, faults) = World::faulty().await;
    here.install_kit(1).await;
    let session = here.session().await;
    let there = here.neighbour().await;
    here.install_kit(2).await;
    session.unload().await;

    let session = there.reopen(&session).await;
    faults.fail(Op::Catalog);
    for _ in 0..2 {
        assert_eq!(there.ask(&session, "Hi").await.marks(), "skill2 text2");
    }
    assert_eq!(rebinds(&session).await, 1);
}

#[tokio::test]
async fn when_two_processes_commit_at_once_both_changes_are_kept() {
    let (here, faults) = World::faulty().await;
    let session = here.session().await;
    let there = here.neighbour().await;
    let hold = faults.hold(Op::PutCatalog);
    let (report, _) =
        interrupt(here.install("here", "@here"), hold, there.install("there", "@there")).await;

    assert_eq!(report.generation, 2);
    assert_eq!(here.ask(&session, "Hi").await.marks(), "there here");
}

#[tokio::test]
async fn a_reinstall_that_a_removal_elsewhere_overtakes_still_installs() {
    let (here, faults) = World::faulty().await;
    here.install_kit(1).await;
    let session = here.session().await;
    let there = here.neighbour().await;
    let hold = faults.hold(Op::ReadPlugin);
    let plugins = there.tenant.plugins();
    interrupt(here.install_kit(1), hold, plugins.remove("kit")).await.1.unwrap();

    assert_eq!(here.ask(&session, "Hi").await.marks(), "skill1 text1");
}

#[tokio::test]
async fn a_change_that_cannot_be_read_is_announced() {
    let (here, faults) = World::faulty().await;
    let session = here.session().await;
    here.neighbour().await.install_kit(1).await;
    faults.fail(Op::Catalog);

    assert_eq!(warned(&session).await, [WarningCode::RefreshFailed]);
    assert_eq!(here.mock.last().marks(), "");
    assert_eq!(here.ask(&session, "Hi").await.marks(), "skill1 text1");
}

#[tokio::test]
async fn a_change_that_cannot_be_read_stops_a_strict_hosts_turn() {
    let (here, faults) = World::faulty_with(|builder| builder.on_stale(OnStale::Fail)).await;
    let session = here.session().await;
    here.neighbour().await.install_kit(1).await;
    faults.fail(Op::Catalog);

    let error = session.prompt("Hi").await.unwrap().finish().await.unwrap_err();
    assert_eq!((error.code(), here.mock.requests().len()), (ErrorCode::StaleBinding, 0));
}
