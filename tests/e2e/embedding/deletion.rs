//! Deleting a tenant while it is in use.

use onbook::{ErrorCode, SessionOptions, StopReason, UsageQuery, UserRole};
use tokio::join;

use super::{
    error_code,
    paused::{PausedEnv, settle},
    plugin,
};
use crate::support::{env::TestEnv, faults::Op, mock::Reply};

#[tokio::test]
async fn deleting_a_tenant_removes_all_its_data_and_frees_its_id() {
    let env = TestEnv::start().await;
    env.files.write("home/tenants/acme/SYSTEM.md", "@system ${plugin_sections}");
    let acme = env.runtime.tenant("acme").open().await.unwrap();
    let options = SessionOptions::new(acme.workspace().unwrap());
    acme.plugins().install_from_memory(plugin("old")).await.unwrap();
    let (secret, _) = acme.tokens().create(UserRole::Admin, None).await.unwrap();
    let session = acme.sessions().create(options.clone()).await.unwrap();
    let other = env.session().await;
    env.install("kept", "@kept").await;
    env.mock.script([Reply::say("Hello").usage(5, 0, 5)]);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "system old");
    assert_eq!(acme.usage(UsageQuery::default()).await.unwrap().len(), 1);
    let gate = env.mock.hold();
    let turn = session.prompt("Again").await.unwrap();
    gate.reached().await;

    let (deleted, ()) = join!(env.runtime.delete_tenant("acme"), acme.deleted());
    deleted.unwrap();
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
    assert!(env.runtime.authenticate(&secret).await.unwrap().is_none());
    assert!(!env.files.path("home/tenants/acme").exists());

    let fresh = env.runtime.tenant("acme").open().await.unwrap();
    let refusals = [
        error_code(session.prompt("Hi").await),
        error_code(session.transcript().await),
        error_code(acme.sessions().create(options.clone()).await),
        error_code(acme.sessions().list(None, 1).await),
        error_code(acme.plugins().install_from_memory(plugin("late")).await),
        error_code(acme.plugins().disable("old").await),
        error_code(acme.plugins().list().await),
        error_code(acme.tokens().create(UserRole::Admin, None).await),
        error_code(acme.tokens().list().await),
        error_code(acme.usage(UsageQuery::default()).await),
    ];
    assert_eq!(refusals, [Some(ErrorCode::TenantDeleted); 10]);
    assert!(fresh.sessions().list(None, 1).await.unwrap().is_empty());
    assert!(fresh.usage(UsageQuery::default()).await.unwrap().is_empty());
    assert_eq!(env.ask(&fresh.sessions().create(options).await.unwrap(), "Hi").await.markers(), "");
    assert_eq!(env.ask(&other, "Hi").await.markers(), "kept");
}

#[tokio::test]
async fn a_configured_workspace_is_kept_even_inside_the_tenants_folder() {
    let env = TestEnv::start().await;
    for folder in ["elsewhere", "home/tenants/acme/workspace", "home/tenants/acme/repos/one"] {
        let work = env.files.write(format!("{folder}/work.txt"), "");
        let others = ["SYSTEM.md", "repos/two/a"]
            .map(|it| env.files.write(format!("home/tenants/acme/{it}"), ""));
        env.runtime.tenant("acme").workspace(env.files.path(folder)).open().await.unwrap();
        env.runtime.delete_tenant("acme").await.unwrap();
        assert_eq!((work.exists(), others.map(|it| it.exists())), (true, [false; 2]), "{folder}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn symlink_targets_in_the_tenants_folder_are_kept() {
    let env = TestEnv::start().await;
    let kept = env.files.write("elsewhere/work.txt", "");
    let link = env.files.write("home/tenants/acme/SYSTEM.md", "").with_file_name("workspace");
    std::os::unix::fs::symlink(kept.parent().unwrap(), &link).unwrap();
    env.runtime.delete_tenant("acme").await.unwrap();
    assert_eq!((kept.exists(), link.exists()), (true, false));
}

#[tokio::test]
async fn another_process_never_sends_the_deleted_tenants_plugins() {
    for (fresh, expected) in [(None, ""), (Some(plugin("new")), "new")] {
        let env = TestEnv::start().await;
        let other = env.second_process().await;
        for id in ["a", "b", "c"] {
            other.tenant.plugins().install_from_memory(plugin(id)).await.unwrap();
        }
        let live = other.session().await;
        env.runtime.delete_tenant("default").await.unwrap();
        if let Some(fresh) = fresh {
            let tenant = env.runtime.tenant("default").open().await.unwrap();
            tenant.plugins().install_from_memory(fresh).await.unwrap();
        }
        live.prompt("Hi").await.unwrap().finish().await.unwrap_err();
        assert_eq!(error_code(live.prompt("Hi").await), Some(ErrorCode::SessionNotFound));
        assert!(other.mock.requests().is_empty());
        assert_eq!(other.ask(&other.session().await, "Hi").await.markers(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn deletion_waits_for_running_writes_and_open_waits_for_deletion() {
    PausedEnv::run(
        |_| {},
        async |env| {
            let old = env.tenant("acme").await;
            let hold = env.faults.hold(Op::PutCatalog);
            let plugins = old.plugins();
            let deletion = async {
                hold.reached().await;
                // The deletion must continue after its caller is dropped.
                tokio::select! {
                    _ = env.runtime.delete_tenant("acme") => panic!("the deletion did not wait for the commit"),
                    () = settle() => {}
                }
                join!(env.tenant("acme"), async {
                    settle().await;
                    hold.release();
                })
            };
            let (_, (fresh, ())) = join!(plugins.install_from_memory(plugin("late")), deletion);
            assert!(fresh.plugins().list().await.unwrap().plugins.is_empty());
        },
    )
    .await;
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn the_program_deletes_a_tenant_only_when_it_is_confirmed() {
    let file = "tenants.acme.workspace = 'tenants/acme/repo'";
    let onbook = crate::support::program::Program::configured(file).await;
    let work = onbook.files.write("home/tenants/acme/repo/work.txt", "");
    onbook.run("run hi --tenant acme --cwd").arg(work.parent().unwrap()).await.ok();
    let count =
        async || onbook.run("session list --tenant acme --json").await.ok().matches("cwd").count();
    assert_eq!((onbook.run("tenant delete acme").await.status, count().await), (Some(2), 1));
    assert_eq!(onbook.run("tenant delete acme --yes").await.ok(), "Deleted tenant acme.\n");
    assert_eq!((count().await, work.exists()), (0, true));
}
