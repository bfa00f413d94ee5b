//! Writes the folder of a new format. No other test depends on this.

use std::{fs, path::Path, process::Command};

use super::{
    StoreFixture, StoredFormat, copy_files,
    observed::{Observed, digest},
    scenario, write,
};
use crate::support::{postgres::Database, scratch::ScratchDir};

#[tokio::test]
#[ignore = "writes into the checkout, and needs PostgreSQL"]
async fn write_a_new_format() {
    let target = StoredFormat::newest();
    assert!(!target.0.exists(), "{} already exists", target.0.display());
    let scratch = ScratchDir::new();
    let draft = StoredFormat(scratch.path(target.0.file_name().unwrap()));

    let sent = run_scenario(&draft, None).await;
    assert_eq!(run_scenario(&draft, Some(Database::scratch())).await, sent);

    let found = Observed::of(&draft.on_sqlite().await, &draft).await;
    assert_eq!(Observed::of(&draft.on_postgres().await, &draft).await, found);
    let past = found.stored["sessions"].to_string();
    assert!(sent.iter().all(|hash| past.contains(hash)), "a request is rebuilt wrongly");
    write(&draft.0.join("expected.json"), format!("{:#}\n", found.stored));
    write(&draft.0.join("next-requests.json"), format!("{:#}\n", found.next_requests));
    copy_files(&draft.0, &target.0);
}

/// Runs the scenario on one store and saves the data in `draft`. Returns each model request's hash.
async fn run_scenario(draft: &StoredFormat, database: Option<Database>) -> Vec<String> {
    let work_dir = draft.work_dir();
    fs::create_dir(&work_dir).unwrap_or_else(|error| panic!("{}: {error}", work_dir.display()));
    let _cleanup = RemoveOnDrop(&work_dir);
    let fixture = StoreFixture::new(draft, database).await;
    let scenario::ScenarioOutput { export, secrets } = scenario::run_scenario(&fixture).await;

    if let Some(database) = &fixture.database {
        write(&draft.0.join("postgres.sql"), dump(database));
    } else {
        let store = rusqlite::Connection::open(fixture.home.join("onbook.db")).unwrap();
        store.execute_batch("VACUUM").unwrap();
        store.close().unwrap();
        fixture.run(&format!("backup {}", work_dir.join("backup").display())).await;
        copy_files(&work_dir.join("backup"), &draft.0.join("home"));
        write(&draft.0.join("export.jsonl"), export);
        write(&draft.0.join("secrets.txt"), secrets.join("\n") + "\n");
    }
    fixture.program.mock.requests().iter().map(|sent| digest(sent.text())).collect()
}

/// Plain SQL that names no schema, and has nothing that needs `psql` or a newer server than 14.
fn dump(database: &Database) -> String {
    let programs = std::env::var("ONBOOK_TEST_POSTGRES_BIN").expect("PostgreSQL's programs");
    let url = database.url();
    let schema = &database.schema;
    let output = Command::new(Path::new(&programs).join("pg_dump"))
        .args(["--no-owner", "--no-privileges", "--rows-per-insert=1000", "--schema", schema])
        .arg(url.split('?').next().unwrap())
        .env("PGOPTIONS", "-c bytea_output=escape -c timezone=UTC")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let unwanted =
        ["--", "\\", "SET transaction_timeout", "SELECT pg_catalog.set_config", "CREATE SCHEMA"];
    let is_wanted =
        |line: &&str| !line.is_empty() && !unwanted.iter().any(|it| line.starts_with(it));
    let sql = String::from_utf8(output.stdout).unwrap().replace(&format!("{schema}."), "");
    sql.lines().filter(is_wanted).flat_map(|line| [line, "\n"]).collect()
}

/// Removes a folder when dropped, even if the scenario fails.
struct RemoveOnDrop<'a>(&'a Path);

impl Drop for RemoveOnDrop<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.0);
    }
}
