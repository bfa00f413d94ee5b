//! The store contract for session expiry.

use onbook_actors::ports::{
    Batch, CatalogReferences, ExpiryCandidate, Store, StoreError::NotFound,
};
use onbook_protocol::{Generation, TenantId, Text};

use crate::{
    NO_CATALOG, batch, catalog, contract::on_every_store, full_batch, key, listed, records,
    stored_texts, tenant,
};

/// Stores a session that has no owner.
async fn create_unowned(store: &impl Store, id: &str, updated_ms: i64) {
    let lease = store.create(&key(id), full_batch(0, updated_ms, id)).await.expect("a new id");
    store.release(&key(id), lease).await.expect("a release");
}

async fn all(store: &impl Store) -> Vec<ExpiryCandidate> {
    store.expiry_candidates(&tenant(), i64::MAX, None, usize::MAX).await.expect("sessions")
}

fn ids(sessions: &[ExpiryCandidate]) -> Vec<&str> {
    sessions.iter().map(|session| session.id.as_str()).collect()
}

async fn put(store: &impl Store, generation: Generation, texts: &[&str]) {
    let texts = texts.iter().map(|&text| text.into()).collect();
    let previous = store.catalog(&tenant(), NO_CATALOG).await.expect("a catalog");
    store
        .put_catalog(
            &tenant(),
            previous.map_or(NO_CATALOG, |it| it.id),
            catalog(generation, "c"),
            texts,
        )
        .await
        .expect("the catalog should be stored");
}

async fn free_unused(store: &impl Store, generation: Generation, texts: &[&str]) {
    let texts = texts.iter().map(|&text| Text::from(text).hash()).collect();
    let needed = CatalogReferences { generation, texts, bundles: Vec::new() };
    while store.free_unused(&tenant(), needed.clone()).await.expect("free_unused should succeed") {}
}

on_every_store! {
    async fn expiry_candidates_are_paged_oldest_first(store, _) {
        for (id, updated_ms) in [("d", 30), ("c", 20), ("b", 20), ("a", 29), ("e", -5)] {
            create_unowned(&store, id, updated_ms).await;
        }
        let mut first = store.expiry_candidates(&tenant(), 30, None, 2).await?;
        assert_eq!(ids(&first), ["e", "b"]);
        assert_eq!(ids(&store.expiry_candidates(&tenant(), 30, first.pop(), 9).await?), ["c", "a"]);
        assert_eq!(store.expiry_candidates(&"other".parse()?, 30, None, 9).await?, []);
    }

    async fn a_session_is_owned_until_its_connection_closes(store, other) {
        store.create(&key("mine"), full_batch(0, 1, "mine")).await?;
        other.create(&key("theirs"), full_batch(0, 2, "theirs")).await?;
        create_unowned(&store, "free", 3).await;
        let owned = async || Vec::from_iter(all(&store).await.iter().map(|it| it.is_owned));
        assert_eq!(owned().await, [true, true, false]);
        other.close().await;
        assert_eq!(owned().await, [true, false, false]);
    }

    async fn a_candidate_that_changed_since_listing_is_not_expired(store, other) {
        for id in ["claimed", "idle", "replaced", "visited"] {
            create_unowned(&store, id, 1).await;
        }
        let lease = other.create(&key("written"), full_batch(0, 1, "written")).await?;
        let found = all(&store).await;
        other.claim(&key("claimed")).await?;
        other.delete(&key("replaced")).await?;
        create_unowned(&other, "replaced", 1).await;
        other.release(&key("visited"), other.claim(&key("visited")).await?).await?;
        other.append(&key("written"), lease, batch(1, &["2"])).await?;

        assert_eq!(store.expire(&"other".parse()?, found.clone()).await?, [] as [&str; 0]);
        assert_eq!(store.expire(&tenant(), found.clone()).await?, ["idle"]);
        assert_eq!(store.expire(&tenant(), found).await?, [] as [&str; 0]);
        assert_eq!(records(&other, "idle").await, Err(NotFound));
        assert_eq!(listed(&other, &tenant()).await, ["written", "visited", "replaced", "claimed"]);
        assert_eq!(stored_texts(&other, &tenant(), &["idle", "visited"]).await, ["visited"]);
        store.create(&key("fifth"), Batch { max_sessions: Some(5), ..batch(0, &["1"]) }).await?;
    }

    async fn a_text_is_deleted_when_neither_the_catalog_nor_a_session_needs_it(store, other) {
        let texts = ["dropped", "kept", "said"];
        put(&store, 1, &["dropped", "dropped", "kept", "said"]).await;
        put(&store, 2, &["dropped", "kept"]).await;
        put(&store, 3, &["kept"]).await;
        create_unowned(&store, "said", 1).await;
        free_unused(&other, 2, &[]).await;
        assert_eq!(stored_texts(&store, &tenant(), &texts).await, texts);

        free_unused(&other, 3, &["kept"]).await;
        free_unused(&store, 3, &["kept"]).await;
        assert_eq!(stored_texts(&store, &tenant(), &texts).await, ["kept", "said"]);
        store.delete(&key("said")).await?;
        assert_eq!(stored_texts(&store, &tenant(), &texts).await, ["kept"]);
        put(&store, 4, &["dropped"]).await;
        free_unused(&other, 4, &["dropped"]).await;
        assert_eq!(stored_texts(&store, &tenant(), &texts).await, ["dropped"]);
    }

    async fn all_unused_texts_of_only_the_given_tenant_are_freed(store, _) {
        let many: Vec<_> = (0..600).map(|number| number.to_string()).collect();
        let many: Vec<_> = many.iter().map(String::as_str).collect();
        let other: TenantId = "other".parse()?;
        store.put_catalog(&other, NO_CATALOG, catalog(1, "c"), vec!["7".into()]).await?;
        put(&store, 1, &many).await;
        free_unused(&store, 1, &[]).await;
        assert_eq!(stored_texts(&store, &tenant(), &many).await, [""; 0]);
        assert_eq!(stored_texts(&store, &other, &many).await, ["7"]);
    }

    async fn only_tenants_with_sessions_or_a_catalog_are_listed(store, _) {
        create_unowned(&store, "a", 1).await;
        for id in ["zeta", "acme", "purged"] {
            store.put_catalog(&id.parse()?, NO_CATALOG, catalog(1, "c"), Vec::new()).await?;
        }
        store.purge(&"purged".parse()?).await?;
        assert_eq!(store.tenants().await?, ["acme", "default", "zeta"]);
        store.delete(&key("a")).await?;
        assert_eq!(store.tenants().await?, ["acme", "zeta"]);
    }
}
