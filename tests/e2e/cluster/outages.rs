//! Losing the database, and getting it back.

use onbook::{ErrorCode, Result, Session};
use onbook_actors::ports::{Cluster, LeaseState, Store, StoreError};

use super::{SHORT_LEASE, batch, key, prompts, records};
use crate::support::{
    chat::code,
    postgres::{Database, Proxy, Server, eventually},
    world::World,
};

async fn say(session: &Session, prompt: &str) -> Result<()> {
    session.prompt(prompt).await?.finish().await.map(drop)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_cut_or_silent_database_fails_operations_and_the_node_heals_by_itself() {
    for fail in [Proxy::cut, Proxy::pause] {
        let (database, proxy) = Database::scratch().with(SHORT_LEASE).proxied();
        let world = World::on_postgres(&database, |it| it).await;
        let session = world.session().await;
        say(&session, "Before").await.unwrap();

        fail(&proxy);
        let sessions = world.tenant.sessions();
        let plugins = world.tenant.plugins();
        let (mode, ready, listed, created) = tokio::join!(
            session.set_mode("plan"),
            world.runtime.check_store(),
            plugins.list(),
            sessions.create(world.options())
        );
        let said = say(&session, "During").await;
        for error in [mode.err(), ready.err(), listed.err(), created.err(), said.err()] {
            let error = error.unwrap();
            assert_eq!(error.code(), ErrorCode::StoreUnavailable);
            // The runtime's own deadline is far longer, and must not be what ended the wait.
            assert!(!error.to_string().contains("within 60s"), "{error}");
        }
        assert_eq!(world.mock.requests().len(), 1);

        proxy.heal();
        eventually(async || world.runtime.check_store().await.ok()).await;
        say(&session, "After").await.unwrap();
        let mut said = prompts(&session).await;
        said.retain(|text| !text.contains("Mode: plan"));
        assert_eq!(said, ["Before", "After"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_prompt_whose_outcome_is_unknown_is_stored_once() {
    let (database, proxy) = Database::scratch().with(SHORT_LEASE).proxied();
    let world = World::on_postgres(&database, |it| it).await;
    let session = world.session().await;
    proxy.cut_at_reply_to("Doubted");
    assert_eq!(code(say(&session, "Doubted").await), ErrorCode::StoreUnavailable);
    assert!(world.mock.requests().is_empty());

    proxy.heal();
    eventually(async || world.tenant.sessions().open(session.id()).await.ok()).await;
    say(&session, "Sure").await.unwrap();
    assert_eq!(prompts(&session).await, ["Doubted", "Sure"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn after_a_crash_of_the_database_a_live_node_has_a_lease_in_which_to_return() {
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

    // Neither a node that is back first nor a new one may take them yet.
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
async fn a_node_that_was_cut_off_itself_robs_nobody_on_its_return() {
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
