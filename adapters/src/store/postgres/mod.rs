//! The PostgreSQL store.

mod cluster;
mod copy;
mod documents;
mod group;
mod history;
mod maintenance;
mod node;
mod pool;
mod pooler;
mod rows;
mod schema;
mod sessions;
mod tls;
mod tokens;
mod turns;
mod url;
mod usage;
mod writer;

use std::{fmt, sync::Arc, thread, time::Duration};

use onbook_actors::ports::{ClusterEvent, Lease, SessionKey, StoreError, StoreResult};
use onbook_protocol::{Error, ErrorCode, Result};
use parking_lot::Mutex;
use tokio::sync::{RwLock, mpsc, oneshot};
use tokio_postgres::Row;
use tokio_util::sync::CancellationToken;

pub use self::copy::{CopyProgress, copy_to_postgres};
use self::{
    group::{GroupJob, SessionWrite},
    node::ClusterNode,
    pool::{ConnectionPool, Database, SqlParams},
    url::PostgresUrl,
    writer::{GroupWriter, MAX_GROUP_JOBS},
};
use super::closed;

/// The connections for short statements, and for reads that can be long.
const QUICK_CONNECTIONS: usize = 6;
const SCAN_CONNECTIONS: usize = 2;
const MAX_QUEUED_EVENTS: usize = 1024;
/// How long dropping a store may block.
const DROP_TIMEOUT: Duration = Duration::from_secs(2);

/// A store in a PostgreSQL database, which nodes on several machines can share.
///
/// A write is committed before it is acknowledged, and the writes of all sessions share commits.
/// While the database is out of reach, operations fail with `store-unavailable`, and they work
/// again once it is back.
///
/// Each `Postgres` is a node, with up to ten connections and a thread that drives them. Its
/// sessions are its own until they are unloaded, the store is closed or dropped, or it has failed
/// to renew its lease. Connect to the server itself, or through a pooler in session mode. A
/// pooler in transaction mode is refused.
///
/// Dropping a store that has not been closed waits up to two seconds for its pending writes.
pub struct Postgres {
    shared: Arc<PostgresShared>,
    jobs: mpsc::Sender<GroupJob>,
    events: Mutex<mpsc::Receiver<ClusterEvent>>,
    /// Each write outside a group commit holds a read guard, so that closing can wait for those
    /// writes.
    writing: RwLock<()>,
    /// Disconnected when the thread ends.
    running: Mutex<std::sync::mpsc::Receiver<()>>,
}

/// The state that the store shares with its thread.
struct PostgresShared {
    database: Arc<Database>,
    node: ClusterNode,
    secret: String,
    quick: ConnectionPool,
    scans: ConnectionPool,
    closing: CancellationToken,
    closed: CancellationToken,
}

impl Postgres {
    /// Connects to `postgres://USER:PASSWORD@HOST:PORT/DATABASE`, and creates the tables if there
    /// are none. Any number of nodes may do so at once.
    ///
    /// | Parameter | Meaning |
    /// | --- | --- |
    /// | `sslmode` | `disable`, `prefer` (the default), `require`, `verify-ca` or `verify-full` |
    /// | `sslrootcert` | A PEM file of the certificates to trust, or `system` |
    /// | `schema` | The schema that holds the tables. By default, `onbook` |
    /// | `lease_ms` | How long a silent node keeps its sessions. By default, 6000 |
    ///
    /// libpq's `host`, `port`, `user`, `password`, `dbname`, `options`, `application_name`,
    /// `connect_timeout` and `channel_binding` work too. Of several hosts, the primary is used.
    /// A URL without a password takes the one in `PGPASSWORD`. The server must be version 14 or
    /// newer.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`] for a bad URL or a schema that is not an Onbook store, [`FormatTooNew`] if
    /// a newer Onbook wrote it, and [`StoreUnavailable`] if the server cannot be reached or
    /// refuses. A schema that is refused is left as it was. No error holds the password.
    ///
    /// [`InvalidInput`]: ErrorCode::InvalidInput
    /// [`FormatTooNew`]: ErrorCode::FormatTooNew
    /// [`StoreUnavailable`]: ErrorCode::StoreUnavailable
    pub async fn connect(url: &str) -> Result<Self> {
        let internal = |cause: String| {
            Error::new(ErrorCode::Internal, format!("cannot start the store's thread: {cause}"))
        };
        let url = url.to_owned();
        let (opened, opening) = oneshot::channel();
        let (jobs, queue) = mpsc::channel(4 * MAX_GROUP_JOBS);
        let (event_sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let (alive, running) = std::sync::mpsc::channel();
        let run = move || {
            let _alive = alive;
            let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime,
                Err(error) => {
                    let _ = opened.send(Err(internal(error.to_string())));
                    return;
                }
            };
            runtime.block_on(async {
                let shared = PostgresShared::open(&url, event_sender).await.map(Arc::new);
                let _ = opened.send(shared.clone());
                if let Ok(shared) = shared {
                    shared.serve(queue).await;
                }
            });
            // A look-up of the host's name may still be under way.
            runtime.shutdown_background();
        };
        let thread = thread::Builder::new().name("onbook-postgres".to_owned());
        thread.spawn(run).map_err(|error| internal(error.to_string()))?;
        let shared = opening.await.map_err(|error| internal(error.to_string()))??;
        let events = events.into();
        let running = running.into();
        Ok(Self { shared, jobs, events, writing: RwLock::default(), running })
    }

