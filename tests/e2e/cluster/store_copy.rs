//! `onbook store copy`, and PostgreSQL's own backups.

use std::{fs, path::Path, process::Command};

use super::file_replication::{assert_sample_files_work, write_sample_files};
use crate::support::{
    postgres::Database,
    program::{Invocation, Program},
    server_process::ServerProcess,
};

fn copy(from: &Program, to: &Database) -> Invocation {
    from.run("store copy --to").arg(to.url())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_continues_from_a_copied_store_like_the_original() {
    let old = Program::new().await;
    let database = Database::scratch();
    old.run("plugin install").arg(write_sample_files(&old.files)).await.ok();
    let long = "A long prompt. ".repeat(200);
    let id = old.session(&long).await;
    let other = old.session(&long).await;
    let token = old.run("token create --role admin").await.ok();
    old.run("tenant set acme max_sessions=3").await.ok();
    old.run("tenant delete gone --yes").await.ok();
    let file = old.files.home().join("onbook.db");
    let before = fs::read(&file).unwrap();
    copy(&old, &database).await.ok();
    copy(&old, &database).await.ok();
    assert!(fs::read(&file).unwrap() == before);
    let planned = "SELECT reltuples FROM pg_class WHERE oid = 'sessions'::regclass";
    assert_eq!(database.value(planned).await, "2");

    let new = ServerProcess::start(&format!("store = {:?}", database.url())).await;
    assert_eq!(new.dump_state().await, old.dump_state().await);
    for line in ["usage --json", "token list --json", "tenant show acme", "session list --json"] {
        assert_eq!(new.run(line).await.ok(), old.run(line).await.ok(), "{line}");
    }
    // Texts shared by two sessions must survive the deletion of one.
    new.run("session delete").arg(other).await.ok();
    for program in [&old, &*new] {
        program.run_with_mock(&format!("run --session {id} Again")).await.ok();
    }
    assert_eq!(new.mock.last().text(), old.mock.last().text());
    assert_sample_files_work(&new, token.trim()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_failed_copy_leaves_nothing_and_can_be_retried() {
    let old = Program::new().await;
    let database = Database::scratch();
    old.session("One").await;
    drop(database.connect().await);
    database.until("NOT EXISTS (SELECT FROM nodes)").await;
    let on_insert = |action: &str| {
        format!(
            "CREATE OR REPLACE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql
                 AS $$ BEGIN {action}; RETURN NEW; END $$;
             CREATE OR REPLACE TRIGGER fault BEFORE INSERT ON listings
                 FOR EACH ROW EXECUTE FUNCTION fault()"
        )
    };
    for (action, words) in [
        ("NEW.title := 'Two'", "the copy of listings differs"),
        ("PERFORM pg_terminate_backend(pg_backend_pid())", "run it again"),
    ] {
        database.execute(&on_insert(action)).await;
        copy(&old, &database).await.expect_error(words);
        assert_eq!(database.value("SELECT count(*) FROM records").await, "0");
    }
    database.execute("DROP TRIGGER fault ON listings").await;
    assert_eq!(copy(&old, &database).arg("--json").await.json()["rows"]["sessions"], 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_refuses_a_store_in_use_or_a_non_empty_target() {
    let old = Program::new().await;
    let database = Database::scratch();
    copy(&old, &database).await.expect_error("cannot read");
    let mut client = old.acp().await;
    let session = client.session().await;
    client.prompt(&session, "One").await;
    copy(&old, &database).await.expect_error("is in use");
    client.child.into_inner().kill().await.unwrap();

    let node = database.connect().await;
    copy(&old, &database).await.expect_error("a node is running");
    drop(node);
    Program::configured(&format!("store = {:?}", database.url())).await.session("Other").await;
    copy(&old, &database).await.expect_error("has other data");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_restored_dump_is_served_by_a_node_with_an_empty_disk() {
    let database = Database::scratch();
    let config = format!("store = {:?}", database.url());
    let old = Program::configured(&config).await;
    old.run("plugin install").arg(write_sample_files(&old.files)).await.ok();
    old.session("One").await;
    let token = old.run("token create --role admin").await.ok();
    let before = old.dump_state().await;
    let run = |program: &str, options: &[&str]| {
        let variable = |name| std::env::var(name).unwrap();
        let program = Path::new(&variable("ONBOOK_TEST_POSTGRES_BIN")).join(program);
        let mut command = Command::new(program);
        command.args(["--dbname", &variable("ONBOOK_TEST_POSTGRES_URL")]).args(options);
        assert!(command.current_dir(old.files.project()).status().unwrap().success());
    };

    run("pg_dump", &["--schema", &database.schema, "--format", "custom", "--file", "dump"]);
    database.execute(&format!("DROP SCHEMA {} CASCADE", database.schema)).await;
    run("pg_restore", &["--exit-on-error", "dump"]);
    let new = ServerProcess::start(&config).await;
    assert_eq!(new.dump_state().await, before);
    assert_sample_files_work(&new, token.trim()).await;
}
