//! Writes the folder of a new format. No other test depends on this.

use std::{fs, path::Path, process::Command};

use super::{
    Format, Site, copy_files,
    findings::{Findings, digest},
    story, write,
};
use crate::support::{postgres::Database, scratch::Scratch};

#[tokio::test]
#[ignore = "writes into the checkout, and needs PostgreSQL"]
async fn a_new_format() {
    let target = Format::newest();
    assert!(!target.0.exists(), "{} is never written again", target.0.display());
    let scratch = Scratch::new();
    let draft = Format(scratch.path(target.0.file_name().unwrap()));

    let sent = tell(&draft, None).await;
    assert_eq!(tell(&draft, Some(Database::scratch())).await, sent);

    let found = Findings::of(&draft.on_sqlite().await, &draft).await;
    assert_eq!(Findings::of(&draft.on_postgres().await, &draft).await, found);
    let past = found.stored["sessions"].to_string();
    assert!(sent.iter().all(|hash| past.contains(hash)), "a request is rebuilt wrongly");
    write(&draft.0.join("expected.json"), format!("{:#}\n", found.stored));
    write(&draft.0.join("next-requests.json"), format!("{:#}\n", found.next_requests));
    copy_files(&draft.0, &target.0);
}

/// Tells the story to one store and keeps what it leaves. Gives the hash of each model request.
async fn tell(draft: &Format, database: Option<Database>) -> Vec<String> {
    let grounds = draft.grounds();
    fs::create_dir(&grounds).unwrap_or_else(|error| panic!("{}: {error}", grounds.display()));
    let _grounds = Removed(&grounds);
    let site = Site::new(draft, database).await;
    let story::Told { export, secrets } = story::tell(&site).await;

    if let Some(database) = &site.database {
        write(&draft.0.join("postgres.sql"), dump(database));
    } else {
        let store = rusqlite::Connection::open(site.home.join("onbook.db")).unwrap();
        store.execute_batch("VACUUM").unwrap();
        store.close().unwrap();
        site.run(&format!("backup {}", grounds.join("backup").display())).await;
        copy_files(&grounds.join("backup"), &draft.0.join("home"));
        write(&draft.0.join("export.jsonl"), export);
        write(&draft.0.join("secrets.txt"), secrets.join("\n") + "\n");
    }
    site.program.mock.requests().iter().map(|sent| digest(sent.text())).collect()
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

/// A folder that goes even if the story fails.
struct Removed<'a>(&'a Path);

impl Drop for Removed<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.0);
    }
}
