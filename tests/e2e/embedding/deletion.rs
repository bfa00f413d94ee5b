//! Deleting a tenant while it is in use.

use onbook::{ErrorCode, SessionOptions, StopReason, UsageQuery, UserRole};
use tokio::join;

use super::{
    code,
    paused::{Paused, settle},
    plugin,
};
use crate::support::{faults::Op, mock::Reply, world::World};

#[tokio::test]
async fn all_that_it_had_goes_and_its_id_starts_afresh() {
    let world = World::start().await;
    world.files.write("home/tenants/acme/SYSTEM.md", "@system ${plugin_sections}");
    let acme = world.runtime.tenant("acme").open().await.unwrap();
    let options = SessionOptions::new(acme.workspace().unwrap());
    acme.plugins().install_from_memory(plugin("old")).await.unwrap();
    let (secret, _) = acme.tokens().create(UserRole::Admin, None).await.unwrap();
    let session = acme.sessions().create(options.clone()).await.unwrap();
    let other = world.session().await;
    world.install("kept", "@kept").await;
    world.mock.script([Reply::say("Hello").usage(5, 0, 5)]);
    assert_eq!(world.ask(&session, "Hi").await.marks(), "system old");
    assert_eq!(acme.usage(UsageQuery::default()).await.unwrap().len(), 1);
    let gate = world.mock.hold();
    let turn = session.prompt("Again").await.unwrap();
    gate.reached().await;

    let (deleted, ()) = join!(world.runtime.delete_tenant("acme"), acme.deleted());
    deleted.unwrap();
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
    assert!(world.runtime.authenticate(&secret).await.unwrap().is_none());
    assert!(!world.files.path("home/tenants/acme").exists());

    let fresh = world.runtime.tenant("acme").open().await.unwrap();
    let refusals = [
        code(session.prompt("Hi").await),
        code(session.transcript().await),
        code(acme.sessions().create(options.clone()).await),
        code(acme.sessions().list(None, 1).await),
        code(acme.plugins().install_from_memory(plugin("late")).await),
        code(acme.plugins().disable("old").await),
        code(acme.plugins().list().await),
        code(acme.tokens().create(UserRole::Admin, None).await),
        code(acme.tokens().list().await),
        code(acme.usage(UsageQuery::default()).await),
    ];
    assert_eq!(refusals, [Some(ErrorCode::TenantDeleted); 10]);
    assert!(fresh.sessions().list(None, 1).await.unwrap().is_empty());
    assert!(fresh.usage(UsageQuery::default()).await.unwrap().is_empty());
    assert_eq!(world.ask(&fresh.sessions().create(options).await.unwrap(), "Hi").await.marks(), "");
    assert_eq!(world.ask(&other, "Hi").await.marks(), "kept");
}

#[tokio::test]
async fn a_workspace_that_the_host_named_stays_even_in_the_tenants_folder() {
    let world = World::start().await;
    for folder in ["elsewhere", "home/tenants/acme/workspace", "home/tenants/acme/repos/one"] {
        let work = world.files.write(format!("{folder}/work.txt"), "");
        let others = ["SYSTEM.md", "repos/two/a"]
            .map(|it| world.files.write(format!("home/tenants/acme/{it}"), ""));
        world.runtime.tenant("acme").workspace(world.files.path(folder)).open().await.unwrap();
        world.runtime.delete_tenant("acme").await.unwrap();
        assert_eq!((work.exists(), others.map(|it| it.exists())), (true, [false; 2]), "{folder}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn what_a_link_in_its_folder_leads_to_stays() {
    let world = World::start().await;
    let kept = world.files.write("elsewhere/work.txt", "");
    let link = world.files.write("home/tenants/acme/SYSTEM.md", "").with_file_name("workspace");
    std::os::unix::fs::symlink(kept.parent().unwrap(), &link).unwrap();
    world.runtime.delete_tenant("acme").await.unwrap();
    assert_eq!((kept.exists(), link.exists()), (true, false));
}

#[tokio::test]
async fn another_process_never_tells_the_model_the_deleted_plugins() {
    for (fresh, expected) in [(None, ""), (Some(plugin("new")), "new")] {
        let world = World::start().await;
        let other = world.neighbour().await;
        for id in ["a", "b", "c"] {
            other.tenant.plugins().install_from_memory(plugin(id)).await.unwrap();
        }
        let live = other.session().await;
        world.runtime.delete_tenant("default").await.unwrap();
        if let Some(fresh) = fresh {
            let tenant = world.runtime.tenant("default").open().await.unwrap();
            tenant.plugins().install_from_memory(fresh).await.unwrap();
        }
        live.prompt("Hi").await.unwrap().finish().await.unwrap_err();
        assert_eq!(code(live.prompt("Hi").await), Some(ErrorCode::SessionNotFound));
        assert!(other.mock.requests().is_empty());
        assert_eq!(other.ask(&other.session().await, "Hi").await.marks(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_under_way_does_not_outlive_it_and_an_opener_waits_for_it() {
    Paused::run(
        |_| {},
        async |it| {
            let old = it.tenant("acme").await;
            let hold = it.faults.hold(Op::PutCatalog);
            let plugins = old.plugins();
            let deletion = async {
                hold.reached().await;
                // Whoever asked for it need not stay.
                tokio::select! {
                    _ = it.runtime.delete_tenant("acme") => panic!("it did not wait"),
                    () = settle() => {}
                }
                join!(it.tenant("acme"), async {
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
