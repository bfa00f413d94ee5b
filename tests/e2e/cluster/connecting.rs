//! URLs, passwords, TLS, and the first use of a database.

use std::fs;

use futures_util::future::join_all;
use onbook::{ErrorCode, Postgres};
use onbook_actors::ports::{Cluster, Store, StoreError};

use super::{LONG_LEASE, batch, key, records};
use crate::support::{
    chat::assert_error,
    postgres::{Database, Proxy, Server},
};

#[tokio::test]
async fn a_bad_url_gives_advice_and_never_shows_the_password() {
    use ErrorCode::{InvalidInput, StoreUnavailable};
    let closed = Proxy::to(0);
    closed.cut();
    for (url, code, words) in [
        ("mysql://me:s3cret@HOST/db", InvalidInput, "must read postgres://"),
        ("postgres://me:a@s3cret@HOST/db", InvalidInput, "percent-encoded"),
        ("postgres://me:s3cret/a@HOST/db", InvalidInput, "percent-encoded"),
        ("postgres://me:s3cret/db", InvalidInput, "must read postgres://"),
        ("postgres:///db?password=s3cret", InvalidInput, "must read postgres://"),
        ("postgres://HOST/db?password=a&s3cret=b", InvalidInput, "percent-encoded"),
        ("postgres://me:s3cret@HOST/db?sslmod=require", InvalidInput, "sslmod"),
        ("postgres://me:s3cret@HOST/db?sslmode=maybe", InvalidInput, "verify-full"),
        ("postgres://me:s3cret@HOST/db?sslmode=verify-ca", InvalidInput, "sslrootcert=FILE"),
        ("postgres://me:s3cret@HOST/db?sslrootcert=absent.pem", InvalidInput, "absent.pem"),
        ("postgres://me:s3cret@HOST/db?sslrootcert=Cargo.toml", InvalidInput, "it has none"),
        ("postgres://me:s3cret@HOST/db?schema=a%22b", InvalidInput, "small letters"),
        ("postgres://me:s3cret@HOST/db?lease_ms=0", InvalidInput, "from 100 to"),
        ("postgres://me:s3cret@HOST/db", StoreUnavailable, "check the PostgreSQL server"),
    ] {
        let url = url.replace("HOST", &format!("127.0.0.1:{}", closed.port));
        let refused = Postgres::connect(&url).await;
        assert!(!format!("{refused:?}").contains("s3cret"), "{refused:?}");
        assert_error(refused, code, words);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_start_together_create_one_store_with_one_secret() {
    let database = Database::scratch();
    let nodes = join_all((0..8).map(|_| database.connect())).await;
    assert!(nodes.iter().all(|node| node.secret() == nodes[0].secret()));
    assert_eq!(nodes[0].secret().len(), 64);
    assert_ne!(Database::scratch().connect().await.secret(), nodes[0].secret());
    assert_eq!(database.value("SELECT count(*) FROM nodes").await, "8");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_format_is_refused_and_left_untouched_even_by_a_running_node() {
    let database = Database::scratch();
    let running = database.connect().await;
    let lease = running.create(&key("a"), batch(0, "1")).await.unwrap();
    database.execute("UPDATE onbook SET version = 3").await;

    let refused = Postgres::connect(&database.url()).await;
    assert_error(refused, ErrorCode::FormatTooNew, "version 3, and this Onbook reads up to 2");
    let refused = running.append(&key("a"), lease, batch(1, "2")).await;
    assert!(matches!(refused, Err(StoreError::Unavailable(why)) if why.contains("upgrade Onbook")));
    let counts = "(SELECT count(*) FROM nodes), (SELECT count(*) FROM records)";
    assert_eq!(database.value(counts).await, "(1,1)");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_schema_with_other_tables_is_refused_and_an_empty_one_is_used() {
    let database = Database::scratch();
    let schema = &database.schema;
    database.execute(&format!("CREATE SCHEMA {schema}; CREATE TABLE orders (id int)")).await;
    assert_error(Postgres::connect(&database.url()).await, ErrorCode::InvalidInput, "schema=NAME");
    database.execute("DROP TABLE orders").await;
    database.connect().await.create(&key("a"), batch(0, "1")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn synchronous_commit_and_read_committed_override_server_defaults() {
    let options = "-c synchronous_commit%3Doff -c default_transaction_isolation%3Dserializable";
    let database = Database::scratch().with(&format!("options={}", options.replace(' ', "%20")));
    let store = database.connect().await;
    let record_setting = "ALTER TABLE records ADD settings text DEFAULT
        current_setting('synchronous_commit') || ', ' || current_setting('transaction_isolation')";
    database.execute(record_setting).await;
    store.create(&key("a"), batch(0, "1")).await.unwrap();
    assert_eq!(database.value("SELECT settings FROM records").await, "on, read committed");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tcp_keepalive_is_set_unless_the_url_overrides_it() {
    for (options, seconds) in [("", "30"), ("options=-c%20tcp_keepalives_idle%3D99", "99")] {
        let database = Database::scratch().with(options);
        let store = database.connect().await;
        let record_setting =
            "ALTER TABLE records ADD idle text DEFAULT current_setting('tcp_keepalives_idle')";
        database.execute(record_setting).await;
        store.create(&key("a"), batch(0, "1")).await.unwrap();
        assert_eq!(database.value("SELECT idle FROM records").await, seconds);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_store_outlives_the_runtime_that_opened_it() {
    let database = Database::scratch();
    let open = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let store = database.connect().await;
                store.create(&key("a"), batch(0, "1")).await.unwrap();
                assert_eq!(records(&store, "a").await, "1");
                store
            },
        )
    };
    let store = std::thread::spawn(open).join().unwrap();
    store.create(&key("b"), batch(0, "2")).await.unwrap();
    assert_eq!(records(&store, "b").await, "2");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_and_password_options_in_the_url_are_enforced() {
    let server = Server::new();
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for root in ["root", "stranger"] {
        server.run(&format!("{request} -subj /CN={root} -keyout {root}.key -out {root}.crt"));
    }
    server.run(&format!(
        "{request} -subj /CN=db -CA root.crt -CAkey root.key -addext subjectAltName=DNS:db.test \
         -addext basicConstraints=CA:FALSE -keyout data/server.key -out data/server.crt"
    ));
    server.configure("ssl = on");
    let rules = "hostssl all me 127.0.0.1/32 scram-sha-256\nhost all onbook 127.0.0.1/32 trust";
    fs::write(server.path("data/pg_hba.conf"), rules).unwrap();
    server.start();
    server.database().execute("CREATE USER me SUPERUSER PASSWORD 's3cret@/'").await;

    let port = server.port;
    let folder = server.path("");
    let connect = async |password: &str, name: &str, tls: &str| {
        let tls = tls.replace("cert=", &format!("cert={}", folder.display()));
        let url =
            format!("postgres://me:{password}@{name}:{port}/postgres?hostaddr=127.0.0.1&{tls}");
        // A login times out after half a lease, and SCRAM is slow on a busy machine.
        let connected = Postgres::connect(&format!("{url}&{LONG_LEASE}")).await;
        assert!(!format!("{connected:?}").contains("s3cret"), "{connected:?}");
        connected
    };
    for (name, tls, refusal) in [
        ("db.test", "", None),
        ("db.test", "sslmode=disable", Some("no encryption")),
        ("db.test", "sslmode=require&channel_binding=require", None),
        ("db.test", "sslmode=require&sslrootcert=stranger.crt", Some("UnknownIssuer")),
        ("other.test", "sslmode=verify-ca&sslrootcert=root.crt", None),
        ("db.test", "sslmode=verify-ca&sslrootcert=stranger.crt", Some("UnknownIssuer")),
        ("db.test", "sslmode=verify-full&sslrootcert=root.crt", None),
        ("db.test", "sslmode=verify-full&sslrootcert=data/server.crt", None),
        ("other.test", "sslmode=verify-full&sslrootcert=root.crt", Some("not valid for name")),
    ] {
        match (connect("s3cret%40%2F", name, tls).await, refusal) {
            (connected, None) => drop(connected.expect(tls)),
            (refused, Some(words)) => assert_error(refused, ErrorCode::StoreUnavailable, words),
        }
    }
    let refused = connect("s3cret", "db.test", "").await;
    assert_error(refused, ErrorCode::StoreUnavailable, "password authentication failed");

    server.crash();
    server.configure("ssl = off");
    server.start();
    let refused = Postgres::connect(&server.database().with("sslmode=require").url()).await;
    assert_error(refused, ErrorCode::StoreUnavailable, "does not support TLS");
}

#[cfg(feature = "cli")]
#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pgbouncer_works_in_session_mode_and_is_refused_by_name_in_transaction_mode() {
    let program = crate::support::program::Program::new().await;
    let (pooled, _pooler) = Database::scratch().pooled("session").await;
    pooled.connect().await.create(&key("a"), batch(0, "1")).await.unwrap();

    let (pooled, _pooler) = Database::scratch().pooled("transaction").await;
    assert_error(Postgres::connect(&pooled.url()).await, ErrorCode::InvalidInput, "PgBouncer");
    let report = program.run(&format!("doctor --offline --store {}", pooled.url())).await;
    assert_eq!(report.status, Some(1));
    assert!(
        report.stdout.contains("pool_mode = session") && !report.stdout.contains("disk"),
        "{report:?}"
    );
}
