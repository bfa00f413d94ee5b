//! SQLite-only cases: foreign files, other connections, crashes and corruption.

use std::{
    fs,
    path::{Path, PathBuf},
    pin::pin,
    sync::Barrier,
    thread,
};

use futures_util::{FutureExt, future::join_all};
use onbook_actors::ports::{
    Batch, LogRange, Store,
    StoreError::{CatalogMoved, Fenced, NotFound, Unavailable, Uncertain},
    StoredLog,
};
use onbook_adapters::Sqlite;
use onbook_protocol::{Error, ErrorCode, Result};
use rusqlite::{Connection, config::DbConfig};
use tempfile::TempDir;

use crate::{NO_CATALOG, batch, catalog, full_batch, key, listed, records, stored_texts, tenant};

struct StoreFolder(TempDir);

impl StoreFolder {
    fn new() -> Self {
        Self(tempfile::tempdir().expect("a temporary folder"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self) -> Result<Sqlite> {
        Sqlite::open(self.path("db"))
    }

    /// Runs `sql` on a separate connection.
    fn sql(&self, sql: &str) -> Connection {
        let db = Connection::open(self.path("db")).expect("a connection");
        db.execute_batch(sql).expect("valid SQL");
        db
    }

    /// The bytes of the database file and its write-ahead log.
    fn bytes(&self) -> [Option<Vec<u8>>; 2] {
        ["db", "db-wal"].map(|name| fs::read(self.path(name)).ok())
    }

    /// Asserts that opening fails without changing the files, and returns the error.
    fn refusal(&self) -> Error {
        let before = self.bytes();
        let error = self.open().expect_err("a refusal");
        assert!(self.bytes() == before, "the file has changed");
        error
    }

    /// Runs `writes` so that they are all queued before the first can start.
    async fn in_one_group<T>(&self, store: &Sqlite, writes: impl Future<Output = T>) -> T {
        let lock = self.sql("BEGIN IMMEDIATE");
        // The writer thread takes this claim and blocks on the lock. Reads are not blocked.
        assert_eq!(store.claim(&key("none")).now_or_never(), None);
        assert_eq!(records(store, "none").await, Err(NotFound));
        let mut writes = pin!(tokio::task::unconstrained(writes));
        assert!(writes.as_mut().now_or_never().is_none());
        drop(lock);
        writes.await
    }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).expect("a folder").flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
}

#[tokio::test]
async fn reopening_finds_everything_and_writes_nothing() -> Result<()> {
    let store_folder = StoreFolder::new();
    let store = store_folder.open()?;
    store.create(&key("a"), full_batch(0, 1, "one")).await?;
    store.put_catalog(&tenant(), NO_CATALOG, catalog(1, "plugins"), vec![]).await?;
    store.close().await;
    assert_eq!(names(&store_folder.path("db-owners")), [""; 0]);

    let before = store_folder.bytes();
    let store = store_folder.open()?;
    assert_eq!(records(&store, "a").await?, "one");
    assert_eq!(listed(&store, &tenant()).await, ["one"]);
    assert_eq!(stored_texts(&store, &tenant(), &["one"]).await, ["one"]);
    assert_eq!(store.catalog(&tenant(), NO_CATALOG).await?, Some(catalog(1, "plugins")));
    drop(store);
    assert!(store_folder.bytes() == before && before[1].is_none());
    Ok(())
}

#[tokio::test]
async fn sessions_of_a_killed_process_can_be_claimed_immediately() -> Result<()> {
    let store_folder = StoreFolder::new();
    let copy = StoreFolder::new();
    let store = store_folder.open()?;
    store.create(&key("a"), batch(0, &["1"])).await?;
    let stale = format!("db-owners/{}", names(&store_folder.path("db-owners")).concat());
    fs::create_dir(copy.path("db-owners")).unwrap();
    fs::write(copy.path(&stale), "").unwrap();
    for name in ["db", "db-wal"] {
        fs::copy(store_folder.path(name), copy.path(name)).unwrap();
    }

    let successor = copy.open()?;
    successor.claim(&key("a")).await?;
    assert_eq!(records(&successor, "a").await?, "1");
    assert!(!copy.path(&stale).exists());
    Ok(())
}

#[test]
fn a_newer_store_is_refused_untouched() {
    for log_left_behind in [false, true] {
        let store_folder = StoreFolder::new();
        drop(store_folder.open().unwrap());
        (store_folder.sql("PRAGMA user_version = 3"))
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, log_left_behind)
            .unwrap();
        let error = store_folder.refusal();
        assert_eq!(error.code(), ErrorCode::FormatTooNew);
        assert!(error.to_string().ends_with("reads up to 2: upgrade Onbook"), "{error}");
    }
}

