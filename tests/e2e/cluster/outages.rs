//! Database outages and recovery.

use onbook::{ErrorCode, Result, Session};
use onbook_actors::ports::{Cluster, LeaseState, Store, StoreError};

use super::{SHORT_LEASE, batch, key, prompts, records};
use crate::support::{
    chat::error_code,
    env::TestEnv,
    postgres::{Database, Proxy, Server, eventually},
};

async fn say(session: &Session, prompt: &str) -> Result<()> {
    session.prompt(prompt).await?.finish().await.map(drop)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_outage_fails_operations_and_the_node_recovers() {
    for fail in [Proxy::cut, Proxy::pause] {
        let (database, proxy) = Database::scratch().with(SHORT_LEASE).proxied();
        let env = TestEnv::on_postgres(&database, |it| it).await;
        let session = env.session().await;
        say(&session, "Before").await.unwrap();

        fail(&proxy);
        let sessions = env.tenant.sessions();
        let plugins = env.tenant.plugins();
        let (mode, ready, listed, created) = tokio::join!(
            session.set_mode("plan"),
            env.runtime.check_store(),
            plugins.list(),
            sessions.create(env.options())
        );
        let result = say(&session, "During").await;
        for error in [mode.err(), ready.err(), listed.err(), created.err(), result.err()] {
            let error = error.unwrap();
            assert_eq!(error.code(), ErrorCode::StoreUnavailable);
            // The store must time out before the runtime's much longer deadline does.
            assert!(!error.to_string().contains("within 60s"), "{error}");
        }
        assert_eq!(env.mock.requests().len(), 1);

        proxy.heal();
        eventually(async || env.runtime.check_store().await.ok()).await;
        say(&session, "After").await.unwrap();
        let mut texts = prompts(&session).await;
        texts.retain(|text| !text.contains("Mode: plan"));
        assert_eq!(texts, ["Before", "After"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_prompt_whose_outcome_is_unknown_is_stored_once() {
    let (database, proxy) = Database::scratch().with(SHORT_LEASE).proxied();
    let env = TestEnv::on_postgres(&database, |it| it).await;
    let session = env.session().await;
    proxy.cut_at_reply_to("Doubted");
    assert_eq!(error_code(say(&session, "Doubted").await), ErrorCode::StoreUnavailable);
    assert!(env.mock.requests().is_empty());

    proxy.heal();
    eventually(async || env.tenant.sessions().open(session.id()).await.ok()).await;
    say(&session, "Sure").await.unwrap();
    assert_eq!(prompts(&session).await, ["Doubted", "Sure"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn after_a_database_crash_nodes_get_one_lease_period_to_reconnect() {
    let server = Server::new();
    server.start();
    let database = server.database().with("lease_ms=4000");
    let (proxied, proxy) = database.proxied();
    let slow = proxied.connect().await;
    let dead = database.proxied();
    let lease = slow.create(&key("a"), batch(0, "1")).await.unwrap();
    let term = slow.term();
    let dying = dead.0.connect().await;
    let quick = database.connect().await;
    dying.create(&key("b"), batch(0, "1")).await.unwrap();

    server.crash();
    proxy.cut();
    dead.1.cut();
    let has_lapsed =
        |node: &onbook::Postgres| node.lease_state(node.term()) == LeaseState::Doubtful;
    eventually(async || [&slow, &dying, &quick].into_iter().all(has_lapsed).then_some(())).await;
    server.start();

    // Neither the first node to reconnect nor a new node may take these sessions yet.
    eventually(async || (!has_lapsed(&quick)).then_some(())).await;
    assert_eq!(database.connect().await.claim(&key("a")).await, Err(StoreError::Owned));
    proxy.heal();
    eventually(async || quick.claim(&key("b")).await.ok()).await;
    assert_eq!(slow.lease_state(term), LeaseState::Held);
    slow.append(&key("a"), lease, batch(1, "2")).await.unwrap();
    assert_eq!(records(&quick, "a").await, "1 2");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_reconnecting_node_does_not_take_sessions_from_other_partitioned_nodes() {
    let database = Database::scratch().with(SHORT_LEASE);
    let (first, to_first) = database.proxied();
    let (second, to_second) = database.proxied();
    let first = first.connect().await;
    let second = second.connect().await;
    let lease = second.create(&key("a"), batch(0, "1")).await.unwrap();
    to_first.cut();
    to_second.cut();
    database.until("NOT EXISTS (SELECT FROM nodes WHERE expires > now())").await;

    to_first.heal();
    database.until("EXISTS (SELECT FROM nodes WHERE expires > now())").await;
    to_second.heal();
    eventually(async || (second.lease_state(second.term()) == LeaseState::Held).then_some(()))
        .await;
    assert_eq!(first.claim(&key("a")).await, Err(StoreError::Owned));
    second.append(&key("a"), lease, batch(1, "2")).await.unwrap();
}
