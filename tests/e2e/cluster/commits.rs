//! Group commit, with several nodes and network faults.

use std::pin::pin;

use futures_util::{FutureExt, future::join_all};
use onbook::TenantId;
use onbook_actors::ports::{
    Batch, Cluster, ListQuery, SessionKey, Store,
    StoreError::{CatalogMoved, Exists, Fenced, Full, Owned, Unavailable, Uncertain},
    StoredCatalog, StoredListing,
};

use super::{LONG_LEASE, SHORT_LEASE, batch, key, records};
use crate::support::postgres::{Database, eventually};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn queued_writes_share_a_statement_and_succeed_or_fail_independently() {
    let database = Database::scratch().with(LONG_LEASE);
    let store = database.connect().await;
    let keys: Vec<_> = (0..1000).map(|n| key(&format!("s{n}"))).collect();
    let leases = join_all(keys.iter().map(|key| store.create(key, batch(0, "1")))).await;
    let catalog = StoredCatalog { generation: 1, body: String::new() };
    store.put_catalog(&TenantId::default(), catalog, vec![]).await.unwrap();

    // The first append waits for this lock, so all the others are waiting by the time it ends.
    let lock_holder = database.client().await;
    let before = store.statements();
    lock_holder.batch_execute("BEGIN; LOCK records").await.unwrap();
    let append = |n: usize| {
        let (after, generation) = [(1, 1), (2, 1), (1, 0)][n % 3];
        let batch = Batch { generation: Some(generation), ..batch(after, "2") };
        store.append(&keys[n], leases[n].clone().unwrap(), batch)
    };
    let mut appends: Vec<_> = (0..1000).map(append).collect();
    for append in &mut appends {
        assert_eq!(tokio::task::unconstrained(append).now_or_never(), None);
    }
    lock_holder.batch_execute("COMMIT").await.unwrap();

    let expected = [Ok(()), Err(Fenced), Err(CatalogMoved)].into_iter().cycle().take(1000);
    assert_eq!(join_all(appends).await, expected.collect::<Vec<_>>());
    assert!(store.statements() - before <= 2, "{}", store.statements() - before);
    assert_eq!(database.value("SELECT count(*) FROM records WHERE seq > 1").await, "334");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_damaged_session_does_not_fail_the_rest_of_its_group() {
    let database = Database::scratch();
    let store = database.connect().await;
    let keys: Vec<_> = (0..50).map(|n| key(&format!("s{n}"))).collect();
    let leases = join_all(keys.iter().map(|key| store.create(key, batch(0, "1")))).await;
    database.execute("INSERT INTO records SELECT slot, 2, '' FROM sessions WHERE id = 's30'").await;

    let appends =
        keys.iter().zip(leases).map(|(key, it)| store.append(key, it.unwrap(), batch(1, "2")));
    let failed = join_all(appends).await.into_iter().enumerate().filter(|(_, it)| it.is_err());
    assert!(matches!(failed.collect::<Vec<_>>()[..], [(30, Err(Unavailable(_)))]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn concurrent_nodes_respect_the_quota_and_never_deadlock() {
    let database = Database::scratch();
    let nodes = join_all((0..3).map(|_| database.connect())).await;
    let keys = (0..600).map(|n| SessionKey {
        tenant: format!("t{}", n % 6).parse().unwrap(),
        ..key(&format!("s{n}"))
    });
    let keys: Vec<_> = keys.collect();
    let race = nodes.iter().zip(1..).map(async |(node, seed)| {
        let mut keys = keys.clone();
        let mut random = fastrand::Rng::with_seed(seed);
        random.shuffle(&mut keys);
        let mut made = 0;
        for wave in keys.chunks(40) {
            let texts = |_| (0..3).map(|_| random.u8(..40).to_string().into()).collect();
            let work = wave.iter().zip((0..40).map(texts)).map(async |(key, texts)| {
                let batch = Batch { texts, max_sessions: Some(70), ..batch(0, "1") };
                let (lease, is_new) = match node.create(key, batch).await {
                    Err(Exists) => (node.claim(key).await, false),
                    created => (created.clone(), created.is_ok()),
                };
                match lease {
                    Ok(lease) => node.release(key, lease).await.unwrap(),
                    Err(refusal) => assert!(matches!(refusal, Owned | Full(70)), "{refusal}"),
                }
                usize::from(is_new)
            });
            made += join_all(work).await.into_iter().sum::<usize>();
        }
        made
    });
    assert_eq!(join_all(race).await.into_iter().sum::<usize>(), 6 * 70);
    // A deadlocked group is rolled back and retried, which would leave gaps between slots.
    assert_eq!(database.value("SELECT (count(*), max(slot)) FROM sessions").await, "(420,420)");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_catalog_write_waits_for_an_append_that_passed_the_generation_check() {
    let database = Database::scratch().with(LONG_LEASE);
    let store = database.connect().await;
    let other = database.connect().await;
    let a = key("a");
    let tenant = TenantId::default();
    let lease = store.create(&a, batch(0, "1")).await.unwrap();
    let lock_holder = database.client().await;
    lock_holder.batch_execute("BEGIN; LOCK records").await.unwrap();

    let mut append = store.append(&a, lease, Batch { generation: Some(0), ..batch(1, "2") });
    assert_eq!((&mut append).now_or_never(), None);
    database
        .until("EXISTS (SELECT FROM pg_locks WHERE relation = 'records'::regclass AND NOT granted)")
        .await;
    let catalog = StoredCatalog { generation: 1, body: String::new() };
    let mut put = pin!(other.put_catalog(&tenant, catalog, vec![]));
    let is_waiting = "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
        AND (classid::bigint << 32 | objid::bigint) = lock_of('default'))";
    tokio::select! {
        put = &mut put => panic!("the catalog write did not wait for the append: {put:?}"),
        () = database.until(is_waiting) => {}
    }
    lock_holder.batch_execute("COMMIT").await.unwrap();
    assert_eq!(tokio::join!(append, put), (Ok(()), Ok(())));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn names_and_folders_too_long_for_an_index_are_stored_and_found() {
    let store = Database::scratch().connect().await;
    let mut random = fastrand::Rng::with_seed(1);
    let long: String = (0..10_000).map(|_| random.alphanumeric()).chain(['\0']).collect();
    let user = Some(long.clone());
    let cwd = std::path::PathBuf::from(&long);
    let listing = StoredListing {
        user: user.clone(),
        cwd: cwd.clone(),
        body: "a".into(),
        ..StoredListing::default()
    };
    store.create(&key("a"), Batch { listing: Some(listing), ..batch(0, "1") }).await.unwrap();
    let page = ListQuery { limit: 9, ..ListQuery::default() };
    for page in [ListQuery { user, ..page.clone() }, ListQuery { cwd: Some(cwd), ..page }] {
        assert_eq!(store.list(&TenantId::default(), page).await.unwrap(), ["a"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_reply_is_lost_is_detected_and_stored_once() {
    let (database, proxy) = Database::scratch().proxied();
    let store = database.connect().await;
    proxy.lose_reply_to("first-record");
    let lease = store.create(&key("a"), batch(0, "first-record")).await.unwrap();
    assert!(proxy.was_triggered());
    proxy.lose_reply_to("second-record");
    store.append(&key("a"), lease, batch(1, "second-record")).await.unwrap();
    assert!(proxy.was_triggered());
    assert_eq!(records(&store, "a").await, "first-record second-record");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_delayed_commit_cannot_land_after_the_next_claim() {
    for is_same_node in [true, false] {
        let database = Database::scratch().with(SHORT_LEASE);
        let (proxied, proxy) = database.proxied();
        let store = proxied.connect().await;
        let lease = store.create(&key("a"), batch(0, "1")).await.unwrap();
        proxy.cut_and_delay("straggler");
        let appended = store.append(&key("a"), lease, batch(1, "straggler")).await;
        assert!(matches!(appended, Err(Uncertain(_))), "{appended:?}");

        let new_owner = if is_same_node {
            proxy.heal();
            store
        } else {
            database.connect().await
        };
        let lease = eventually(async || new_owner.claim(&key("a")).await.ok()).await;
        proxy.deliver_late().await;
        new_owner.append(&key("a"), lease, batch(1, "2")).await.unwrap();
        assert_eq!(records(&new_owner, "a").await, "1 2");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_failed_release_and_an_uncertain_create_leave_no_session_owned() {
    let database = Database::scratch().with(SHORT_LEASE);
    let (proxied, proxy) = database.proxied();
    let store = proxied.connect().await;
    let released = store.create(&key("released"), batch(0, "1")).await;
    let term = store.term();
    store.create(&key("kept"), batch(0, "1")).await.unwrap();

    proxy.cut_at_reply_to("doubted");
    assert!(matches!(store.create(&key("doubted"), batch(0, "1")).await, Err(Uncertain(_))));
    assert!(matches!(
        store.release(&key("released"), released.unwrap()).await,
        Err(Unavailable(_))
    ));
    proxy.heal();

    database.until("ARRAY(SELECT id::text FROM sessions WHERE owner IS NOT NULL) = '{kept}'").await;
    assert_eq!(store.term(), term);
}
