//! The convergence barrier across nodes.

use std::time::Duration;

use futures_util::future::join_all;
use onbook::{Mutation, Report, RuntimeBuilder, Session, SessionId};

use super::{LONG_LEASE, SHORT_LEASE};
use crate::support::{
    env::TestEnv,
    markers::markers,
    postgres::{Database, eventually},
};

fn short_timeout(builder: RuntimeBuilder) -> RuntimeBuilder {
    builder.convergence_timeout(Duration::from_secs(3))
}

async fn sessions(node: &TestEnv, count: usize) -> Vec<Session> {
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

/// The markers in a session's stored system prompt, read through `reader`.
async fn bound_markers(reader: &TestEnv, session: &Session) -> String {
    let inspection = reader.tenant.sessions().get(session.id()).unwrap().inspect().await.unwrap();
    markers(&inspection.agents[0].system_prompt)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_mutation_waits_for_live_sessions_on_all_nodes() {
    // Long leases are never renewed during the test, so only notifications can deliver the change.
    let database = Database::scratch().with(LONG_LEASE);
    let first = TestEnv::on_postgres(&database, |it| it).await;
    let second = first.node(&database, |it| it).await;
    let third = first.node(&database, |it| it).await;
    let all = [sessions(&first, 2).await, sessions(&second, 30).await, sessions(&third, 5).await]
        .concat();
    let dormant = third.session().await;
    dormant.unload().await;
    let other_tenant =
        second.runtime.tenant("acme").workspace(first.files.project()).open().await.unwrap();
    other_tenant.sessions().create(second.options()).await.unwrap();
    let mut changes = third.tenant.plugins().changes();

    for text in ["one", "two"] {
        let report = first.install("kit", &format!("@{text}")).await;
        assert_eq!(
            (&report.diagnostics[..], counts(report.clone())),
            (&[][..], (37, vec![], vec![]))
        );
        for session in &all {
            assert_eq!(bound_markers(&first, session).await, text);
        }
        let change = changes.next().await.unwrap();
        assert_eq!((change.generation, change.mutation), (report.generation, Mutation::Elsewhere));
    }
    assert_eq!(bound_markers(&first, &dormant).await, "");
    assert_eq!(counts(second.install("kit", "@two").await), (37, vec![], vec![]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_barrier_works_when_every_notification_is_lost() {
    let (database, proxy) = Database::scratch().proxied();
    proxy.drop_notices();
    let first = TestEnv::on_postgres(&database, |it| it).await;
    let second = first.node(&database, |it| it).await;
    let session = second.session().await;
    assert_eq!(counts(first.install("kit", "@one").await), (1, vec![], vec![]));
    assert_eq!(bound_markers(&first, &session).await, "one");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sessions_of_a_partitioned_node_are_reported_late_and_still_get_the_change() {
    let database = Database::scratch().with(LONG_LEASE);
    let (proxied, proxy) = database.proxied();
    let first = TestEnv::on_postgres(&database, short_timeout).await;
    let second = first.node(&proxied, short_timeout).await;
    let _local = first.session().await;
    let remote = sessions(&second, 3).await;
    proxy.drop_notices();
    proxy.pause();
    assert_eq!(counts(first.install("kit", "@one").await), (1, ids(&remote), vec![]));

    // The second node has missed the notification, and will not renew its lease for minutes.
    proxy.heal();
    assert_eq!(second.ask(&remote[0], "Hello").await.markers(), "one");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_barrier_ignores_a_silent_node_without_sessions_or_a_lease() {
    for (lease, count) in [(LONG_LEASE, 0), (SHORT_LEASE, 2)] {
        let database = Database::scratch().with(lease);
        let (proxied, proxy) = database.proxied();
        let long_timeout = |it: RuntimeBuilder| it.convergence_timeout(Duration::from_secs(3600));
        let first = TestEnv::on_postgres(&database, long_timeout).await;
        let second = first.node(&proxied, long_timeout).await;
        sessions(&second, count).await;
        proxy.cut();
        let report = eventually(async || Some(first.install("kit", "@one").await)).await;
        assert_eq!(counts(report), (0, vec![], vec![]));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn remote_sessions_that_fail_or_are_late_are_reported() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = TestEnv::on_postgres(&database, short_timeout).await;
    let second = first.node(&database, |it| it).await;
    let remote = sessions(&second, 3).await;
    let damaged = remote[0].id();
    let damage = format!(
        "INSERT INTO records SELECT slot, last + 1, '' FROM sessions WHERE id = '{damaged}'"
    );
    database.execute(&damage).await;
    let report = first.install("kit", "@one").await;
    assert!(
        report.diagnostics[0].message.contains(&format!("session {damaged} could not converge"))
    );
    assert_eq!(counts(report), (2, vec![], vec![damaged.clone()]));

    // A frozen session writes nothing, so only it answers despite this lock.
    remote[0].unload().await;
    remote[1].set_plugin_updates(onbook::PluginUpdates::Frozen).await.unwrap();
    let lock_holder = database.client().await;
    lock_holder.batch_execute("BEGIN; LOCK records").await.unwrap();
    let report = first.install("kit", "@two").await;
    let exempt =
        Vec::from_iter(report.exempt.sessions.iter().map(|it| (&it.session_id, it.reason)));
    assert_eq!(exempt, [(remote[1].id(), onbook::ExemptReason::Frozen)]);
    assert_eq!(counts(report), (0, ids(&remote[2..]), vec![]));
    lock_holder.batch_execute("COMMIT").await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_mutation_succeeds_with_a_diagnostic_if_other_nodes_cannot_be_counted() {
    let database = Database::scratch();
    let first = TestEnv::on_postgres(&database, |it| it).await;
    let second = first.node(&database, |it| it).await;
    let session = second.session().await;
    database.execute("DROP SEQUENCE rounds").await;
    let report = first.install("kit", "@one").await;
    let codes: Vec<_> = report.diagnostics.iter().map(|it| &*it.code).collect();
    assert_eq!(codes, ["nodes-not-counted"]);
    assert_eq!(second.ask(&session, "Hello").await.markers(), "one");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_idle_node_sends_only_lease_renewals() {
    let database = Database::scratch().with(SHORT_LEASE);
    let env = TestEnv::on_postgres(&database, |it| it).await;
    sessions(&env, 20).await;
    let count =
        "CREATE SEQUENCE beats; ALTER TABLE nodes ADD CHECK (nextval('beats') > 0) NOT VALID";
    database.execute(count).await;
    let cluster = env.runtime.store().cluster().unwrap();
    let before = cluster.statements();
    database.until("(SELECT last_value FROM beats) >= 5").await;
    let sent = cluster.statements() - before;
    let renewals: u64 = database.value("SELECT last_value FROM beats").await.parse().unwrap();
    assert!(sent <= renewals + 1, "{sent} statements for {renewals} renewals");
}
