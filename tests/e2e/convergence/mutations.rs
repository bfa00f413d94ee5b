//! Each mutation, its report and what the next request says.

use onbook::{
    Change, ChangeKind, ErrorCode, Mutation, PluginId, Report, SessionOptions, WarningCode,
};

use super::{BOUND, REQUESTED, bound, ops, records};
use crate::support::{
    faults::Op,
    marks::{TENANT, warned},
    world::World,
};

#[tokio::test]
async fn each_mutation_commits_a_generation_is_told_and_is_in_every_agent_when_it_returns() {
    let world = World::start().await;
    let plugins = world.tenant.plugins();
    let session = world.session().await;
    session.start_agent("default").await.unwrap();
    let mut changes = plugins.changes();
    let mut generation = 0;
    let mut check = async |report: Report, mutation, expected: &str| {
        generation += 1;
        assert_eq!(bound(&session).await, [expected; 2]);
        let Report { kind, converged, late, failed, .. } = report;
        assert_eq!((kind, converged, late, failed), (ChangeKind::Catalog, 1, vec![], vec![]));
        assert_eq!(report.generation, generation);
        assert_eq!(changes.next().await, Some(Change::new(generation, kind, mutation)));
        assert_eq!(world.ask(&session, "Hi").await.marks(), expected);
    };
    let kit = || "kit".parse::<PluginId>().unwrap();

    check(world.install_kit(1).await, Mutation::Install(kit()), "skill1 text1").await;
    check(world.install_kit(2).await, Mutation::Install(kit()), "skill2 text2").await;
    check(plugins.disable("kit").await.unwrap(), Mutation::Disable(kit()), "").await;
    check(plugins.enable("kit").await.unwrap(), Mutation::Enable(kit()), "skill2 text2").await;
    world.files.kit(3);
    check(plugins.reload().await.unwrap(), Mutation::Reload, "skill3 text3").await;
    check(plugins.remove("kit").await.unwrap(), Mutation::Remove(kit()), "").await;
}

#[tokio::test]
async fn a_mutation_that_changes_nothing_has_kind_none_and_writes_nothing() {
    let (world, faults) = World::faulty().await;
    let plugins = world.tenant.plugins();
    world.session().await;
    world.install_kit(1).await;
    faults.take_calls();

    let enabled = plugins.enable("kit").await.unwrap();
    for report in [enabled, world.install_kit(1).await, plugins.reload().await.unwrap()] {
        assert_eq!((report.generation, report.kind, report.converged), (1, ChangeKind::None, 1));
    }
    let is_write = |op: &Op| matches!(op, Op::PutCatalog | Op::Append | Op::KeepPlugin);
    assert!(!ops(&faults).iter().any(is_write));
}

#[tokio::test]
async fn a_failed_mutation_changes_nothing() {
    let (world, faults) = World::faulty().await;
    let plugins = world.tenant.plugins();
    let session = world.session().await;
    world.install_kit(1).await;
    let before = plugins.list().await.unwrap();
    let mut changes = plugins.changes();

    for op in [Op::Catalog, Op::ReadPlugin, Op::KeepPlugin, Op::PutCatalog] {
        faults.fail(op);
        assert!(plugins.install(world.files.kit(2)).await.is_err(), "{op:?}");
    }
    assert_eq!(plugins.remove("other").await.unwrap_err().code(), ErrorCode::PluginNotFound);
    let absent = plugins.install(world.files.path("absent")).await;
    assert_eq!(absent.unwrap_err().code(), ErrorCode::PluginInvalid);

    assert_eq!(plugins.list().await.unwrap(), before);
    assert_eq!(world.ask(&session, "Hi").await.marks(), "skill1 text1");
    world.install_kit(3).await;
    assert_eq!(changes.next().await.unwrap().generation, 2);
}

#[tokio::test]
async fn a_mutation_whose_answer_was_lost_reaches_the_next_request_if_it_was_stored() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    faults.lose_answer(Op::PutCatalog);
    let error = world.tenant.plugins().install(world.files.kit(1)).await.unwrap_err();

    assert_eq!(error.code(), ErrorCode::StoreUnavailable);
    assert_eq!(world.ask(&session, "Hi").await.marks(), "skill1 text1");
}

#[tokio::test]
async fn a_session_that_fails_to_converge_is_named_and_tries_again_before_its_request() {
    let (world, faults) = World::faulty().await;
    let unlucky = world.session().await;
    let _other = world.session().await;
    unlucky.start_agent("default").await.unwrap();
    faults.fail(Op::Append.of(unlucky.id()).with(BOUND));
    let report = world.install_kit(1).await;

    assert_eq!((report.converged, report.late), (1, vec![]));
    assert_eq!(report.failed, [unlucky.id().clone()]);
    assert_eq!(report.diagnostics[0].code, "session-failed");
    assert_eq!(bound(&unlucky).await, ["", "skill1 text1"], "one agent's failure is its own");
    assert_eq!(warned(&unlucky).await, [WarningCode::RefreshFailed]);
    assert_eq!(world.mock.last().marks(), "skill1 text1");
}

#[tokio::test]
async fn a_panic_in_a_refresh_stops_no_other_session_and_loses_no_change() {
    let (world, faults) = World::faulty().await;
    let unlucky = world.session().await;
    let other = world.session().await;
    faults.panic(Op::Append.of(unlucky.id()));

    assert_eq!(world.install_kit(1).await.converged, 1);
    assert_eq!(faults.heal(), 0);
    for session in [unlucky, other] {
        assert_eq!(world.ask(&session, "Hi").await.marks(), "skill1 text1");
    }
}

#[tokio::test]
async fn nothing_is_sent_if_the_commit_before_a_request_fails() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    faults.fail(Op::Append.with(REQUESTED));
    let error = session.prompt("Hi").await.unwrap().finish().await.unwrap_err();

    assert_eq!((error.code(), world.mock.requests().len()), (ErrorCode::StoreUnavailable, 0));
}

#[tokio::test]
async fn a_generation_that_yields_the_same_prompt_writes_nothing() {
    let world = World::start().await;
    world.files.skill("project/.agents", "lint", "@project");
    world.files.agent_file(TENANT, "unused", "Another profile");
    world.tenant.plugins().reload().await.unwrap();
    world.install_kit(1).await;
    let session = world.session().await;
    let first = world.ask(&session, "Hi").await;
    let before = records(&session).await;

    let edits: [&dyn Fn() -> _; 3] = [
        &|| world.files.write("plugins/kit/README.md", "A file that no prompt uses"),
        &|| world.files.skill("plugins/kit", "lint", "@shadowed"),
        &|| world.files.agent_file(TENANT, "unused", "Its template is new, and not its name"),
    ];
    for edit in edits {
        edit();
        let report = world.tenant.plugins().reload().await.unwrap();
        assert_eq!((report.kind, report.converged), (ChangeKind::Catalog, 1));
        let inspection = session.inspect().await.unwrap();
        assert_eq!(inspection.last_seq, before);
        assert_eq!(inspection.agents[0].generation, report.generation);
    }
    assert!(world.ask(&session, "Hi").await.extends(&first));
}

#[tokio::test]
async fn a_mutation_leaves_other_tenants_alone() {
    let world = World::start().await;
    let other = world.runtime.tenant("other").workspace(world.files.project()).open().await;
    let options = SessionOptions::new(world.files.project());
    let session = other.unwrap().sessions().create(options).await.unwrap();

    assert_eq!(world.install_kit(1).await.converged, 0);
    assert_eq!(world.ask(&session, "Hi").await.marks(), "");
}
