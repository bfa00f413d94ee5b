//! Stores on the scratch PostgreSQL server in `ONBOOK_TEST_POSTGRES_URL`, which reads
//! `postgres://USER@127.0.0.1:PORT/DATABASE`. Its programs are in `ONBOOK_TEST_POSTGRES_BIN`.

mod proxy;
mod server;

use std::{sync::Arc, time::Duration};

use onbook::{Postgres, RuntimeBuilder};
use parking_lot::Mutex;
use tokio_postgres::{Client, NoTls};

pub use self::{proxy::Proxy, server::Server};
use super::{mock::Mock, scratch::Scratch, world::World};

/// A schema that no other test uses.
#[derive(Clone)]
pub struct Database {
    pub schema: String,
    port: u16,
    /// The URL's parts before and after the server's address.
    around: (String, String),
}

impl Database {
    pub fn scratch() -> Self {
        Self::on(&std::env::var("ONBOOK_TEST_POSTGRES_URL").expect("a scratch server's URL"))
    }

    pub fn on(server: &str) -> Self {
        let (login, rest) = server.split_once("127.0.0.1:").expect("a server on loopback");
        let (port, name) = rest.split_once('/').unwrap();
        let schema = format!("test_{:x}", fastrand::u128(..));
        let around = (login.to_owned(), format!("{name}?schema={schema}"));
        Self { schema, port: port.parse().unwrap(), around }
    }

    /// Adds parameters to its URL, such as `lease_ms=2000`.
    pub fn with(&self, parameters: &str) -> Self {
        let around = (self.around.0.clone(), format!("{}&{parameters}", self.around.1));
        Self { around, ..self.clone() }
    }

    /// The same store, by way of a new proxy.
    pub fn proxied(&self) -> (Self, Proxy) {
        let proxy = Proxy::to(self.port);
        (Self { port: proxy.port, ..self.with("sslmode=disable") }, proxy)
    }

    /// What `--store` takes.
    pub fn url(&self) -> String {
        format!("{}127.0.0.1:{}/{}", self.around.0, self.port, self.around.1)
    }

    pub async fn connect(&self) -> Postgres {
        Postgres::connect(&self.url()).await.unwrap()
    }

    /// A connection for the test's own SQL.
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

impl World {
    /// A first node on `database`.
    pub async fn on_postgres(
        database: &Database,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        Self::node_with(database, Mock::start().await.into(), Scratch::new().into(), setup).await
    }

    /// Another node, with this one's mock and files.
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
        files: Arc<Scratch>,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        let store = Mutex::new(Some(database.connect().await));
        let setup = move |builder: RuntimeBuilder| {
            setup(builder.store(store.lock().take().expect("start another node with `node`")))
        };
        Self::open(mock, files, Arc::new(setup)).await
    }
}

/// Asks until there is an answer, for what no event announces: the database's clock, and other
/// nodes.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let asking = async {
        loop {
            if let Some(answer) = attempt().await {
                return answer;
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), asking).await.expect("it never happened")
}
