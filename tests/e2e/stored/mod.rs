//! What each format has left in `tests/stored`, which every later version must still open.
//!
//! The tests work on copies. The folders that the stored sessions name do not exist.

mod findings;
mod kinds;
mod postgres;
mod reading;
mod shapes;
mod story;
mod writing;

use std::{
    fs,
    path::{Path, PathBuf},
};

use onbook::{Moment, Runtime, RuntimeBuilder, Sqlite, Tenant};
use serde_json::Value;
use walkdir::WalkDir;

use crate::support::{faults::SetClock, postgres::Database, program::Program};

/// 2026-03-16T13:00:00+01:00, the day on which the stored sessions were last told the date. A
/// clock that stays there adds no reminder to their next requests.
const LAST_DAY_MS: i64 = 1_773_662_400_000;
const TENANTS: [&str; 2] = ["default", "acme"];

/// The folder of one format.
struct Format(PathBuf);

impl Format {
    fn numbered(version: u32) -> Self {
        Self(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stored/format-{version}")))
    }

    fn newest() -> Self {
        Self::numbered(onbook_protocol::FORMAT_VERSION)
    }

    fn all() -> impl Iterator<Item = Self> {
        (1..=onbook_protocol::FORMAT_VERSION).map(Self::numbered)
    }

    fn text(&self, file: &str) -> String {
        let path = self.0.join(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.text(file)).unwrap()
    }

    /// Where its sessions worked, and its plugins came from.
    fn grounds(&self) -> PathBuf {
        format!("/tmp/onbook-{}", self.0.file_name().unwrap().display()).into()
    }

    async fn on_sqlite(&self) -> Site {
        let site = Site::new(self, None).await;
        copy_files(&self.0.join("home"), &site.home);
        site
    }

    /// The home stays empty, so all files must come from the database.
    async fn on_postgres(&self) -> Site {
        let database = Database::scratch();
        let dump = self.text("postgres.sql");
        database.execute(&format!("CREATE SCHEMA {};\n{dump}", database.schema)).await;
        Site::new(self, Some(database)).await
    }
}

/// A store with a home and a mock, for a runtime or the program.
struct Site {
    program: Program,
    home: PathBuf,
    grounds: PathBuf,
    /// Without one, the store is the home's SQLite file.
    database: Option<Database>,
    clock: SetClock,
}

impl Site {
    async fn new(format: &Format, database: Option<Database>) -> Self {
        let program = Program::new().await;
        let clock = SetClock::new();
        clock.set(Moment::new(LAST_DAY_MS, 3_600));
        Self { home: program.files.home(), grounds: format.grounds(), program, database, clock }
    }

    async fn builder(&self) -> RuntimeBuilder {
        let builder = Runtime::builder().home(&self.home).clock(self.clock.clone());
        match &self.database {
            Some(database) => builder.store(database.connect().await),
            None => builder.store(Sqlite::open(self.home.join("onbook.db")).unwrap()),
        }
    }

    async fn start(&self) -> Runtime {
        self.builder().await.start().await.unwrap()
    }

    async fn tenant(&self, runtime: &Runtime, id: &str) -> Tenant {
        let mock = &self.program.mock;
        let mut tenant = runtime.tenant(id).model(mock.model()).other_model(mock.anthropic());
        if id != "default" {
            tenant = tenant.workspace(self.grounds.join(id));
        }
        tenant.open().await.unwrap()
    }

    /// Runs the program on this store, and gives what it printed.
    async fn run(&self, line: &str) -> String {
        let store = self.database.as_ref().map(|it| format!("--store {}", it.url()));
        let call = self.program.mocked(&format!("{} {line}", store.unwrap_or_default()));
        call.env("ONBOOK_HOME", &self.home).await.ok()
    }
}

/// Copies bytes alone, so the copy of a read-only checkout can be written. Like git, it leaves
/// out empty folders.
fn copy_files(from: &Path, to: &Path) {
    let entries = WalkDir::new(from).into_iter().map(Result::unwrap);
    for file in entries.filter(|entry| entry.file_type().is_file()) {
        let copy = to.join(file.path().strip_prefix(from).unwrap());
        write(&copy, fs::read(file.path()).unwrap());
    }
}

fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}
