//! Backups, expiry and `onbook doctor` on PostgreSQL.

use std::{fs, path::Path};

use tokio::process::Command;

use super::{
    LONG_LEASE,
    file_replication::{assert_sample_files_work, write_sample_files},
};
use crate::{
    maintenance::{doctor::DoctorReport, expiry::check_expiry},
    support::{
        env::TestEnv, faults::FakeClock, postgres::Database, program::Program,
        server_process::ServerProcess,
    },
};

async fn program_on(database: &Database) -> Program {
    Program::configured(&format!("store = {:?}", database.url())).await
}

/// Runs a PostgreSQL client program against the scratch server.
async fn run_postgres_tool(line: &str, file: &Path) {
    let variable = |name| std::env::var(name).unwrap();
    let mut words = line.split(' ');
    let program = Path::new(&variable("ONBOOK_TEST_POSTGRES_BIN")).join(words.next().unwrap());
    let mut command = Command::new(program);
    command.args(["--dbname", &variable("ONBOOK_TEST_POSTGRES_URL")]).args(words).arg(file);
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dump_of_a_running_cluster_restores_to_the_same_next_request() {
    let database = Database::scratch();
    let config = format!("store = {:?}", database.url());
    let first = Program::configured(&config).await;
    first.run("plugin install").arg(write_sample_files(&first.files)).await.ok();
    let token = first.run("token create --role admin").await.ok();
    let mut node = ServerProcess::start(&config).await;
    let mut client = node.connect(token.trim()).await;
    let session = client.session().await;
    client.prompt(&session, &"A long prompt. ".repeat(200)).await;

    first.run("backup ../backup").await.expect_error("pg_dump --format custom --schema");
    let dump = first.files.path("onbook.dump");
    let schema = &database.schema;
    run_postgres_tool(&format!("pg_dump --format custom --schema {schema} --file"), &dump).await;
    let usage = first.run("usage --json").await.ok();
    client.prompt(&session, "Again").await;
    node.kill().await;
    database.execute(&format!("DROP SCHEMA {schema} CASCADE")).await;
    run_postgres_tool("pg_restore --single-transaction", &dump).await;

    // The dump has the old node's lease, which a running node removes once it has run out.
    let has_new_origin = "(SELECT origin <> current_origin() FROM onbook)::text";
    assert_eq!(database.value(has_new_origin).await, "true");
    let new = ServerProcess::start(&config).await;
    assert_eq!(database.value(has_new_origin).await, "false");
    database.until("(SELECT count(*) FROM nodes) = 1").await;
    assert_eq!(new.run("usage --json").await.ok(), usage);
    new.connect(token.trim()).await.prompt(&session, "Again").await;
    assert_eq!(new.mock.last().text(), node.mock.last().text());
    assert_sample_files_work(&new, token.trim()).await;
    new.run("doctor --replay").await.ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_old_unowned_sessions_expire() {
    let database = Database::scratch().with(LONG_LEASE);
    let clock = FakeClock::new();
    let one = clock.clone();
    let two = clock.clone();
    let env = TestEnv::on_postgres(&database, move |it| it.clock(one.clone())).await;
    let other = env.node(&database, move |it| it.clock(two.clone())).await;
    check_expiry(&env, &other, &clock).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn unreferenced_stored_files_expire_a_day_after_their_last_upload() {
    let database = Database::scratch();
    let toml = format!("store = {:?}\nkeep_generations = 1", database.url());
    let onbook = Program::configured(&toml).await;
    let install = async |text: &str| {
        onbook.run("plugin install").arg(onbook.files.plugin("style", text)).await.ok();
    };
    let left_after_expiry = async || {
        onbook.run("session expire --older-than 1d").await.ok();
        database.value("SELECT count(*) FROM documents WHERE shelf = 'files'").await
    };
    onbook.run("plugin install").arg(write_sample_files(&onbook.files)).await.ok();
    let baseline: u32 = left_after_expiry().await.parse().unwrap();
    for text in ["Abandoned.", "Sent again.", "Current."] {
        install(text).await;
    }
    // Each plugin version is two documents: an index and one chunk.
    assert_eq!(left_after_expiry().await, (baseline + 6).to_string());
    database.execute("UPDATE documents SET shelved = now() - interval '25 hours'").await;
    install("Sent again.").await;
    install("Current.").await;
    assert_eq!(left_after_expiry().await, (baseline + 4).to_string());
    database.execute("UPDATE documents SET shelved = now() - interval '25 hours'").await;
    assert_eq!(left_after_expiry().await, (baseline + 2).to_string());

    let token = onbook.run("token create --role admin").await.ok();
    let empty = ServerProcess::start(&format!("store = {:?}", database.url())).await;
    assert_sample_files_work(&empty, token.trim()).await;
    onbook.run("store vacuum").await.expect_error("autovacuum");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn doctor_creates_no_tables_and_reports_problems() {
    let (database, proxy) = Database::scratch().with("password=s3cret").proxied();
    let onbook = program_on(&database).await;
    let doctor = async || DoctorReport::of(onbook.run("doctor --replay")).await;
    doctor().await.assert_check("store", [("ok", "the first use makes the tables")]);
    let schema = format!("to_regnamespace('{}') IS NULL", database.schema);
    assert_eq!(database.value(&schema).await, "true");

    onbook.run("run Hello --plugin").arg(onbook.files.plugin("kit", "Text.")).await.ok();
    fs::remove_dir_all(onbook.files.path("home/tenants")).unwrap();
    let report = doctor().await;
    report
        .assert_check("store", [("ok", "format version 2")])
        .assert_check("plugins", [("ok", "1 installed")]);
    assert!(!onbook.files.path("home/tenants").exists());

    database.execute("DELETE FROM records WHERE seq = 2; DELETE FROM documents").await;
    let report = doctor().await;
    report.assert_check("sessions", [("failure", "record 2"), ("ok", "0 of 1")]);
    report.assert_check("plugins", [("failure", "is missing")]);
    database.execute("UPDATE onbook SET version = 3").await;
    doctor().await.assert_check("store", [("failure", "Upgrade Onbook")]);

    proxy.cut();
    doctor().await.assert_check("store", [("failure", "cannot open the store")]);
    assert!(!format!("{:?}", onbook.run("doctor").await).contains("s3cret"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn doctor_names_the_nodes_that_have_other_instructions() {
    let database = Database::scratch();
    let config = |text: &str| format!("store = {:?}\ninstructions = {text:?}", database.url());
    let same = ServerProcess::start(&config("Be kind.")).await;
    let mut other = ServerProcess::start(&config("Be brief.")).await;
    database.until("(SELECT count(config) FROM nodes) = 2").await;

    let doctor = async || DoctorReport::of(same.run("doctor")).await;
    let named = format!("than this configuration: {}\"", other.address);
    doctor().await.assert_check("store", [("ok", "is writable"), ("warning", &named)]);
    other.terminate();
    other.wait_for_exit().await;
    doctor().await.assert_check("store", [("ok", "is writable")]);
}
