//! Each plugin mutation, its report and its effect on the next request.

use onbook::{
    Change, ChangeKind, ErrorCode, Mutation, PluginId, Report, SessionOptions, WarningCode,
};

use super::{BINDING_RECORD, REQUEST_RECORD, bound_markers, record_count, take_ops};
use crate::support::{
    env::TestEnv,
    faults::Op,
    markers::{TENANT, turn_warning_codes},
};

#[tokio::test]
async fn each_mutation_commits_a_generation_notifies_and_rebinds_every_agent() {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    let session = env.session().await;
    session.start_agent("default").await.unwrap();
    let mut changes = plugins.changes();
    let mut generation = 0;
    let mut check = async |report: Report, mutation, expected: &str| {
        generation += 1;
        assert_eq!(bound_markers(&session).await, [expected; 2]);
        let Report { kind, converged, late, failed, .. } = report;
        assert_eq!((kind, converged, late, failed), (ChangeKind::Catalog, 1, vec![], vec![]));
        assert_eq!(report.generation, generation);
        assert_eq!(changes.next().await, Some(Change::new(generation, kind, mutation)));
        assert_eq!(env.ask(&session, "Hi").await.markers(), expected);
    };
    let kit = || "kit".parse::<PluginId>().unwrap();

    check(env.install_test_plugin(1).await, Mutation::Install(kit()), "skill1 text1").await;
    check(env.install_test_plugin(2).await, Mutation::Install(kit()), "skill2 text2").await;
    check(plugins.disable("kit").await.unwrap(), Mutation::Disable(kit()), "").await;
    check(plugins.enable("kit").await.unwrap(), Mutation::Enable(kit()), "skill2 text2").await;
    env.files.test_plugin(3);
    check(plugins.reload().await.unwrap(), Mutation::Reload, "skill3 text3").await;
    check(plugins.remove("kit").await.unwrap(), Mutation::Remove(kit()), "").await;
}

#[tokio::test]
async fn a_no_op_mutation_has_kind_none_and_writes_nothing() {
    let (env, faults) = TestEnv::faulty().await;
    let plugins = env.tenant.plugins();
    env.session().await;
    env.install_test_plugin(1).await;
    faults.take_calls();

    let enabled = plugins.enable("kit").await.unwrap();
    for report in [enabled, env.install_test_plugin(1).await, plugins.reload().await.unwrap()] {
        assert_eq!((report.generation, report.kind, report.converged), (1, ChangeKind::None, 1));
    }
    let is_write = |op: &Op| matches!(op, Op::PutCatalog | Op::Append | Op::KeepPlugin);
    assert!(!take_ops(&faults).iter().any(is_write));
}

#[tokio::test]
async fn a_failed_mutation_changes_nothing() {
    let (env, faults) = TestEnv::faulty().await;
    let plugins = env.tenant.plugins();
    let session = env.session().await;
    env.install_test_plugin(1).await;
    let before = plugins.list().await.unwrap();
    let mut changes = plugins.changes();

    for op in [Op::Catalog, Op::ReadPlugin, Op::KeepPlugin, Op::PutCatalog] {
        faults.fail(op);
        assert!(plugins.install(env.files.test_plugin(2)).await.is_err(), "{op:?}");
    }
    assert_eq!(plugins.remove("other").await.unwrap_err().code(), ErrorCode::PluginNotFound);
    let absent = plugins.install(env.files.path("absent")).await;
    assert_eq!(absent.unwrap_err().code(), ErrorCode::PluginInvalid);

    assert_eq!(plugins.list().await.unwrap(), before);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "skill1 text1");
    env.install_test_plugin(3).await;
    assert_eq!(changes.next().await.unwrap().generation, 2);
}

#[tokio::test]
async fn a_stored_mutation_whose_reply_was_lost_reaches_the_next_request() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    faults.lose_reply(Op::PutCatalog);
    let error = env.tenant.plugins().install(env.files.test_plugin(1)).await.unwrap_err();

    assert_eq!(error.code(), ErrorCode::StoreUnavailable);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "skill1 text1");
}

#[tokio::test]
async fn a_session_that_fails_to_converge_is_reported_and_retries_before_its_request() {
    let (env, faults) = TestEnv::faulty().await;
    let failing = env.session().await;
    let _other = env.session().await;
    failing.start_agent("default").await.unwrap();
    faults.fail(Op::Append.of(failing.id()).with(BINDING_RECORD));
    let report = env.install_test_plugin(1).await;

    assert_eq!((report.converged, report.late), (1, vec![]));
    assert_eq!(report.failed, [failing.id().clone()]);
    assert_eq!(report.diagnostics[0].code, "session-failed");
    assert_eq!(
        bound_markers(&failing).await,
        ["", "skill1 text1"],
        "one agent's failure must not affect other agents"
    );
    assert_eq!(turn_warning_codes(&failing).await, [WarningCode::RefreshFailed]);
    assert_eq!(env.mock.last().markers(), "skill1 text1");
}

#[tokio::test]
async fn a_panic_in_a_refresh_stops_no_other_session_and_loses_no_change() {
    let (env, faults) = TestEnv::faulty().await;
    let failing = env.session().await;
    let other = env.session().await;
    faults.panic(Op::Append.of(failing.id()));

    assert_eq!(env.install_test_plugin(1).await.converged, 1);
    assert_eq!(faults.heal(), 0);
    for session in [failing, other] {
        assert_eq!(env.ask(&session, "Hi").await.markers(), "skill1 text1");
    }
}

#[tokio::test]
async fn nothing_is_sent_if_the_commit_before_a_request_fails() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    faults.fail(Op::Append.with(REQUEST_RECORD));
    let error = session.prompt("Hi").await.unwrap().finish().await.unwrap_err();

    assert_eq!((error.code(), env.mock.requests().len()), (ErrorCode::StoreUnavailable, 0));
}

#[tokio::test]
async fn a_generation_that_yields_the_same_prompt_writes_nothing() {
    let env = TestEnv::start().await;
    env.files.skill("project/.agents", "lint", "@project");
    env.files.agent_file(TENANT, "unused", "Another profile");
    env.tenant.plugins().reload().await.unwrap();
    env.install_test_plugin(1).await;
    let session = env.session().await;
    let first = env.ask(&session, "Hi").await;
    let before = record_count(&session).await;

    let edits: [&dyn Fn() -> _; 3] = [
        &|| env.files.write("plugins/kit/README.md", "A file that no prompt uses"),
        &|| env.files.skill(TENANT, "lint", "@shadowed"),
        &|| env.files.agent_file(TENANT, "unused", "Its template is new, and not its name"),
    ];
    for edit in edits {
        edit();
        let report = env.tenant.plugins().reload().await.unwrap();
        assert_eq!((report.kind, report.converged), (ChangeKind::Catalog, 1));
        let inspection = session.inspect().await.unwrap();
        assert_eq!(inspection.last_seq, before);
        assert_eq!(inspection.agents[0].generation, report.generation);
    }
    assert!(env.ask(&session, "Hi").await.extends(&first));
}

#[tokio::test]
async fn a_mutation_does_not_affect_other_tenants() {
    let env = TestEnv::start().await;
    let other = env.runtime.tenant("other").workspace(env.files.project()).open().await;
    let options = SessionOptions::new(env.files.project());
    let session = other.unwrap().sessions().create(options).await.unwrap();

    assert_eq!(env.install_test_plugin(1).await.converged, 0);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "");
}