    /// Like [`connect`](Self::connect), but `None` where that would create the tables.
    #[doc(hidden)]
    pub async fn connect_if_present(url: &str) -> Result<Option<Self>> {
        let database = Arc::new(Database::new(PostgresUrl::parse(url)?));
        schema::check_pooler(&database).await?;
        let sql = "SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                   WHERE nspname = $1 LIMIT 1";
        let pool = ConnectionPool::new(&database, 1, false);
        let tables = pool.run(sql, &[&database.url.schema], database.url.lease).await;
        if tables.map_err(|error| schema::unavailable(error.cause()))?.is_empty() {
            return Ok(None);
        }
        Self::connect(url).await.map(Some)
    }

    #[doc(hidden)]
    pub fn format_version(&self) -> i32 {
        schema::VERSION
    }

    async fn query(&self, sql: &str, params: &SqlParams<'_>) -> StoreResult<Vec<Row>> {
        self.check_open()?;
        self.shared.quick.read(sql, params).await
    }

    /// Like [`query`](Self::query), for a statement that is sent on a timer and so is not counted.
    async fn poll(&self, sql: &str, params: &SqlParams<'_>) -> StoreResult<Vec<Row>> {
        self.check_open()?;
        self.shared.quick.uncounted().read(sql, params).await
    }

    async fn scan(&self, sql: &str, params: &SqlParams<'_>) -> StoreResult<Vec<Row>> {
        self.check_open()?;
        self.shared.scans.read(sql, params).await
    }

    async fn write(&self, sql: &str, params: &SqlParams<'_>) -> StoreResult<Vec<Row>> {
        let _writing = self.writing.read().await;
        self.check_open()?;
        self.shared.quick.write(sql, params).await
    }

    /// Queues a write for the next group commit, and waits for its result.
    async fn submit(&self, key: &SessionKey, work: SessionWrite) -> StoreResult<Lease> {
        self.check_open()?;
        let (reply, answer) = oneshot::channel();
        let job = GroupJob { key: key.clone(), work, reply: Some(reply) };
        self.jobs.send(job).await.map_err(|_| closed())?;
        answer.await.unwrap_or_else(|_| Err(StoreError::Uncertain("its writer stopped".into())))
    }

    fn check_open(&self) -> StoreResult<()> {
        if self.shared.closing.is_cancelled() { Err(closed()) } else { Ok(()) }
    }
}

impl PostgresShared {
    async fn open(url: &str, event_sender: mpsc::Sender<ClusterEvent>) -> Result<Self> {
        let database = Arc::new(Database::new(PostgresUrl::parse(url)?));
        let secret = schema::prepare(&database).await?;
        let node = ClusterNode::register(&database, event_sender).await;
        Ok(Self {
            node: node.map_err(|error| schema::unavailable(error.cause()))?,
            secret,
            quick: ConnectionPool::new(&database, QUICK_CONNECTIONS, false),
            scans: ConnectionPool::new(&database, SCAN_CONNECTIONS, false),
            database,
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
        })
    }

    async fn serve(&self, queue: mpsc::Receiver<GroupJob>) {
        let _closed = self.closed.clone().drop_guard();
        let drop_idle = || {
            self.quick.drop_idle();
            self.scans.drop_idle();
        };
        tokio::select! {
            () = GroupWriter::new(&self.database, &self.node).run(queue, &self.closing) => {}
            () = self.node.keep_alive(drop_idle) => {}
        }
        self.node.leave().await;
        self.database.outage.send_replace(Some("it has been closed".to_owned()));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.shared.closing.cancel();
        let _ = self.running.get_mut().recv_timeout(DROP_TIMEOUT);
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schema = &self.shared.database.url.schema;
        f.debug_struct("Postgres").field("schema", schema).finish_non_exhaustive()
    }
}
