//! Upgrades of a PostgreSQL store, which happen when a node first connects.

use std::fs;

use tokio_postgres::Client;

use crate::{
    stored::{
        StoreFixture, StoredFormat,
        reading::{assert_plugins_work, assert_reads_back},
        upgrade::start_together,
        writing::dump,
    },
    support::{postgres::Database, program::CommandOutput},
};

/// An upgrade alters `nodes` after it has rewritten `catalogs`, so this lock stops it half-way.
async fn block_upgrade(database: &Database) -> Client {
    let holder = database.client().await;
    holder.batch_execute("BEGIN; LOCK nodes IN ACCESS SHARE MODE").await.unwrap();
    holder
}

/// The process id of the backend that waits for [`block_upgrade`].
async fn blocked_backend(database: &Database) -> String {
    let waiting = "SELECT pid FROM pg_locks WHERE relation = 'nodes'::regclass AND NOT granted";
    database.until(&format!("EXISTS ({waiting})")).await;
    database.value(waiting).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_upgraded_store_has_the_schema_of_a_new_one_and_the_same_rows() {
    let new = Database::scratch();
    drop(new.connect().await);
    for format in StoredFormat::older() {
        let fixture = format.on_postgres().await;
        let database = fixture.database.as_ref().unwrap();
        let rows = async || {
            let changed = [
                "onbook",
                "nodes",
                "groups",
                "catalogs",
                "usage",
                "spending",
                "due_times",
                "inbox",
                "removed_nodes",
            ];
            let skipped = changed.map(|name| format!("--exclude-table={}.{name}", database.schema));
            let mut options = vec!["--data-only"];
            options.extend(skipped.iter().map(String::as_str));
            let kept = "(SELECT secret FROM onbook),
                        ARRAY(SELECT (tenant, generation, body) FROM catalogs ORDER BY tenant),
                        ARRAY(SELECT (tenant, session, day, person, model, requests, input, cached,
                                      output) FROM usage ORDER BY 1),
                        ARRAY(SELECT (tenant, day, share, tokens) FROM spending ORDER BY 1)";
            (dump(database, &options), database.value(kept).await)
        };
        let before = rows().await;
        fixture.run("session list").await;
        assert!(rows().await == before);

        // A comment in a function is stored with it, and may have been reworded.
        let schema = |database| {
            let sql = dump(database, &["--schema-only"]);
            let lines = sql.lines().filter(|line| !line.trim_start().starts_with("--"));
            lines.map(str::to_owned).collect::<Vec<_>>()
        };
        assert_eq!(schema(database), schema(&new));
        let version = "SELECT version FROM onbook";
        assert_eq!(database.value(version).await, new.value(version).await);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_upgrade_is_refused_and_changes_nothing_until_the_last_lease_has_run_out() {
    for format in StoredFormat::older() {
        let fixture = format.on_postgres().await;
        let database = fixture.database.as_ref().unwrap();
        database
            .execute(
                "INSERT INTO nodes VALUES (7, now() + interval '1 hour', now());
                 UPDATE sessions SET owner = 7",
            )
            .await;
        let before = dump(database, &[]);
        // A refusal must not wait for the statements of the running node, or hold them up.
        let running = database.client().await;
        running.batch_execute("BEGIN; SELECT FROM onbook, nodes, catalogs").await.unwrap();
        let refused = fixture.invocation("session list").await;
        refused.expect_error("an earlier Onbook has it open (nodes: 1): stop every such process");
        running.batch_execute("COMMIT").await.unwrap();
        assert!(dump(database, &[]) == before);

        database.execute("UPDATE nodes SET expires = now()").await;
        assert_reads_back(&fixture, &format).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_older_node_that_registers_as_the_upgrade_begins_stops_it() {
    for format in StoredFormat::older() {
        let fixture = format.on_postgres().await;
        let database = fixture.database.as_ref().unwrap();
        let older = database.client().await;
        let register = "BEGIN; SELECT FROM onbook;
                        INSERT INTO nodes VALUES (7, now() + interval '1 hour', now())";
        older.batch_execute(register).await.unwrap();
        let upgrading = fixture.invocation("session list").spawn();
        let waiting = "SELECT FROM pg_locks WHERE relation = 'onbook'::regclass AND NOT granted";
        database.until(&format!("EXISTS ({waiting})")).await;
        older.batch_execute("COMMIT").await.unwrap();

        CommandOutput::of(upgrading).await.expect_error("an earlier Onbook has it open");
        assert_eq!(database.value("SELECT version FROM onbook").await, format.version.to_string());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_start_together_all_open_an_older_store() {
    for format in StoredFormat::older() {
        let fixture = format.on_postgres().await;
        let database = fixture.database.as_ref().unwrap();
        let holder = block_upgrade(database).await;
        let release_once_both_wait = async {
            let first = blocked_backend(database).await;
            let second =
                format!("SELECT FROM pg_locks WHERE {first} = ANY (pg_blocking_pids(pid))");
            database.until(&format!("EXISTS ({second})")).await;
            holder.batch_execute("COMMIT").await.unwrap();
        };
        tokio::join!(start_together(&fixture, 2), release_once_both_wait);
        assert_reads_back(&fixture, &format).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_upgrade_that_is_killed_half_way_loses_nothing_and_can_be_run_again() {
    for format in StoredFormat::older() {
        let fixture = format.on_postgres().await;
        let database = fixture.database.as_ref().unwrap();
        let before = dump(database, &[]);
        for ends_backend in [true, false] {
            let holder = block_upgrade(database).await;
            let mut upgrading = fixture.invocation("session list").spawn();
            let backend = blocked_backend(database).await;
            if ends_backend {
                database.execute(&format!("SELECT pg_terminate_backend({backend})")).await;
                CommandOutput::of(upgrading).await.expect_error("cannot open the store");
            } else {
                upgrading.kill().await.unwrap();
            }
            holder.batch_execute("COMMIT").await.unwrap();
            database
                .until(&format!("NOT EXISTS (SELECT FROM pg_locks WHERE pid = {backend})"))
                .await;
            assert!(dump(database, &[]) == before);
        }
        assert_reads_back(&fixture, &format).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_older_sqlite_store_is_copied_whole_and_left_as_it_was() {
    for format in StoredFormat::older() {
        let source = format.on_sqlite().await;
        let file = source.home.join("onbook.db");
        let before = fs::read(&file).unwrap();
        let copy = async || {
            let database = Database::scratch();
            source.invocation("store copy --to").arg(database.url()).await.ok();
            StoreFixture::new(&format, Some(database)).await
        };
        assert_reads_back(&copy().await, &format).await;
        assert_plugins_work(&copy().await).await;
        assert!(fs::read(&file).unwrap() == before);
    }
}
