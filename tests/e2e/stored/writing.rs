//! Writes the files of the format that this build uses.

use std::{fs, path::Path, process::Command};

use onbook_protocol::FORMAT_VERSION;

use super::{
    StoreFixture, StoredFormat, copy_files,
    observed::{Observed, digest},
    scenario, write,
};
use crate::support::{postgres::Database, scratch::ScratchDir};

#[tokio::test]
#[ignore = "writes into the checkout, and needs PostgreSQL"]
async fn write_a_new_format() {
    let target = StoredFormat::numbered(FORMAT_VERSION).folder;
    assert!(!target.exists(), "{} already exists", target.display());
    let draft = DraftFormat::named(&format!("format-{FORMAT_VERSION}"));
    draft.write_all().await;
    copy_files(&draft.format.folder, &target);
}

/// A format's folder that this build writes in a scratch folder.
pub struct DraftFormat {
    pub format: StoredFormat,
    _scratch: ScratchDir,
}

impl DraftFormat {
    /// The name decides the scenario's working directory, which no two tests may share.
    pub fn unique() -> Self {
        Self::named(&format!("draft-{:x}", fastrand::u64(..)))
    }

    fn named(name: &str) -> Self {
        let scratch = ScratchDir::new();
        let format = StoredFormat { version: FORMAT_VERSION, folder: scratch.path(name) };
        Self { format, _scratch: scratch }
    }

    /// Writes every file, and checks that both stores send the same requests and read back alike.
    pub async fn write_all(&self) {
        let format = &self.format;
        let sent = self.run_scenario(None).await;
        assert_eq!(self.run_scenario(Some(Database::scratch())).await, sent);

        let found = Observed::of(&format.on_sqlite().await, format).await;
        assert_eq!(Observed::of(&format.on_postgres().await, format).await, found);
        let past = found.stored["sessions"].to_string();
        assert!(sent.iter().all(|hash| past.contains(hash)), "a request is rebuilt wrongly");
        write(&format.folder.join("expected.json"), format!("{:#}\n", found.stored));
        write(&format.folder.join("next-requests.json"), format!("{:#}\n", found.next_requests));
    }

    /// Runs the scenario on one store and saves its data. Returns each model request's hash.
    pub async fn run_scenario(&self, database: Option<Database>) -> Vec<String> {
        let folder = &self.format.folder;
        let work_dir = self.format.work_dir();
        fs::create_dir(&work_dir).unwrap_or_else(|error| panic!("{}: {error}", work_dir.display()));
        let _cleanup = RemoveOnDrop(&work_dir);
        let fixture = StoreFixture::new(&self.format, database).await;
        let scenario::ScenarioOutput { export, secrets } = scenario::run_scenario(&fixture).await;

        if let Some(database) = &fixture.database {
            write(&folder.join("postgres.sql"), dump(database, &[]));
        } else {
            let store = rusqlite::Connection::open(fixture.home.join("onbook.db")).unwrap();
            store.execute_batch("VACUUM").unwrap();
            store.close().unwrap();
            fixture.run(&format!("backup {}", work_dir.join("backup").display())).await;
            copy_files(&work_dir.join("backup"), &folder.join("home"));
            write(&folder.join("export.jsonl"), export);
            write(&folder.join("secrets.txt"), secrets.join("\n") + "\n");
        }
        fixture.program.mock.requests().iter().map(|sent| digest(sent.text())).collect()
    }
}

/// Plain SQL that names no schema, and has nothing that needs `psql` or a newer server than 14.
pub fn dump(database: &Database, options: &[&str]) -> String {
    let programs = std::env::var("ONBOOK_TEST_POSTGRES_BIN").expect("PostgreSQL's programs");
    let url = database.url();
    let schema = &database.schema;
    let output = Command::new(Path::new(&programs).join("pg_dump"))
        .args(["--no-owner", "--no-privileges", "--rows-per-insert=1000", "--schema", schema])
        .args(options)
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
