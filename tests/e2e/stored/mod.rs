//! Compatibility with the data of each storage format in `tests/stored`.
//!
//! The tests work on copies. The folders that the stored sessions name do not exist.

mod observed;
mod postgres;
mod rare_values;
mod reading;
mod record_kinds;
mod scenario;
mod upgrade;
mod users;
mod writing;

use std::{
    fs,
    path::{Path, PathBuf},
};

use onbook::{Moment, Runtime, RuntimeBuilder, Sqlite, Tenant};
use onbook_protocol::FORMAT_VERSION;
use serde_json::Value;
use walkdir::WalkDir;

use crate::support::{
    faults::FakeClock,
    postgres::Database,
    program::{Invocation, Program},
};

/// 2026-03-16T13:00:00+01:00, the date of the stored sessions' last date reminder. With the clock
/// fixed there, their next requests get no new one.
const LAST_DAY_MS: i64 = 1_773_662_400_000;
const TENANTS: [&str; 2] = ["default", "acme"];

/// The folder of one format.
struct StoredFormat {
    version: u32,
    folder: PathBuf,
}

impl StoredFormat {
    fn numbered(version: u32) -> Self {
        let formats = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored");
        Self { version, folder: formats.join(format!("format-{version}")) }
    }

    /// Every released format. The one that this build writes has no folder until its release.
    fn all() -> impl Iterator<Item = Self> {
        let formats = (1..=FORMAT_VERSION).map(Self::numbered);
        formats.filter(|format| format.version < FORMAT_VERSION || format.folder.exists())
    }

    fn text(&self, file: &str) -> String {
        let path = self.folder.join(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.text(file)).unwrap()
    }

    /// The formats whose stores this build upgrades.
    fn older() -> impl Iterator<Item = Self> {
        (1..FORMAT_VERSION).map(Self::numbered)
    }

    /// The parent of the stored sessions' working directories and plugin sources.
    fn work_dir(&self) -> PathBuf {
        format!("/tmp/onbook-{}", self.folder.file_name().unwrap().display()).into()
    }

    async fn on_sqlite(&self) -> StoreFixture {
        let fixture = StoreFixture::new(self, None).await;
        copy_files(&self.folder.join("home"), &fixture.home);
        fixture
    }

    /// The home stays empty, so all files must come from the database.
    async fn on_postgres(&self) -> StoreFixture {
        let database = Database::scratch();
        let dump = self.text("postgres.sql");
        database.execute(&format!("CREATE SCHEMA {};\n{dump}", database.schema)).await;
        StoreFixture::new(self, Some(database)).await
    }
}

/// A store with a home and a mock, for a runtime or the program.
struct StoreFixture {
    program: Program,
    home: PathBuf,
    work_dir: PathBuf,
    /// The PostgreSQL store, or `None` for the home's SQLite file.
    database: Option<Database>,
    clock: FakeClock,
}

impl StoreFixture {
    async fn new(format: &StoredFormat, database: Option<Database>) -> Self {
        let program = Program::new().await;
        let clock = FakeClock::new();
        clock.set(Moment::new(LAST_DAY_MS, 3_600));
        Self { home: program.files.home(), work_dir: format.work_dir(), program, database, clock }
    }

    async fn builder(&self) -> RuntimeBuilder {
        let builder = Runtime::builder().home(&self.home).clock(self.clock.clone());
        let builder = builder.context_hook(scenario::SeasonHook);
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
            tenant = tenant.workspace(self.work_dir.join(id));
        }
        tenant.open().await.unwrap()
    }

    /// Runs the program on this store, and returns what it printed.
    async fn run(&self, line: &str) -> String {
        self.invocation(line).await.ok()
    }

    fn invocation(&self, line: &str) -> Invocation {
        let store = self.database.as_ref().map(|it| format!("--store {}", it.url()));
        let call = self.program.run_with_mock(&format!("{} {line}", store.unwrap_or_default()));
        call.env("ONBOOK_HOME", &self.home)
    }
}

/// Copies file contents without permissions, so that a copy of a read-only checkout is writable.
/// Like git, skips empty folders.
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
