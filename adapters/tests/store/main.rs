//! Tests of every store, through the `Store` trait.

mod contract;
mod maintenance;
mod sqlite;
mod tenant_data;
mod turns;

use onbook_actors::ports::{
    Batch, CatalogId, ListQuery, LogRange, SessionKey, Store, StoreResult, StoredCatalog,
    StoredListing,
};
use onbook_protocol::{Generation, Seq, TenantId, Text};

fn tenant() -> TenantId {
    TenantId::default()
}

fn key(id: &str) -> SessionKey {
    SessionKey { tenant: tenant(), session: id.parse().expect("a valid id") }
}

fn batch(after: Seq, records: &[&str]) -> Batch {
    Batch { after, records: records.iter().map(|&body| body.into()).collect(), ..Batch::default() }
}

/// A batch with one record, one listing and one text, all equal to `body`.
fn full_batch(after: Seq, updated_ms: i64, body: &str) -> Batch {
    let listing = Some(StoredListing { updated_ms, body: body.into(), ..StoredListing::default() });
    Batch { listing, texts: vec![body.into()], ..batch(after, &[body]) }
}

fn catalog(generation: Generation, body: &str) -> StoredCatalog {
    StoredCatalog::new(generation, body.into())
}

/// The id of the catalog of a tenant that has never had one.
const NO_CATALOG: CatalogId = CatalogId { generation: 0, hash: 0 };

/// A session's records, with spaces between them.
async fn records(store: &impl Store, id: &str) -> StoreResult<String> {
    let log = store.read(&key(id), LogRange::All).await?;
    Ok(log.records.into_iter().map(|(_, body)| body).collect::<Vec<_>>().join(" "))
}

async fn listed(store: &impl Store, tenant: &TenantId) -> Vec<String> {
    store
        .list(tenant, ListQuery { limit: usize::MAX, ..ListQuery::default() })
        .await
        .expect("listings")
}

/// Returns the members of `texts` that are in the store, sorted.
async fn stored_texts(store: &impl Store, tenant: &TenantId, texts: &[&str]) -> Vec<String> {
    let hashes = texts.iter().map(|&text| Text::from(text).hash()).collect();
    let found = store.texts(tenant, hashes).await.expect("texts");
    let mut found: Vec<_> = found.iter().map(Text::to_string).collect();
    found.sort();
    found
}
