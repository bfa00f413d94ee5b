//! Upgrades of a SQLite store, which happen when it is first opened.

use std::{collections::BTreeMap, fs, path::Path};

use futures_util::future::join_all;
use onbook::Sqlite;
use rusqlite::{Connection, Row, types::Value};
use serde_json::json;

use super::{StoreFixture, StoredFormat, copy_files, reading::assert_reads_back};
use crate::{
    maintenance::doctor::DoctorReport,
    support::{acp_client::AcpClient, scratch::ScratchDir},
};

/// All that is in a store.
#[derive(Debug, PartialEq)]
struct StoreContents {
    version: i32,
    schema: Vec<Vec<Value>>,
    /// By table, without empty tables and the columns that an upgrade adds.
    rows: BTreeMap<String, Vec<Vec<Value>>>,
}

impl StoreContents {
    /// Reads a copy, so that a write-ahead log is left for the program to recover.
    fn of(home: &Path) -> Self {
        let copy = ScratchDir::new();
        copy_files(home, &copy.home());
        let db = Connection::open(copy.home().join("onbook.db")).unwrap();
        let select = |sql: &str| -> Vec<Vec<Value>> {
            let mut query = db.prepare(sql).unwrap();
            let width = query.column_count();
            let cells = |row: &Row| (0..width).map(|column| row.get(column)).collect();
            query.query_map([], cells).unwrap().map(Result::unwrap).collect()
        };
        assert_eq!(select("PRAGMA integrity_check"), [[Value::Text("ok".into())]]);
        let mut rows = BTreeMap::new();
        for table in select("SELECT name FROM sqlite_schema WHERE type = 'table'").concat() {
            let Value::Text(table) = table else { panic!("{table:?}") };
            let columns = match table.as_str() {
                "catalogs" => "tenant, generation, body",
                "usage" => "tenant, day, user, session, model, requests, input, cached, output",
                "spending" => "tenant, day, tokens",
                _ => "*",
            };
            rows.insert(
                table.clone(),
                select(&format!("SELECT {columns} FROM {table} ORDER BY 1")),
            );
        }
        rows.retain(|_, rows| !rows.is_empty());
        Self {
            version: db.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap(),
            schema: without_comments_or_spaces(select(
                "SELECT type, name, tbl_name, sql FROM sqlite_schema ORDER BY name",
            )),
            rows,
        }
    }

    /// These rows in the schema of a new store.
    fn upgraded(&self) -> Self {
        let new = ScratchDir::new();
        drop(Sqlite::open(new.home().join("onbook.db")).unwrap());
        Self { rows: self.rows.clone(), ..Self::of(&new.home()) }
    }
}

fn without_comments_or_spaces(mut schema: Vec<Vec<Value>>) -> Vec<Vec<Value>> {
    for cell in schema.iter_mut().flatten() {
        if let Value::Text(sql) = cell {
            let lines = sql.lines().filter(|line| !line.trim_start().starts_with("--"));
            *sql = lines.flat_map(str::split_whitespace).collect();
        }
    }
    schema
}

/// Starts several processes at once, and keeps each running until all have read the store.
pub async fn start_together(fixture: &StoreFixture, count: usize) {
    let start = async |_| {
        let project = fixture.program.files.project();
        let mut client = AcpClient::connect(fixture.invocation("acp"), project).await;
        let listed = client.ok("session/list", json!({})).await;
        assert_eq!(listed["sessions"].as_array().unwrap().len(), 3);
        client
    };
    join_all((0..count).map(start)).await;
}

#[tokio::test]
async fn an_upgraded_store_has_the_schema_of_a_new_one_and_the_same_rows() {
    for format in StoredFormat::older() {
        let fixture = format.on_sqlite().await;
        let before = StoreContents::of(&fixture.home);
        fixture.run("session list").await;
        let after = StoreContents::of(&fixture.home);
        let expected = before.upgraded();
        assert_eq!((after.version, after.schema), (Sqlite::FORMAT_VERSION, expected.schema));
        assert!(after.rows == before.rows);
    }
}

