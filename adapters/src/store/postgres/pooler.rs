//! Detects a connection pooler in transaction mode, such as PgBouncer's.
//!
//! A connection's settings, prepared statements and `LISTEN` belong to one process of the server. Such a
//! pooler sends each statement to whichever process is free, so the store would fail now and then.

use tokio_postgres::{Client, Error, SimpleQueryMessage};
use tokio_util::task::AbortOnDropHandle;

use super::url::PostgresUrl;

pub const REFUSAL: &str = "the URL leads to a connection pooler in transaction mode, such as PgBouncer \
    with pool_mode = transaction; connect to PostgreSQL itself, or use pool_mode = session";

/// Whether two open connections share a process, or one changes its process. This changes no setting,
/// since that would reach the pooler's other clients.
pub async fn shares_processes(url: &PostgresUrl) -> Result<bool, Error> {
    let (first, _first_task) = connect(url).await?;
    let (second, _second_task) = connect(url).await?;
    let own = process_id(&first).await?;
    // A pooler that is busy, or that takes its processes in turn, can pass one round by chance.
    for _ in 0..3 {
        if process_id(&first).await? != own || process_id(&second).await? == own {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn connect(
    url: &PostgresUrl,
) -> Result<(Client, AbortOnDropHandle<Result<(), Error>>), Error> {
    let (client, connection) = url.config.connect(url.tls.clone()).await?;
    Ok((client, AbortOnDropHandle::new(tokio::spawn(connection))))
}

/// With the server's address, since the two connections may have reached different servers.
async fn process_id(client: &Client) -> Result<Option<String>, Error> {
    let messages =
        client.simple_query("SELECT concat(pg_backend_pid(), '@', inet_server_addr())").await?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    }))
}
