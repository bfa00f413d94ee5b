//! Creates or upgrades the tables. A schema that is not an Onbook store, or is too new, is left unchanged.

use std::sync::Arc;

use onbook_protocol::{Error, ErrorCode, Result};
use tokio::time::timeout;
use tokio_postgres::{Client, Transaction};
use uuid::Uuid;

use super::{
    pool::{Database, STATEMENT_TIMEOUT, explain, timeout_message},
    pooler,
};

pub const VERSION: i32 = 2;
const OLDEST_SERVER: i32 = 14;

/// What an existing schema holds.
enum SchemaContents {
    Current {
        secret: String,
    },
    /// It needs an upgrade, and this many nodes of an earlier release are using it.
    OlderInUse(i64),
    Newer(i32),
    Foreign,
    OldServer(i32),
}

/// Checks the schema, and creates the tables if there are none. Returns the secret that the nodes
/// share.
pub async fn prepare(database: &Arc<Database>) -> Result<String> {
    let schema = &database.url.schema;
    check_pooler(database).await?;
    let (mut client, _task) =
        connect_within_lease(database, database.clone().connect(false)).await?;
    let found = timeout(STATEMENT_TIMEOUT, inspect_or_create(&mut client, schema)).await;
    let found = found.map_err(|_| unavailable(timeout_message(STATEMENT_TIMEOUT)))?;
    match found.map_err(|error| unavailable(explain(&error)))? {
        SchemaContents::Current { secret } => Ok(secret),
        SchemaContents::OlderInUse(nodes) => Err(Error::new(
            ErrorCode::Busy,
            format!(
                "the store in schema {schema} must be upgraded to format {VERSION}, but an earlier \
                 Onbook has it open (nodes: {nodes}): stop every such process, wait for the lease \
                 of any that was killed, and start this one again"
            ),
        )),
        SchemaContents::Newer(version) => Err(Error::new(
            ErrorCode::FormatTooNew,
            format!(
                "the store in schema {schema} has format version {version}, and this Onbook reads \
                 up to {VERSION}: upgrade Onbook"
            ),
        )),
        SchemaContents::Foreign => Err(Error::invalid(format!(
            "schema {schema} is not an Onbook store: name another with schema=NAME in the URL"
        ))),
        SchemaContents::OldServer(version) => Err(unavailable(format!(
            "the server is PostgreSQL {version}; upgrade it to {OLDEST_SERVER} or newer"
        ))),
    }
}

pub async fn check_pooler(database: &Database) -> Result<()> {
    if connect_within_lease(database, pooler::shares_processes(&database.url)).await? {
        return Err(Error::invalid(format!("cannot open the store: {}", pooler::REFUSAL)));
    }
    Ok(())
}

async fn connect_within_lease<T>(
    database: &Database,
    connecting: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let lease = database.url.lease;
    let connected =
        timeout(lease, connecting).await.map_err(|_| unavailable(timeout_message(lease)))?;
    connected.map_err(|error| unavailable(database.url.redact(&explain(&error))))
}

pub fn unavailable(cause: String) -> Error {
    Error::new(ErrorCode::StoreUnavailable, format!("cannot open the store: {cause}"))
}

async fn inspect_or_create(
    client: &mut Client,
    schema: &str,
) -> Result<SchemaContents, tokio_postgres::Error> {
    let db = client.transaction().await?;
    // Nodes that start together take turns. Locks with two keys are apart from the tenants' locks.
    db.execute("SELECT pg_advisory_xact_lock(hashtext('onbook'), hashtext($1))", &[&schema])
        .await?;
    let sql =
        "SELECT count(n.oid) > 0, count(c.oid) > 0, count(*) FILTER (WHERE relname = 'onbook') > 0,
                   current_setting('fsync')::boolean, current_setting('server_version_num')::int / 10000
               FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid WHERE nspname = $1";
    let row = db.query_one(sql, &[&schema]).await?;
    let exists: bool = row.get(0);
    let has_tables: bool = row.get(1);
    let is_ours: bool = row.get(2);
    let syncs: bool = row.get(3);
    if let version @ ..OLDEST_SERVER = row.get::<_, i32>(4) {
        return Ok(SchemaContents::OldServer(version));
    }
    if !syncs {
        tracing::warn!("PostgreSQL runs with fsync=off, so a power cut can lose what was stored");
    }
    if is_ours {
        let Some(row) = db.query_opt("SELECT * FROM onbook", &[]).await? else {
            return Ok(SchemaContents::Foreign);
        };
        return Ok(match (row.try_get("version"), row.try_get("secret")) {
            (Ok(VERSION), Ok(secret)) => {
                interrupt_if_restored(db).await?;
                SchemaContents::Current { secret }
            }
            (Ok(version), _) if version > VERSION => SchemaContents::Newer(version),
            (Ok(1), Ok(secret)) => upgrade(db, secret).await?,
            _ => SchemaContents::Foreign,
        });
    }
    if has_tables {
        return Ok(SchemaContents::Foreign);
    }
    // Creating a schema takes a right that using an empty one does not.
    if !exists {
        db.batch_execute(&format!("CREATE SCHEMA \"{schema}\"")).await?;
    }
    db.batch_execute(concat!(
        include_str!("schema.sql"),
        include_str!("functions.sql"),
        include_str!("maintenance.sql")
    ))
    .await?;
    let secret = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
    db.execute("INSERT INTO onbook VALUES ($1, $2, current_origin())", &[&VERSION, &secret])
        .await?;
    db.commit().await.map(|()| SchemaContents::Current { secret })
}

/// A restored dump may have unfinished turns whose calls ran after it was made.
async fn interrupt_if_restored(db: Transaction<'_>) -> Result<(), tokio_postgres::Error> {
    if db.query_opt("SELECT FROM onbook WHERE origin = current_origin()", &[]).await?.is_some() {
        return Ok(());
    }
    db.batch_execute("SELECT interrupt_turns(); UPDATE onbook SET origin = current_origin()")
        .await?;
    tracing::warn!("the store has been restored, so its unfinished turns are interrupted");
    db.commit().await
}

/// Upgrades the store in one transaction, so an upgrade that is killed changes nothing.
async fn upgrade(
    db: Transaction<'_>,
    secret: String,
) -> Result<SchemaContents, tokio_postgres::Error> {
    const LIVE_NODES: &str = "SELECT count(*) FROM nodes WHERE expires > clock_timestamp()";
    // The first count takes no lock, so that a refusal holds up no running node. The lock then
    // keeps any from registering, since that reads the version.
    let mut nodes: i64 = db.query_one(LIVE_NODES, &[]).await?.get(0);
    if nodes == 0 {
        db.batch_execute("LOCK TABLE onbook").await?;
        nodes = db.query_one(LIVE_NODES, &[]).await?.get(0);
    }
    if nodes > 0 {
        return Ok(SchemaContents::OlderInUse(nodes));
    }
    db.batch_execute(concat!(include_str!("upgrade.sql"), include_str!("functions.sql"))).await?;
    db.execute("UPDATE onbook SET version = $1, origin = current_origin()", &[&VERSION]).await?;
    db.commit().await.map(|()| SchemaContents::Current { secret })
}
