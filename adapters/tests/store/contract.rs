//! The contract of `Store`. Each case gets two connections to one empty store.

use futures_util::future::join_all;
use onbook_actors::ports::{
    Batch, ListQuery, LogRange, SessionKey, Store,
    StoreError::{CatalogMoved, Exists, Fenced, NotFound, Owned, Unavailable},
    StoredCatalog, StoredLog,
};

use crate::{NO_CATALOG, batch, catalog, full_batch, key, listed, records, stored_texts, tenant};

macro_rules! on_every_store {
    ($(async fn $name:ident($store:pat, $other:pat) $body:block)*) => {$(
        mod $name {
            use onbook_adapters::{Memory, Sqlite};

            use super::*;

            async fn case<S: Store>($store: S, $other: S) -> Result<(), onbook_protocol::Error> {
                $body;
                Ok(())
            }

            #[tokio::test]
            async fn memory() {
                let store = Memory::new();
                case(store.connect(), store).await.unwrap();
            }

            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                let open = || Sqlite::open(folder.path().join("store.db")).unwrap();
                case(open(), open()).await.unwrap();
            }

            #[cfg(feature = "postgres")]
            #[tokio::test]
            #[ignore = "needs a scratch PostgreSQL server in ONBOOK_TEST_POSTGRES_URL"]
            async fn postgres() {
                let server = std::env::var("ONBOOK_TEST_POSTGRES_URL").unwrap();
                let url = format!("{server}?schema=test_{}", uuid::Uuid::new_v4().simple());
                let open = async || onbook_adapters::Postgres::connect(&url).await.unwrap();
                let (store, other) = tokio::join!(open(), open());
                case(store, other).await.unwrap();
            }
        }
    )*};
}
pub(crate) use on_every_store;

