//! Leases keep one owner per session while nodes pause, die and shut down.

use std::{
    pin::pin,
    slice,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::Duration,
};

use onbook::{
    Approval, Effect, ErrorCode, Event, HookError, RuntimeBuilder, Session, Tool, ToolContext,
    ToolOutput, async_trait,
};
use onbook_actors::ports::{Cluster, LeaseState, Store, StoreError};
use tokio::{sync::watch, time::timeout};

use super::{LONG_LEASE, SHORT_LEASE, batch, key, key_of, prompts, records};
use crate::support::{
    chat::error_code,
    env::TestEnv,
    mock::Reply,
    postgres::{Database, Proxy, eventually},
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A tool that counts its calls and blocks each until `released` is set.
#[derive(Clone)]
struct CountingTool {
    effect: Effect,
    calls: Arc<watch::Sender<usize>>,
    released: Arc<watch::Sender<bool>>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NoArgs {}

#[async_trait]
impl Tool for CountingTool {
    type Args = NoArgs;

    fn name(&self) -> &str {
        "count"
    }

    fn description(&self) -> &str {
        "Counts."
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    async fn call(&self, _: NoArgs, _: &ToolContext) -> Result<ToolOutput, HookError> {
        self.calls.send_modify(|calls| *calls += 1);
        self.released.subscribe().wait_for(|it| *it).await?;
        Ok("counted".into())
    }
}

/// Two nodes and a session on the first, which reaches the database through a proxy.
struct TwoNodes {
    database: Database,
    first: TestEnv,
    second: TestEnv,
    session: Session,
    counter: CountingTool,
    proxy: Proxy,
}

impl TwoNodes {
    async fn start(effect: Effect) -> Self {
        let database = Database::scratch().with(SHORT_LEASE);
        let (proxied, proxy) = database.proxied();
        let counter = CountingTool { effect, calls: Arc::default(), released: Arc::default() };
        let tool = counter.clone();
        let setup = move |builder: RuntimeBuilder| builder.tool(tool.clone());
        let first = TestEnv::on_postgres(&proxied, setup.clone()).await;
        let second = first.node(&database, setup).await;
        Self { session: first.session().await, database, first, second, counter, proxy }
    }

    async fn start_counting(&self) -> onbook::Turn {
        self.first.mock.script([Reply::call("count", "{}")]);
        let mut turn = self.session.prompt("Count").await.unwrap();
        loop {
            match turn.next().await.unwrap() {
                Event::Permission(permission) => permission.answer(Approval::AllowOnce),
                Event::ToolStarted(_) => break,
                _ => {}
            }
        }
        self.counter.calls.subscribe().wait_for(|calls| *calls == 1).await.unwrap();
        turn
    }

    async fn take_over(&self) -> Session {
        let sessions = self.second.tenant.sessions();
        eventually(async || sessions.open(self.session.id()).await.ok()).await
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_store_fences_a_writer_that_was_paused_past_its_lease() {
    let database = Database::scratch();
    let stale = database.with(LONG_LEASE).connect().await;
    let new_owner = database.with(SHORT_LEASE).connect().await;
    let old = stale.create(&key("a"), batch(0, "1")).await.unwrap();
    let term = stale.term();
    assert_eq!(new_owner.claim(&key("a")).await, Err(StoreError::Owned));
    database.execute(&format!("UPDATE nodes SET expires = now() WHERE id = {term}")).await;
    let new = eventually(async || new_owner.claim(&key("a")).await.ok()).await;

    assert_eq!(
        stale.lease_state(term),
        LeaseState::Held,
        "the lease has not expired by the node's own clock"
    );
    assert_eq!(stale.append(&key("a"), old, batch(1, "stale")).await, Err(StoreError::Fenced));
    new_owner.append(&key("a"), new, batch(1, "2")).await.unwrap();
    assert_eq!(records(&new_owner, "a").await, "1 2");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_paused_during_an_answer_loses_the_session_and_recovers() {
    let pair = TwoNodes::start(Effect::Read).await;
    let TwoNodes { first, second, session, proxy, .. } = &pair;
    first.mock.script([Reply::say("A stale answer")]);
    let gate = first.mock.hold();
    let turn = session.prompt("One").await.unwrap();
    gate.reached().await;
    proxy.pause();
    gate.release();

    let inherited = pair.take_over().await;
    second.ask(&inherited, "Two").await;
    assert_eq!(error_code(session.transcript().await), ErrorCode::StoreUnavailable);
    proxy.heal();
    assert!(turn.finish().await.is_err());
    eventually(async || {
        (error_code(session.prompt("No").await) == ErrorCode::SessionOwned).then_some(())
    })
    .await;
    assert_eq!(prompts(session).await, ["One", "Two"]);

    inherited.unload().await;
    first.ask(session, "Three").await;
    assert_eq!(prompts(&inherited).await, ["One", "Two", "Three"]);
    assert!(!session.export().await.unwrap().contains("stale"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_live_owner_keeps_its_session_during_a_call_longer_than_its_lease() {
    let pair = TwoNodes::start(Effect::Read).await;
    let turn = pair.start_counting().await;
    let end = pair.database.value("SELECT now() + interval '6 s'").await;
    let sessions = pair.second.tenant.sessions();
    let is_over = format!("now() > '{end}'");
    eventually(async || {
        assert_eq!(error_code(sessions.open(pair.session.id()).await), ErrorCode::SessionOwned);
        (pair.database.value(&is_over).await == "true").then_some(())
    })
    .await;
    pair.counter.released.send_replace(true);
    turn.finish().await.unwrap();
    assert_eq!(pair.first.mock.last().results(), ["counted"]);
    assert_eq!(*pair.counter.calls.borrow(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_call_whose_node_is_gone_is_marked_interrupted_and_not_run_again() {
    let pair = TwoNodes::start(Effect::Write).await;
    let turn = pair.start_counting().await;
    pair.proxy.cut();
    let results = pair.second.ask(&pair.take_over().await, "Go on").await.results();
    assert!(
        matches!(&results[..], [it] if it.contains("interrupted") && it.contains("may or may not")),
        "{results:?}"
    );
    assert_eq!(*pair.counter.calls.borrow(), 1);

    // The old owner gets no requests and its other reads fail, but it must still stop the tool when
    // it learns that the lease is lost.
    pair.database.execute("DROP TABLE catalogs").await;
    pair.proxy.heal();
    assert_eq!(error_code(timeout(TIMEOUT, turn.finish()).await.unwrap()), ErrorCode::SessionOwned);
    timeout(TIMEOUT, pair.counter.released.closed()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_with_a_doubtful_lease_starts_no_tool_call() {
    let pair = TwoNodes::start(Effect::Write).await;
    pair.counter.released.send_replace(true);
    pair.first.mock.script([Reply::call("count", "{}")]);
    let mut turn = pair.session.prompt("Count").await.unwrap();
    let permission = loop {
        if let Event::Permission(permission) = turn.next().await.unwrap() {
            break permission;
        }
    };
    pair.proxy.cut();
    pair.take_over().await;
    permission.answer(Approval::AllowOnce);
    pair.proxy.heal();
    assert_eq!(error_code(timeout(TIMEOUT, turn.finish()).await.unwrap()), ErrorCode::SessionOwned);
    assert_eq!((*pair.counter.calls.borrow(), pair.first.mock.requests().len()), (0, 1));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_owner_can_be_located_until_it_shuts_down() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = TestEnv::on_postgres(&database, |it| it).await;
    let second = first.node(&database, |it| it).await;
    let session = first.session().await;
    let ours = first.runtime.store().cluster().unwrap();
    let theirs = second.runtime.store().cluster().unwrap();
    let key = key_of(&session);
    let locate = async |from: &dyn Cluster| {
        let mut owners = from.owners(&key.tenant, slice::from_ref(&key.session)).await.unwrap();
        owners.pop().map(|(_, address)| address)
    };
    assert_eq!(locate(theirs).await, Some(None));
    ours.advertise("first.test:1").await.unwrap();
    assert_eq!(locate(theirs).await, Some(Some("first.test:1".into())));
    assert_eq!(locate(ours).await, None);

    first.runtime.shutdown().await.unwrap();
    assert_eq!(locate(theirs).await, None);
    second.ask(&second.reopen(&session).await, "Hello").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_session_is_released_when_its_actor_panics() {
    /// A waker that panics inside the actor when the actor delivers an event.
    struct PanickingWaker;

    impl Wake for PanickingWaker {
        fn wake(self: Arc<Self>) {
            panic!("a waker's panic");
        }
    }

    let database = Database::scratch().with(LONG_LEASE);
    let first = TestEnv::on_postgres(&database, |it| it).await;
    let second = first.node(&database, |it| it).await;
    let session = first.session().await;
    let mut updates = session.subscribe().await.unwrap();
    let update = pin!(updates.next());
    let waker = Waker::from(Arc::new(PanickingWaker));
    assert!(update.poll(&mut Context::from_waker(&waker)).is_pending());
    assert!(session.set_mode("plan").await.is_err());

    let sessions = second.tenant.sessions();
    let inherited = eventually(async || sessions.open(session.id()).await.ok()).await;
    assert_eq!(inherited.summary().await.unwrap().mode.as_str(), "plan");
}