#[tokio::test]
async fn a_store_that_is_upgraded_while_open_takes_no_more_writes() -> Result<()> {
    let store_folder = StoreFolder::new();
    let store = store_folder.open()?;
    store.create(&key("a"), batch(0, &["1"])).await?;
    store_folder.sql("PRAGMA user_version = 3");
    let refusal = Unavailable("a newer Onbook has changed its format: upgrade Onbook".into());
    assert_eq!(store.delete(&key("a")).await, Err(refusal));
    Ok(())
}

#[test]
fn a_foreign_file_is_refused_untouched() {
    let text = StoreFolder::new();
    let tables = StoreFolder::new();
    let marked = StoreFolder::new();
    fs::write(text.path("db"), "my notes\n").unwrap();
    tables.sql("CREATE TABLE notes (body)");
    marked.sql("PRAGMA application_id = 7; PRAGMA user_version = 9");
    for store_folder in [text, tables, marked] {
        let error = store_folder.refusal();
        assert_eq!(error.code(), ErrorCode::InvalidInput);
        assert!(error.to_string().contains("db is not an Onbook store: move it"), "{error}");
    }
}

#[test]
fn an_unusable_store_path_gives_advice() {
    let store_folder = StoreFolder::new();
    fs::write(store_folder.path("file"), "").unwrap();
    for (path, code, advice) in [
        ("file/db", ErrorCode::StoreUnavailable, "or choose another path"),
        ("", ErrorCode::InvalidInput, "give the store a file's path"),
    ] {
        let error = Sqlite::open(store_folder.path(path)).unwrap_err();
        assert_eq!(error.code(), code);
        assert!(error.to_string().ends_with(advice), "{error}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn new_files_and_folders_are_private() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let store_folder = StoreFolder::new();
    let store = Sqlite::open(store_folder.path("a/b/db"))?;
    store.create(&key("a"), batch(0, &["1"])).await?;
    let modes = ["a", "a/b", "a/b/db-owners", "a/b/db", "a/b/db-wal"]
        .map(|name| fs::metadata(store_folder.path(name)).unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o700, 0o700, 0o700, 0o600, 0o600]);
    Ok(())
}

#[test]
fn concurrent_first_opens_all_succeed() {
    for _ in 0..10 {
        let store_folder = StoreFolder::new();
        let start = Barrier::new(4);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    store_folder.open().unwrap();
                });
            }
        });
    }
}

#[tokio::test]
async fn a_held_write_lock_delays_writes_and_loses_none() -> Result<()> {
    let store_folder = StoreFolder::new();
    let store = store_folder.open()?;
    let keys: Vec<_> = (0..200).map(|n| key(&format!("s{n}"))).collect();
    let writes = join_all(keys.iter().map(|key| store.create(key, full_batch(0, 1, "same"))));
    assert!(store_folder.in_one_group(&store, writes).await.iter().all(Result::is_ok));
    let counts = "SELECT (SELECT count(*) FROM records), (SELECT count(*) FROM texts)";
    let counts: (u32, u32) =
        store_folder.sql("").query_row(counts, [], |row| row.try_into()).unwrap();
    assert_eq!(counts, (200, 1));
    Ok(())
}

