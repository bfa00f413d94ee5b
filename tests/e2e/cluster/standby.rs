//! Failover of the database to a standby that is behind, under a node that keeps running.

use onbook::Session;
use serde_json::{Value, json};

use crate::support::{
    env::TestEnv,
    markers::markers,
    postgres::{Database, Server, eventually},
    program::Program,
};

/// Long enough that the node keeps its sessions while the servers are swapped.
const LEASE: &str = "lease_ms=20000";

/// A node that has installed `a` and then `b`, on a promoted standby that knows only of `a`.
struct FailedOver {
    node: TestEnv,
    /// Its log in the store lacks what the node wrote after the copy.
    ahead: Session,
    /// Its log is the same in the node and in the store, since it was not live when `b` came.
    dormant: Session,
    /// The generation that `b` had.
    lost_generation: u64,
    database: Database,
    _standby: Server,
}

impl FailedOver {
    async fn start() -> Self {
        let primary = Server::new();
        let standby = Server::without_data();
        primary.start();
        let database = primary.database().with_standby(&standby).with(LEASE);
        let node = TestEnv::on_postgres(&database, |it| it).await;
        node.install("a", "@a").await;
        let ahead = node.session().await;
        let dormant = node.session().await;
        node.ask(&ahead, "Kept").await;
        dormant.unload().await;
        // The copy takes a while, and must not have a lease that runs out before it is promoted.
        database.execute("UPDATE nodes SET expires = now() + interval '1 hour'").await;

        standby.copy_from(&primary);
        let lost_generation = node.install("b", "@b").await.generation;
        assert_eq!(node.ask(&ahead, "Lost").await.markers(), "a b");
        primary.crash();
        standby.start();
        standby.promote();
        Self { node, ahead, dormant, lost_generation, database, _standby: standby }
    }

    /// Runs the program in another home, and returns its report.
    async fn mutate_elsewhere(&self, line: &str) -> Value {
        let program = Program::configured(&format!("store = {:?}", self.database.url())).await;
        program.run(line).arg("--json").await.json()
    }

    /// The markers in all that the session sends next. A turn may fail while the node finds the new
    /// primary, or learns that the session's log has gone back.
    async fn next_markers(&self, session: &Session) -> String {
        let earlier = self.node.mock.requests().len();
        eventually(async || session.prompt("Next").await.ok()?.finish().await.ok()).await;
        let sent = self.node.mock.requests().split_off(earlier);
        assert_eq!(sent.len(), 1);
        assert!(!sent[0].texts().contains(&"Lost".to_owned()));
        markers(&format!("{} {}", sent[0].system(), sent[0].texts().join(" ")))
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_running_node_follows_a_catalog_whose_generation_repeats() {
    let cluster = FailedOver::start().await;
    let report = cluster.mutate_elsewhere("plugin disable a").await;
    assert_eq!(report["generation"], cluster.lost_generation);

    // The session's stored prompt has `a`, so it counts as converged only if it has written anew.
    let stored = cluster.node.node(&cluster.database, |it| it).await;
    let stored = stored.tenant.sessions().get(cluster.ahead.id()).unwrap().inspect().await.unwrap();
    let has_change = markers(&stored.agents[0].system_prompt).is_empty();
    assert!(report["converged"] == 0 || has_change, "{report}");
    assert_eq!([&report["late"], &report["failed"]], [&json!([]); 2], "{report}");
    assert_eq!(report["exempt"]["count"], 0);

    let new = cluster.node.session().await;
    for session in [&cluster.ahead, &cluster.dormant, &new] {
        assert_eq!(cluster.next_markers(session).await, "");
    }
    let listed = cluster.node.tenant.plugins().list().await.unwrap().plugins;
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| (it.id.as_str(), it.enabled))),
        [("a", false)]
    );
    assert_eq!(cluster.mutate_elsewhere("plugin enable a").await["converged"], 3);
    assert_eq!(cluster.next_markers(&cluster.ahead).await, "a");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_repeated_generation_is_noticed_by_a_node_that_the_barrier_has_missed() {
    let cluster = FailedOver::start().await;
    cluster.database.execute("DROP SEQUENCE rounds").await;
    let report = cluster.mutate_elsewhere("plugin disable a").await;
    assert_eq!(report["generation"], cluster.lost_generation);
    assert_eq!(report["converged"], 0);
    assert_eq!(report["diagnostics"][0]["code"], "nodes-not-counted");

    for session in [&cluster.dormant, &cluster.ahead] {
        assert_eq!(cluster.next_markers(session).await, "");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_running_node_follows_the_store_back_without_being_told() {
    let cluster = FailedOver::start().await;
    for session in [&cluster.dormant, &cluster.ahead] {
        assert_eq!(cluster.next_markers(session).await, "a");
    }

    let report = cluster.node.install("b", "@b").await;
    assert_eq!((report.generation, report.converged), (cluster.lost_generation, 2));
    assert_eq!(cluster.next_markers(&cluster.ahead).await, "a b");
}
