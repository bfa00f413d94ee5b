//! Connection pools, and the timeout on every statement.

use std::{
    future::poll_fn,
    iter,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use deadpool_postgres::{Connect, Manager, ManagerConfig, Object, PoolError};
use futures_util::{FutureExt, future::BoxFuture};
use onbook_actors::ports::StoreError;
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    task::JoinHandle,
    time::sleep,
};
use tokio_postgres::{AsyncMessage, Client, Config, Row, error::Severity, types::ToSql};
use tokio_util::task::AbortOnDropHandle;

use super::{
    history::CommitHistory,
    url::{KEEPALIVE, PostgresUrl},
};

/// The longest that a statement may take, even while the database answers others.
pub const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);

pub type SqlParams<'a> = [&'a (dyn ToSql + Sync)];

/// What all of a store's connections share.
pub struct Database {
    pub url: PostgresUrl,
    /// Drives the connections, so that they do not depend on any caller's runtime.
    runtime: Handle,
    pub statements: AtomicU64,
    pub history: CommitHistory,
    /// Why the database is out of reach, once it has been for a whole lease.
    pub outage: watch::Sender<Option<String>>,
    /// Notified when a barrier asks the nodes to converge.
    pub asked: Notify,
    /// Notified when a node has answered a barrier.
    pub answered: Notify,
}

pub struct ConnectionPool {
    database: Arc<Database>,
    connections: deadpool_postgres::Pool,
    /// Whether its statements are added to [`Database::statements`].
    is_counted: bool,
}

#[derive(Clone, Debug)]
pub enum StatementError {
    /// The statement was never sent.
    Unsent(String),
    /// The server refused the statement and rolled it back. `is_data_error` says that its values
    /// may be the cause.
    Refused { cause: String, is_data_error: bool },
    /// It was sent, and may have committed or commit yet.
    Unanswered(String),
}

impl Database {
    pub fn new(url: PostgresUrl) -> Self {
        Self {
            url,
            runtime: Handle::current(),
            statements: AtomicU64::new(0),
            history: CommitHistory::default(),
            outage: watch::Sender::new(None),
            asked: Notify::new(),
            answered: Notify::new(),
        }
    }

    /// Opens a connection. The task ends it when aborted.
    pub async fn connect(
        self: Arc<Self>,
        listens: bool,
    ) -> Result<(Client, AbortOnDropHandle<()>), tokio_postgres::Error> {
        let PostgresUrl { config, tls, schema, .. } = &self.url;
        let (client, mut connection) = config.connect(tls.clone()).await?;
        let database = self.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                match message {
                    AsyncMessage::Notification(it) if it.payload() == "asked" => {
                        database.asked.notify_one();
                    }
                    AsyncMessage::Notification(_) => database.answered.notify_waiters(),
                    _ => {}
                }
            }
        }));
        // Any `synchronous_commit` but `off` is durable here, and is the operator's to choose.
        // `transaction_timeout`, where the server has it, frees the locks of a statement whose last
        // bytes never arrive.
        let limit = STATEMENT_TIMEOUT.as_millis();
        let idle = KEEPALIVE.as_secs();
        let listen = if listens { format!("LISTEN \"{schema}\"") } else { String::new() };
        let settings = format!(
            "SET search_path = \"{schema}\";
             SET default_transaction_isolation = 'read committed';
             SET jit = off;
             SET statement_timeout = {limit};
             SET idle_in_transaction_session_timeout = {limit};
             SELECT set_config('transaction_timeout', '{limit}', false)
                 WHERE current_setting('transaction_timeout', true) IS NOT NULL;
             SELECT set_config('synchronous_commit', 'on', false)
                 WHERE current_setting('synchronous_commit') = 'off';
             SELECT set_config(name, '{idle}', false) FROM pg_settings
                 WHERE name IN ('tcp_keepalives_idle', 'tcp_keepalives_interval')
                     AND source = 'default';
             {listen}"
        );
        client.batch_execute(&settings).await?;
        self.history.check(&client).await?;
        Ok((client, task))
    }
}

impl ConnectionPool {
    pub fn new(database: &Arc<Database>, size: usize, listens: bool) -> Self {
        let connector = PoolConnector { database: database.clone(), listens };
        let manager = Manager::from_connect(Config::new(), connector, ManagerConfig::default());
        let connections = deadpool_postgres::Pool::builder(manager).max_size(size).build();
        let connections = connections.expect("only a pool with timeouts can fail to build");
        Self { database: database.clone(), connections, is_counted: true }
    }

    /// The same connections, for statements that are not counted.
    pub fn uncounted(&self) -> Self {
        Self {
            database: self.database.clone(),
            connections: self.connections.clone(),
            is_counted: false,
        }
    }

