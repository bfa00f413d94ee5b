//! Several nodes on one PostgreSQL database.

mod barrier;
#[cfg(feature = "cli")]
mod campaign;
mod commits;
mod connecting;
#[cfg(feature = "cli")]
mod failover;
#[cfg(all(unix, feature = "cli"))]
mod file_replication;
#[cfg(feature = "cli")]
mod forwarding;
#[cfg(feature = "cli")]
mod generations;
#[cfg(feature = "cli")]
mod harness;
#[cfg(feature = "cli")]
mod http;
mod leases;
#[cfg(all(unix, feature = "cli"))]
mod maintenance;
mod outages;
#[cfg(feature = "cli")]
mod program;
#[cfg(all(unix, feature = "cli"))]
mod settings;
#[cfg(feature = "cli")]
mod standby;
#[cfg(all(unix, feature = "cli"))]
mod store_copy;
#[cfg(feature = "cli")]
mod tenant_files;
#[cfg(feature = "cli")]
mod turns;

use onbook::{Postgres, Role, Session, TenantId};
use onbook_actors::ports::{Batch, LogRange, SessionKey, Store};

/// Short enough to wait out, and long enough for a busy machine to renew it.
const SHORT_LEASE: &str = "lease_ms=2000";
/// Longer than any test.
const LONG_LEASE: &str = "lease_ms=600000";

fn key(id: &str) -> SessionKey {
    SessionKey { tenant: TenantId::default(), session: id.parse().unwrap() }
}

fn key_of(session: &Session) -> SessionKey {
    key(session.id().as_str())
}

fn batch(after: u64, record: &str) -> Batch {
    Batch { after, records: vec![record.to_owned()], ..Batch::default() }
}

/// A session's records, with spaces between them.
async fn records(store: &Postgres, id: &str) -> String {
    let log = store.read(&key(id), LogRange::All).await.unwrap();
    log.records.into_iter().map(|(_, body)| body).collect::<Vec<_>>().join(" ")
}

/// The texts of a session's user messages.
async fn prompts(session: &Session) -> Vec<String> {
    let transcript = session.transcript().await.unwrap();
    transcript.into_iter().filter(|it| it.role == Role::User).map(|it| it.text).collect()
}
