//! Backups, expiry and `onbook doctor` on PostgreSQL.

use std::{fs, path::Path};

use tokio::process::Command;

use super::{
    LONG_LEASE,
    carrying::{check_furnished, furnish},
};
use crate::{
    support::{
        faults::SetClock, postgres::Database, program::Program, served::Served, world::World,
    },
    upkeep::{doctor::Report, expiry::check_expiry},
};

async fn on(database: &Database) -> Program {
    Program::configured(&format!("store = {:?}", database.url())).await
}

/// Runs one of PostgreSQL's own programs on the scratch server.
async fn tool(line: &str, file: &Path) {
    let variable = |name| std::env::var(name).unwrap();
    let mut words = line.split(' ');
    let program = Path::new(&variable("ONBOOK_TEST_POSTGRES_BIN")).join(words.next().unwrap());
    let mut command = Command::new(program);
    command.args(["--dbname", &variable("ONBOOK_TEST_POSTGRES_URL")]).args(words).arg(file);
    let ran = command.output().await.unwrap();
    assert!(ran.status.success(), "{line}: {}", String::from_utf8_lossy(&ran.stderr));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dump_of_a_running_cluster_restores_to_the_same_next_request() {
    let database = Database::scratch();
    let config = format!("store = {:?}", database.url());
    let first = Program::configured(&config).await;
    first.run("plugin install").arg(furnish(&first.files)).await.ok();
    let token = first.run("token create --role admin").await.ok();
    let mut node = Served::start(&config).await;
    let mut client = node.connect(token.trim()).await;
    let session = client.session().await;
    client.prompt(&session, &"A long prompt. ".repeat(200)).await;

    first.run("backup ../backup").await.refused("pg_dump --format custom --schema");
    let dump = first.files.path("onbook.dump");
    let schema = &database.schema;
    tool(&format!("pg_dump --format custom --schema {schema} --file"), &dump).await;
    let usage = first.run("usage --json").await.ok();
    client.prompt(&session, "Again").await;
    node.kill().await;
    database.execute(&format!("DROP SCHEMA {schema} CASCADE")).await;
    tool("pg_restore --single-transaction", &dump).await;

    // The dump has the old node's lease, which a running node removes once it has run out.
    let new = Served::start(&config).await;
    database.until("(SELECT count(*) FROM nodes) = 1").await;
    assert_eq!(new.run("usage --json").await.ok(), usage);
    new.mocked(&format!("run --session {session} Again")).await.ok();
    assert_eq!(new.mock.last().text(), node.mock.last().text());
    check_furnished(&new, token.trim()).await;
    new.run("doctor --replay").await.ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_old_sessions_that_no_node_has_go() {
    let database = Database::scratch().with(LONG_LEASE);
    let clock = SetClock::new();
    let one = clock.clone();
    let two = clock.clone();
    let world = World::on_postgres(&database, move |it| it.clock(one.clone())).await;
    let other = world.node(&database, move |it| it.clock(two.clone())).await;
    check_expiry(&world, &other, &clock).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn stored_files_go_a_day_after_they_were_last_sent_unless_the_catalog_names_them() {
    let database = Database::scratch();
    let onbook = on(&database).await;
    let install = async |text: &str| {
        onbook.run("plugin install").arg(onbook.files.plugin("style", text)).await.ok();
    };
    let left_after_expiry = async || {
        onbook.run("session expire --older-than 1d").await.ok();
        database.value("SELECT count(*) FROM documents WHERE shelf = 'files'").await
    };
    onbook.run("plugin install").arg(furnish(&onbook.files)).await.ok();
    let furnished: u32 = left_after_expiry().await.parse().unwrap();
    for text in ["Abandoned.", "Sent again.", "Current."] {
        install(text).await;
    }
    // Each version is a list and one part.
    assert_eq!(left_after_expiry().await, (furnished + 6).to_string());
    database.execute("UPDATE documents SET shelved = now() - interval '25 hours'").await;
    install("Sent again.").await;
    install("Current.").await;
    assert_eq!(left_after_expiry().await, (furnished + 4).to_string());
    database.execute("UPDATE documents SET shelved = now() - interval '25 hours'").await;
    assert_eq!(left_after_expiry().await, (furnished + 2).to_string());

    let token = onbook.run("token create --role admin").await.ok();
    let empty = Served::start(&format!("store = {:?}", database.url())).await;
    check_furnished(&empty, token.trim()).await;
    onbook.run("store vacuum").await.refused("autovacuum");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_doctor_makes_no_tables_and_names_what_is_wrong() {
    let (database, proxy) = Database::scratch().with("password=s3cret").proxied();
    let onbook = on(&database).await;
    let doctor = async || Report::of(onbook.run("doctor --replay")).await;
    doctor().await.has("store", [("ok", "the first use makes the tables")]);
    let schema = format!("to_regnamespace('{}') IS NULL", database.schema);
    assert_eq!(database.value(&schema).await, "true");

    onbook.run("run Hello --plugin").arg(onbook.files.plugin("kit", "Text.")).await.ok();
    fs::remove_dir_all(onbook.files.path("home/tenants")).unwrap();
    let report = doctor().await;
    report.has("store", [("ok", "format version 1")]).has("plugins", [("ok", "1 installed")]);
    assert!(!onbook.files.path("home/tenants").exists());

    database.execute("DELETE FROM records WHERE seq = 2; DELETE FROM documents").await;
    let report = doctor().await;
    report.has("sessions", [("failure", "record 2"), ("ok", "0 of 1")]);
    report.has("plugins", [("failure", "is missing")]);
    database.execute("UPDATE onbook SET version = 2").await;
    doctor().await.has("store", [("failure", "Upgrade Onbook")]);

    proxy.cut();
    doctor().await.has("store", [("failure", "cannot open the store")]);
    assert!(!format!("{:?}", onbook.run("doctor").await).contains("s3cret"));
}
