//! A mutation on one node, and the live sessions of all.

use std::time::Duration;

use futures_util::future::join_all;
use onbook::{Mutation, Report, RuntimeBuilder, Session, SessionId};

use super::{LONG_LEASE, SHORT_LEASE};
use crate::support::{
    marks::marks,
    postgres::{Database, eventually},
    world::World,
};

fn hasty(builder: RuntimeBuilder) -> RuntimeBuilder {
    builder.convergence_timeout(Duration::from_secs(3))
}

async fn sessions(node: &World, count: usize) -> Vec<Session> {
    join_all((0..count).map(|_| node.session())).await
}

fn ids(sessions: &[Session]) -> Vec<SessionId> {
    let mut ids: Vec<_> = sessions.iter().map(|session| session.id().clone()).collect();
    ids.sort();
    ids
}

fn counts(report: Report) -> (usize, Vec<SessionId>, Vec<SessionId>) {
    (report.converged, report.late, report.failed)
}

/// The marks in the prompt that is stored for a session, as `reader` finds it.
async fn bound(reader: &World, session: &Session) -> String {
    let inspection = reader.tenant.sessions().get(session.id()).unwrap().inspect().await.unwrap();
    marks(&inspection.agents[0].system_prompt)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_mutation_returns_when_the_live_sessions_of_all_nodes_have_it() {
    // With these leases no renewal comes, so notices do all the work, and nothing else is sent.
    let database = Database::scratch().with(LONG_LEASE);
    let first = World::on_postgres(&database, |it| it).await;
    let second = first.node(&database, |it| it).await;
    let third = first.node(&database, |it| it).await;
    let all = [sessions(&first, 2).await, sessions(&second, 30).await, sessions(&third, 5).await]
        .concat();
    let dormant = third.session().await;
    dormant.unload().await;
    let stranger =
        second.runtime.tenant("acme").workspace(first.files.project()).open().await.unwrap();
    stranger.sessions().create(second.options()).await.unwrap();
    let mut changes = third.tenant.plugins().changes();

    for text in ["one", "two"] {
        let report = first.install("kit", &format!("@{text}")).await;
        assert_eq!(
            (&report.diagnostics[..], counts(report.clone())),
            (&[][..], (37, vec![], vec![]))
        );
        for session in &all {
            assert_eq!(bound(&first, session).await, text);
        }
        let change = changes.next().await.unwrap();
        assert_eq!((change.generation, change.mutation), (report.generation, Mutation::Elsewhere));
    }
    assert_eq!(bound(&first, &dormant).await, "");
    assert_eq!(counts(second.install("kit", "@two").await), (37, vec![], vec![]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_barrier_works_when_every_notice_is_lost() {
    let (database, proxy) = Database::scratch().proxied();
    proxy.drop_notices();
    let first = World::on_postgres(&database, |it| it).await;
    let second = first.node(&database, |it| it).await;
    let session = second.session().await;
    assert_eq!(counts(first.install("kit", "@one").await), (1, vec![], vec![]));
    assert_eq!(bound(&first, &session).await, "one");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sessions_of_a_node_that_is_cut_off_are_named_and_still_ask_with_the_change() {
    let database = Database::scratch().with(LONG_LEASE);
    let (proxied, proxy) = database.proxied();
    let first = World::on_postgres(&database, hasty).await;
    let second = first.node(&proxied, hasty).await;
    let _near = first.session().await;
    let far = sessions(&second, 3).await;
    proxy.drop_notices();
    proxy.pause();
    assert_eq!(counts(first.install("kit", "@one").await), (1, ids(&far), vec![]));

    // It has heard nothing, and will not renew for minutes.
    proxy.heal();
    assert_eq!(second.ask(&far[0], "Hello").await.marks(), "one");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nobody_waits_for_a_silent_node_that_has_no_session_or_no_lease() {
    for (lease, count) in [(LONG_LEASE, 0), (SHORT_LEASE, 2)] {
        let database = Database::scratch().with(lease);
        let (proxied, proxy) = database.proxied();
        let patient = |it: RuntimeBuilder| it.convergence_timeout(Duration::from_secs(3600));
        let first = World::on_postgres(&database, patient).await;
        let second = first.node(&proxied, patient).await;
        sessions(&second, count).await;
        proxy.cut();
        let report = eventually(async || Some(first.install("kit", "@one").await)).await;
        assert_eq!(counts(report), (0, vec![], vec![]));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_names_its_own_sessions_that_fail_or_are_late() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = World::on_postgres(&database, hasty).await;
    let second = first.node(&database, |it| it).await;
    let far = sessions(&second, 3).await;
    let damaged = far[0].id();
    let damage = format!(
        "INSERT INTO records SELECT slot, last + 1, '' FROM sessions WHERE id = '{damaged}'"
    );
    database.execute(&damage).await;
    let report = first.install("kit", "@one").await;
    assert!(
        report.diagnostics[0].message.contains(&format!("session {damaged} could not converge"))
    );
    assert_eq!(counts(report), (2, vec![], vec![damaged.clone()]));

    // A frozen session writes nothing, so it alone gets past this lock.
    far[0].unload().await;
    far[1].set_plugin_updates(onbook::PluginUpdates::Frozen).await.unwrap();
    let locker = database.client().await;
    locker.batch_execute("BEGIN; LOCK records").await.unwrap();
    assert_eq!(counts(first.install("kit", "@two").await), (1, ids(&far[2..]), vec![]));
    locker.batch_execute("COMMIT").await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_mutation_that_cannot_ask_the_others_says_so_and_stands() {
    let database = Database::scratch();
    let first = World::on_postgres(&database, |it| it).await;
    let second = first.node(&database, |it| it).await;
    let session = second.session().await;
    database.execute("DROP SEQUENCE rounds").await;
    let report = first.install("kit", "@one").await;
    let codes: Vec<_> = report.diagnostics.iter().map(|it| &*it.code).collect();
    assert_eq!(codes, ["nodes-not-counted"]);
    assert_eq!(second.ask(&session, "Hello").await.marks(), "one");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_idle_node_sends_only_its_renewals() {
    let database = Database::scratch().with(SHORT_LEASE);
    let world = World::on_postgres(&database, |it| it).await;
    sessions(&world, 20).await;
    let count =
        "CREATE SEQUENCE beats; ALTER TABLE nodes ADD CHECK (nextval('beats') > 0) NOT VALID";
    database.execute(count).await;
    let cluster = world.runtime.store().cluster().unwrap();
    let before = cluster.statements();
    database.until("(SELECT last_value FROM beats) >= 5").await;
    let sent = cluster.statements() - before;
    let beats: u64 = database.value("SELECT last_value FROM beats").await.parse().unwrap();
    assert!(sent <= beats + 1, "{sent} statements for {beats} renewals");
}