on_every_store! {
    async fn a_session_is_created_once(store, other) {
        store.create(&key("a"), batch(0, &["1", "é\0'"])).await?;
        assert_eq!(store.create(&key("a"), batch(0, &["x"])).await, Err(Exists));
        assert_eq!(other.create(&key("a"), batch(0, &["x"])).await, Err(Exists));
        assert_eq!(records(&other, "a").await?, "1 é\0'");
    }

    async fn an_unknown_session_is_not_found(store, _) {
        assert_eq!(store.claim(&key("a")).await, Err(NotFound));
        assert_eq!(store.delete(&key("a")).await, Err(NotFound));
        assert_eq!(records(&store, "a").await, Err(NotFound));
    }

    async fn a_live_owner_keeps_its_sessions(store, other) {
        let lease = store.create(&key("a"), batch(0, &["1"])).await?;
        assert_eq!(other.claim(&key("a")).await, Err(Owned));
        assert_eq!(other.delete(&key("a")).await, Err(Owned));
        store.append(&key("a"), lease, batch(1, &["2"])).await?;
        assert_eq!(records(&other, "a").await?, "1 2");
    }

    async fn a_dropped_owner_releases_its_sessions(store, other) {
        let old = store.create(&key("a"), batch(0, &["1"])).await?;
        drop(store);
        let new = other.claim(&key("a")).await?;
        assert_eq!(other.append(&key("a"), old, batch(1, &["x"])).await, Err(Fenced));
        other.append(&key("a"), new, batch(1, &["2"])).await?;
        assert_eq!(records(&other, "a").await?, "1 2");
    }

    async fn a_new_claim_invalidates_the_previous_lease(store, other) {
        let old = store.create(&key("a"), batch(0, &["1"])).await?;
        let new = store.claim(&key("a")).await?;
        assert_eq!(store.append(&key("a"), old, batch(1, &["x"])).await, Err(Fenced));
        store.release(&key("a"), old).await?;
        assert_eq!(other.claim(&key("a")).await, Err(Owned));
        store.append(&key("a"), new, batch(1, &["2"])).await?;
    }

    async fn a_batch_must_follow_the_last_record(store, _) {
        assert_eq!(store.create(&key("a"), batch(1, &["x"])).await, Err(Fenced));
        let lease = store.create(&key("a"), batch(0, &["1"])).await?;
        for after in [0, 2] {
            assert_eq!(store.append(&key("a"), lease, full_batch(after, 1, "x")).await, Err(Fenced));
        }
        assert_eq!(records(&store, "a").await?, "1");
        assert_eq!(listed(&store, &tenant()).await, [""; 0]);
        assert_eq!(stored_texts(&store, &tenant(), &["x"]).await, [""; 0]);
    }

    async fn a_batch_for_an_old_catalog_generation_is_rejected(store, other) {
        let under = |id, batch| Batch { catalog: Some(id), ..batch };
        let lease = store.create(&key("a"), under(NO_CATALOG, batch(0, &["1"]))).await?;
        other.put_catalog(&tenant(), NO_CATALOG, catalog(1, "new"), vec![]).await?;
        let stale = store.append(&key("a"), lease, under(NO_CATALOG, batch(1, &["x"]))).await;
        assert_eq!(stale, Err(CatalogMoved));
        let stale = store.create(&key("b"), under(NO_CATALOG, batch(0, &["x"]))).await;
        assert_eq!(stale, Err(CatalogMoved));
        store.append(&key("a"), lease, under(catalog(1, "new").id, batch(1, &["2"]))).await?;
        store.append(&key("a"), lease, batch(2, &["3"])).await?;
        assert_eq!(records(&store, "a").await?, "1 2 3");
        assert_eq!(records(&store, "b").await, Err(NotFound));
    }

    async fn a_release_frees_the_session_and_invalidates_the_lease(store, other) {
        let lease = store.create(&key("a"), batch(0, &["1"])).await?;
        store.release(&key("a"), lease).await?;
        assert_eq!(store.append(&key("a"), lease, batch(1, &["x"])).await, Err(Fenced));
        other.claim(&key("a")).await?;
        assert_eq!(store.claim(&key("a")).await, Err(Owned));
    }

    async fn a_new_session_inherits_nothing_from_a_deleted_one_with_its_id(store, _) {
        let old = store.create(&key("a"), full_batch(0, 1, "old")).await?;
        store.delete(&key("a")).await?;
        assert_eq!(records(&store, "a").await, Err(NotFound));
        assert_eq!(listed(&store, &tenant()).await, [""; 0]);
        assert_eq!(store.append(&key("a"), old, batch(1, &["x"])).await, Err(Fenced));

        let new = store.create(&key("a"), batch(0, &["new"])).await?;
        assert_ne!(new.slot, old.slot);
        assert_eq!(store.append(&key("a"), old, batch(1, &["x"])).await, Err(Fenced));
        assert_eq!(records(&store, "a").await?, "new");
    }

    async fn a_text_is_deleted_with_its_last_reference(store, _) {
        let all = ["catalog", "own", "shared"];
        let holding = |texts: &[&str], batch| Batch {
            texts: texts.iter().map(|&text| text.into()).collect(),
            ..batch
        };
        store.put_catalog(&tenant(), NO_CATALOG, catalog(1, ""), vec!["catalog".into()]).await?;
        let lease = store.create(&key("a"), holding(&all, batch(0, &["1"]))).await?;
        store.append(&key("a"), lease, holding(&["own", "own"], batch(1, &["2"]))).await?;
        store.create(&key("b"), holding(&["shared"], batch(0, &["1"]))).await?;
        assert_eq!(stored_texts(&store, &tenant(), &all).await, all);
        store.delete(&key("a")).await?;
        assert_eq!(stored_texts(&store, &tenant(), &all).await, ["catalog", "shared"]);
        store.delete(&key("b")).await?;
        assert_eq!(stored_texts(&store, &tenant(), &all).await, ["catalog"]);
    }

    async fn tenants_are_isolated(store, _) {
        let theirs = SessionKey { tenant: "acme".parse()?, ..key("a") };
        store.put_catalog(&tenant(), NO_CATALOG, catalog(1, "ours"), vec![]).await?;
        let lease = store.create(&key("a"), full_batch(0, 1, "ours")).await?;
        assert_eq!(store.read(&theirs, LogRange::All).await, Err(NotFound));

        store.create(&theirs, Batch { catalog: Some(NO_CATALOG), ..full_batch(0, 1, "theirs") }).await?;
        assert_eq!(store.append(&theirs, lease, batch(1, &["x"])).await, Err(Fenced));
        assert_eq!(listed(&store, &theirs.tenant).await, ["theirs"]);
        assert_eq!(stored_texts(&store, &theirs.tenant, &["ours", "theirs"]).await, ["theirs"]);
        assert_eq!(store.catalog(&theirs.tenant, NO_CATALOG).await?, None);
        store.release(&theirs, lease).await?;
        store.delete(&theirs).await?;
        store.append(&key("a"), lease, batch(1, &["still"])).await?;
        assert_eq!(records(&store, "a").await?, "ours still");
    }

    async fn a_restore_starts_at_the_newest_snapshot(store, _) {
        let log = |first, last| {
            StoredLog { first, last, records: (first..=last).map(|seq| (seq, seq.to_string())).collect() }
        };
        let a = key("a");
        let lease = store.create(&a, batch(0, &["1"])).await?;
        assert_eq!(store.read(&a, LogRange::SinceSnapshot).await?, log(1, 1));
        store.append(&a, lease, Batch { snapshot: Some(3), ..batch(1, &["2", "3"]) }).await?;
        store.append(&a, lease, batch(3, &["4"])).await?;
        assert_eq!(store.read(&a, LogRange::SinceSnapshot).await?, log(3, 4));
        assert_eq!(store.read(&a, LogRange::All).await?, log(1, 4));
        store.create(&key("b"), Batch { snapshot: Some(2), ..batch(0, &["1", "2"]) }).await?;
        assert_eq!(store.read(&key("b"), LogRange::SinceSnapshot).await?, log(2, 2));
    }

    async fn listings_come_newest_first_in_pages(store, _) {
        let lease = store.create(&key("e"), full_batch(0, 1, "stale")).await?;
        for (id, time) in [("b", 5), ("d", -1), ("a", 5), ("c", 5)] {
            store.create(&key(id), full_batch(0, time, id)).await?;
        }
        store.append(&key("e"), lease, full_batch(1, 9, "e")).await?;
        store.append(&key("e"), lease, batch(2, &["unlisted"])).await?;
        for (after, expected) in [
            (None, &["e", "c"][..]),
            (Some((5, "c")), &["b", "a"]),
            (Some((5, "a")), &["d"]),
            (Some((-1, "d")), &[]),
        ] {
            let after = after.map(|(time, id)| (time, key(id).session));
            assert_eq!(store.list(&tenant(), ListQuery { after, limit: 2, ..ListQuery::default() }).await?, expected);
        }
    }

    async fn only_the_stored_catalog_can_be_replaced(store, other) {
        assert_eq!(store.catalog(&tenant(), NO_CATALOG).await?, None);
        let first = catalog(1, "first");
        store.put_catalog(&tenant(), NO_CATALOG, first.clone(), vec![]).await?;
        for previous in [NO_CATALOG, catalog(1, "lost").id, catalog(2, "first").id] {
            let next = catalog(previous.generation + 1, "x");
            let put = other.put_catalog(&tenant(), previous, next, vec!["x".into()]).await;
            assert_eq!(put, Err(CatalogMoved), "{previous:?}");
        }
        assert_eq!(stored_texts(&store, &tenant(), &["x"]).await, [""; 0]);
        let second = catalog(2, "second");
        other.put_catalog(&tenant(), first.id, second.clone(), vec![]).await?;
        assert_eq!(store.catalog(&tenant(), second.id).await?, None);
        assert_eq!(store.catalog(&tenant(), first.id).await?, Some(second));
    }

    async fn a_node_whose_catalog_the_store_has_lost_is_refused_and_given_the_stored_one(store, other) {
        let lease = store.create(&key("a"), batch(0, &["1"])).await?;
        for stored in [StoredCatalog::purged(0), catalog(1, "kept")] {
            if stored.id != NO_CATALOG {
                other.put_catalog(&tenant(), NO_CATALOG, stored.clone(), vec![]).await?;
            }
            for lost in [catalog(1, "lost").id, catalog(2, "lost").id, catalog(2, "kept").id] {
                let under = |batch| Batch { catalog: Some(lost), ..batch };
                let appended = store.append(&key("a"), lease, under(batch(1, &["x"]))).await;
                assert_eq!(appended, Err(CatalogMoved), "{lost:?}");
                assert_eq!(store.create(&key("b"), under(batch(0, &["x"]))).await, Err(CatalogMoved));
                let next = catalog(lost.generation + 1, "x");
                assert_eq!(store.put_catalog(&tenant(), lost, next, vec![]).await, Err(CatalogMoved));
                assert_eq!(store.catalog(&tenant(), lost).await?.as_ref(), Some(&stored));
            }
        }
        let followed = Batch { catalog: Some(catalog(1, "kept").id), ..batch(1, &["2"]) };
        store.append(&key("a"), lease, followed).await?;
        assert_eq!(records(&other, "a").await?, "1 2");
    }

    async fn exactly_one_concurrent_create_wins(store, other) {
        let keys: Vec<_> = (0..50).map(|n| key(&format!("s{n}"))).collect();
        let races = keys.iter().map(async |key| {
            tokio::join!(store.create(key, batch(0, &["0"])), other.create(key, batch(0, &["1"])))
        });
        for (key, results) in keys.iter().zip(join_all(races).await) {
            let winner = match results {
                (Ok(_), Err(Exists)) => "0",
                (Err(Exists), Ok(_)) => "1",
                results => panic!("{results:?}"),
            };
            assert_eq!(records(&store, key.session.as_str()).await?, winner);
        }
    }

    async fn close_finishes_writes_and_releases_sessions(store, other) {
        let a = key("a");
        let lease = store.create(&a, batch(0, &["1"])).await?;
        tokio::join!(biased; store.append(&a, lease, batch(1, &["2"])), store.close()).0?;
        let closed = Unavailable("it has been closed".into());
        assert_eq!(store.append(&a, lease, batch(2, &["x"])).await, Err(closed.clone()));
        assert_eq!(records(&store, "a").await, Err(closed));
        store.close().await;
        other.claim(&a).await?;
        assert_eq!(records(&other, "a").await?, "1 2");
    }
}