    /// Runs a statement that may safely run twice, since an idle connection can be dead.
    pub async fn read(&self, sql: &str, params: &SqlParams<'_>) -> Result<Vec<Row>, StoreError> {
        let rows = match self.run(sql, params, STATEMENT_TIMEOUT).await {
            Err(StatementError::Unanswered(_)) => self.run(sql, params, STATEMENT_TIMEOUT).await,
            rows => rows,
        };
        rows.map_err(|error| StoreError::Unavailable(error.cause()))
    }

    pub async fn write(&self, sql: &str, params: &SqlParams<'_>) -> Result<Vec<Row>, StoreError> {
        Ok(self.run(sql, params, STATEMENT_TIMEOUT).await?)
    }

    /// Runs a statement. Gives up after `timeout`, or as soon as the database is known to be
    /// unreachable.
    pub async fn run(
        &self,
        sql: &str,
        params: &SqlParams<'_>,
        timeout: Duration,
    ) -> Result<Vec<Row>, StatementError> {
        let mut outage = self.database.outage.subscribe();
        let outage = outage.wait_for(Option::is_some).map(|cause| cause.ok()?.clone());
        let give_up = async {
            tokio::select! {
                Some(cause) = outage => cause,
                () = sleep(timeout) => timeout_message(timeout),
            }
        };
        self.run_until(sql, params, give_up).await
    }

    pub async fn run_until(
        &self,
        sql: &str,
        params: &SqlParams<'_>,
        give_up: impl Future<Output = String>,
    ) -> Result<Vec<Row>, StatementError> {
        let mut is_sent = false;
        let attempt = async {
            let connection = self.connections.get().await.map_err(|error| match error {
                PoolError::Backend(error) => {
                    StatementError::Unsent(self.database.url.redact(&explain(&error)))
                }
                other => StatementError::Unsent(other.to_string()),
            })?;
            let mut in_flight = InFlightConnection(None);
            let connection = in_flight.0.insert(connection);
            let statement = connection.prepare_cached(sql).await?;
            is_sent = true;
            if self.is_counted {
                self.database.statements.fetch_add(1, Relaxed);
            }
            let rows = connection.query(&statement, params).await?;
            drop(in_flight.0.take());
            Ok(rows)
        };
        let result = tokio::select! {
            biased;
            cause = give_up => Err(StatementError::Unanswered(cause)),
            result = attempt => result,
        };
        let Err(StatementError::Unanswered(cause)) = result else { return result };
        // What broke this connection has probably broken the idle ones too.
        self.drop_idle();
        Err(if is_sent { StatementError::Unanswered(cause) } else { StatementError::Unsent(cause) })
    }

    pub fn drop_idle(&self) {
        drop(self.connections.retain(|_, _| false));
    }
}

/// A connection with a statement under way. If that fails or is abandoned, the connection is closed
/// and not handed to the next caller.
struct InFlightConnection(Option<Object>);

impl Drop for InFlightConnection {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

struct PoolConnector {
    database: Arc<Database>,
    listens: bool,
}

impl Connect for PoolConnector {
    fn connect(
        &self,
        _: &Config,
    ) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        let connecting = self.database.runtime.spawn(self.database.clone().connect(self.listens));
        let connecting = AbortOnDropHandle::new(connecting);
        Box::pin(async move {
            // The store's thread has ended. It declared an outage first, which ends the caller's
            // wait.
            let Ok(connected) = connecting.await else { return std::future::pending().await };
            connected.map(|(client, task)| (client, task.detach()))
        })
    }
}

impl StatementError {
    pub fn cause(self) -> String {
        let (Self::Unsent(cause) | Self::Refused { cause, .. } | Self::Unanswered(cause)) = self;
        cause
    }
}

impl From<tokio_postgres::Error> for StatementError {
    fn from(error: tokio_postgres::Error) -> Self {
        let cause = explain(&error);
        // A server that ends the connection may do so just after a commit.
        match error.as_db_error().filter(|it| it.parsed_severity() == Some(Severity::Error)) {
            Some(refusal) => {
                // Bad data, a broken constraint, a deadlock, a limit on size, and corruption.
                let classes = ["22", "23", "40", "54", "XX"];
                let is_data_error = classes.iter().any(|it| refusal.code().code().starts_with(it));
                Self::Refused { cause, is_data_error }
            }
            None => Self::Unanswered(cause),
        }
    }
}

impl From<StatementError> for StoreError {
    fn from(error: StatementError) -> Self {
        match error {
            StatementError::Unanswered(cause) => Self::Uncertain(cause),
            error => Self::Unavailable(error.cause()),
        }
    }
}

pub fn timeout_message(timeout: Duration) -> String {
    format!("PostgreSQL did not answer within {timeout:?}: check the server and the network")
}

/// The message for an error. The server's details are left out, since they can quote a row.
pub fn explain(error: &tokio_postgres::Error) -> String {
    if let Some(refusal) = error.as_db_error() {
        return format!("PostgreSQL says: {}", refusal.message());
    }
    let causes = iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    format!("{}: check the PostgreSQL server and its URL", causes.join(": "))
}
