//! Stores on the scratch PostgreSQL server in `ONBOOK_TEST_POSTGRES_URL`, which has the form
//! `postgres://USER@127.0.0.1:PORT/DATABASE`. Its binaries are in `ONBOOK_TEST_POSTGRES_BIN`.

mod pooler;
mod proxy;
mod server;

use std::{sync::Arc, time::Duration};

use onbook::{Postgres, RuntimeBuilder};
use parking_lot::Mutex;
use tokio_postgres::{Client, NoTls};

pub use self::{pooler::Pooler, proxy::Proxy, server::Server};
use super::{env::TestEnv, mock::Mock, scratch::ScratchDir};

/// A schema that no other test uses.
#[derive(Clone)]
pub struct Database {
    pub schema: String,
    port: u16,
    /// The URL's parts before and after the server's address.
    url_parts: (String, String),
}

impl Database {
    pub fn scratch() -> Self {
        Self::on(&std::env::var("ONBOOK_TEST_POSTGRES_URL").expect("a scratch server's URL"))
    }

    pub fn on(server: &str) -> Self {
        let (login, rest) = server.split_once("127.0.0.1:").expect("a server on loopback");
        let (port, name) = rest.split_once('/').unwrap();
        let schema = format!("test_{:x}", fastrand::u128(..));
        let url_parts = (login.to_owned(), format!("{name}?schema={schema}"));
        Self { schema, port: port.parse().unwrap(), url_parts }
    }

    /// Adds parameters to its URL, such as `lease_ms=2000`.
    pub fn with(&self, parameters: &str) -> Self {
        let url_parts = (self.url_parts.0.clone(), format!("{}&{parameters}", self.url_parts.1));
        Self { url_parts, ..self.clone() }
    }

    /// Adds a second server to its URL, after the first.
    pub fn with_standby(&self, standby: &Server) -> Self {
        let (login, rest) = self.url_parts.clone();
        let url_parts = (format!("{login}127.0.0.1:{},", self.port), rest);
        Self { port: standby.port, url_parts, ..self.clone() }
    }

    /// Returns the same database behind a new proxy, and the proxy.
    pub fn proxied(&self) -> (Self, Proxy) {
        let proxy = Proxy::to(self.port);
        (Self { port: proxy.port, ..self.with("sslmode=disable") }, proxy)
    }

    /// Returns the same database behind a new PgBouncer with this `pool_mode`, and the pooler.
    pub async fn pooled(&self, mode: &str) -> (Self, Pooler) {
        let pooler = Pooler::start(self.port, mode).await;
        (Self { port: pooler.port, ..self.with("sslmode=disable") }, pooler)
    }

    /// The URL to pass to `--store`.
    pub fn url(&self) -> String {
        format!("{}127.0.0.1:{}/{}", self.url_parts.0, self.port, self.url_parts.1)
    }

    pub async fn connect(&self) -> Postgres {
        Postgres::connect(&self.url()).await.unwrap()
    }

    /// Opens a connection for running SQL directly.
    pub async fn client(&self) -> Client {
        let url = self.url();
        let server = url.split('?').next().unwrap();
        let (client, connection) = tokio_postgres::connect(server, NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(&format!("SET search_path = {}", self.schema)).await.unwrap();
        client
    }

    pub async fn execute(&self, sql: &str) {
        self.client().await.batch_execute(sql).await.unwrap();
    }

    /// The one value that `sql` gives, as text.
    pub async fn value(&self, sql: &str) -> String {
        self.client().await.query_one(&format!("SELECT ({sql})::text"), &[]).await.unwrap().get(0)
    }

    /// Waits until `condition` is true.
    pub async fn until(&self, condition: &str) {
        let client = self.client().await;
        let sql = format!("SELECT {condition}");
        eventually(async || {
            client.query_one(&sql, &[]).await.unwrap().get::<_, bool>(0).then_some(())
        })
        .await;
    }
}

impl TestEnv {
    /// Starts a first node on `database`.
    pub async fn on_postgres(
        database: &Database,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        Self::node_with(database, Mock::start().await.into(), ScratchDir::new().into(), setup).await
    }

    /// Starts another node that shares this one's mock and files.
    pub async fn node(
        &self,
        database: &Database,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        Self::node_with(database, self.mock.clone(), self.files.clone(), setup).await
    }

    pub async fn node_with(
        database: &Database,
        mock: Arc<Mock>,
        files: Arc<ScratchDir>,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        let store = Mutex::new(Some(database.connect().await));
        let setup = move |builder: RuntimeBuilder| {
            setup(builder.store(store.lock().take().expect("start another node with `node`")))
        };
        Self::open(mock, files, Arc::new(setup)).await
    }
}

/// Polls `attempt` until it returns a value, for up to a minute. For conditions that have no event,
/// such as the database's clock and the state of other nodes.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            if let Some(answer) = attempt().await {
                return answer;
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling)
        .await
        .expect("timed out waiting for the condition")
}