#[tokio::test]
async fn grouped_writes_see_each_other_and_fail_independently() -> Result<()> {
    let store_folder = StoreFolder::new();
    let store = store_folder.open()?;
    let a = key("a");
    let b = key("b");
    let tenant = tenant();
    let lease = store.create(&a, batch(0, &["1"])).await?;
    let unchanged = |batch| Batch { catalog: Some(NO_CATALOG), ..batch };
    let writes = join_all([
        store.append(&a, lease, unchanged(batch(1, &["2"]))),
        store.append(&a, lease, batch(1, &["x"])),
        store.put_catalog(&tenant, NO_CATALOG, catalog(1, ""), vec![]),
        store.append(&a, lease, unchanged(batch(2, &["x"]))),
        store.create(&b, full_batch(0, 1, "3")).map(|lease| lease.map(drop)).boxed(),
        store.delete(&b),
        store.append(&a, lease, full_batch(2, 1, "3")),
    ]);
    let results = store_folder.in_one_group(&store, writes).await;
    assert_eq!(results, [Ok(()), Err(Fenced), Ok(()), Err(CatalogMoved), Ok(()), Ok(()), Ok(())]);
    assert_eq!(records(&store, "a").await?, "1 2 3");
    assert_eq!(stored_texts(&store, &tenant, &["3"]).await, ["3"]);
    Ok(())
}

#[tokio::test]
async fn a_partly_failed_write_rolls_back_without_affecting_its_group() -> Result<()> {
    let store_folder = StoreFolder::new();
    let store = store_folder.open()?;
    let keys = ["a", "b", "c"].map(key);
    let mut leases = Vec::new();
    for key in &keys {
        leases.push(store.create(key, batch(0, &["1"])).await?);
    }
    store_folder.sql(
        "CREATE TRIGGER trap AFTER INSERT ON records
         WHEN new.seq = 3 AND new.slot = (SELECT slot FROM sessions WHERE id = 'b')
         BEGIN SELECT raise(ABORT, 'no'); END",
    );
    let append = |n: usize| store.append(&keys[n], leases[n], batch(1, &["2", "3"]));
    let results = store_folder.in_one_group(&store, join_all([0, 1, 2].map(append))).await;
    assert!(matches!(results[..], [Ok(()), Err(Unavailable(_)), Ok(())]), "{results:?}");
    for (id, expected) in [("a", "1 2 3"), ("b", "1"), ("c", "1 2 3")] {
        assert_eq!(records(&store, id).await?, expected);
    }

    store_folder.sql("DROP TRIGGER trap");
    Ok(append(1).await?)
}

#[tokio::test]
async fn a_failed_commit_is_uncertain_and_the_store_recovers() -> Result<()> {
    let store_folder = StoreFolder::new();
    let store = store_folder.open()?;
    // A deferred constraint fails at the commit itself.
    store_folder.sql(
        "CREATE TABLE trap (slot REFERENCES sessions DEFERRABLE INITIALLY DEFERRED);
         CREATE TRIGGER spring AFTER INSERT ON records BEGIN INSERT INTO trap VALUES (-1); END",
    );
    let result = store.create(&key("a"), batch(0, &["x"])).await;
    assert!(matches!(result, Err(Uncertain(_))), "{result:?}");
    store_folder.sql("DROP TRIGGER spring");
    store.create(&key("a"), batch(0, &["1"])).await?;
    assert_eq!(records(&store, "a").await?, "1");
    Ok(())
}

#[tokio::test]
async fn a_damaged_log_is_never_reported_as_shorter() -> Result<()> {
    let store_folder = StoreFolder::new();
    let store = store_folder.open()?;
    store.create(&key("a"), batch(0, &["1", "2", "3", "4"])).await?;
    store_folder.sql(
        "DELETE FROM records WHERE seq IN (1, 4); UPDATE records SET body = x'ff' WHERE seq = 2",
    );
    let records = vec![(2, String::new()), (3, "3".into())];
    assert_eq!(
        store.read(&key("a"), LogRange::All).await?,
        StoredLog { first: 1, last: 4, records }
    );
    Ok(())
}

#[tokio::test]
async fn deleted_text_is_gone_from_the_file() -> Result<()> {
    let store_folder = StoreFolder::new();
    let mentions = || {
        let bytes = store_folder.bytes().into_iter().flatten().flatten().collect::<Vec<_>>();
        String::from_utf8_lossy(&bytes).contains("a secret")
    };
    store_folder.open()?.create(&key("a"), full_batch(0, 1, &"a secret ".repeat(2000))).await?;
    assert!(mentions());
    store_folder.open()?.delete(&key("a")).await?;
    assert!(!mentions());
    Ok(())
}