#[tokio::test]
async fn an_upgrade_is_refused_and_changes_nothing_while_another_process_has_the_store() {
    for format in StoredFormat::older() {
        let fixture = format.on_sqlite().await;
        let file = fixture.home.join("onbook.db");
        let before = fs::read(&file).unwrap();

        // This process must not open the file in any other way meanwhile: that drops its locks.
        let idle = Connection::open(&file).unwrap();
        idle.query_row("SELECT count(*) FROM sessions", [], |_| Ok(())).unwrap();
        let refused = fixture.invocation("session list").await;
        refused.expect_error("an earlier Onbook has it open: stop every such process");
        let report = DoctorReport::of(fixture.invocation("doctor")).await;
        report.assert_check("store", [("failure", "The store has not been touched")]);
        idle.execute_batch("BEGIN IMMEDIATE; COMMIT").unwrap();
        idle.close().unwrap();
        assert!(fs::read(&file).unwrap() == before);

        assert_reads_back(&fixture, &format).await;
    }
}

#[tokio::test]
async fn processes_that_start_together_all_open_an_older_store() {
    for format in StoredFormat::older() {
        for count in [2, 2, 2, 6] {
            let fixture = format.on_sqlite().await;
            let expected = StoreContents::of(&fixture.home).upgraded();
            start_together(&fixture, count).await;
            assert!(StoreContents::of(&fixture.home) == expected);
        }
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
#[tokio::test]
async fn an_upgrade_that_is_killed_at_any_write_loses_nothing_and_can_be_run_again() {
    use crate::durability::crashes::disk::{Fault, FaultyDisk};

    for format in StoredFormat::older() {
        let fixture = format.on_sqlite().await;
        let disk = FaultyDisk::new(fixture.home.clone());
        let before = StoreContents::of(&fixture.home);
        let upgraded = before.upgraded();
        let mut half_written = 0;
        for writes in 0.. {
            fs::remove_dir_all(&fixture.home).unwrap();
            copy_files(&format.folder.join("home"), &fixture.home);
            disk.fail(Fault::Kill, writes);
            let output = disk.attach(fixture.invocation("session list")).await;
            if output.status.is_some() {
                output.ok();
                break;
            }

            let found = StoreContents::of(&fixture.home);
            assert!(found == before || found == upgraded, "killed after {writes} writes");
            let log = fs::metadata(fixture.home.join("onbook.db-wal"));
            if found == before && log.is_ok_and(|log| log.len() > 4096) {
                half_written += 1;
            }
            drop(Sqlite::open(fixture.home.join("onbook.db")).unwrap());
            assert!(StoreContents::of(&fixture.home) == upgraded, "killed after {writes} writes");
        }
        assert!(half_written > 0, "no kill came in the middle of the upgrade");
    }
}

#[tokio::test]
async fn a_backup_of_an_older_store_in_use_keeps_its_format() {
    for format in StoredFormat::older() {
        let fixture = format.on_sqlite().await;
        let before = StoreContents::of(&fixture.home);
        let backup = fixture.program.files.path("backup");
        let idle = Connection::open(fixture.home.join("onbook.db")).unwrap();
        idle.query_row("SELECT count(*) FROM sessions", [], |_| Ok(())).unwrap();
        fixture.invocation("backup").arg(&backup).await.ok();
        idle.close().unwrap();
        assert!(StoreContents::of(&fixture.home) == before);

        // The release that wrote the store can restore this, which is the way back from an upgrade.
        let manifest = fs::read(backup.join("backup.json")).unwrap();
        let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap();
        assert_eq!(manifest["version"], format.version);
        let restored = StoreFixture::new(&format, None).await;
        restored.program.run("restore").arg(backup).await.ok();
        assert!(StoreContents::of(&restored.home) == before);
        assert_reads_back(&restored, &format).await;
    }
}
