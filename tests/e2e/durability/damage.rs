//! Corrupted stored data is reported, and does not affect other data.

use std::{fs, os::unix::fs::FileExt};

use onbook::{
    ErrorCode::{Damaged, ExportInvalid, FormatTooNew, StaleBinding},
    Result, Session, UserRole,
};
use rusqlite::Connection;

#[cfg(feature = "postgres")]
use crate::support::postgres::Database;
use crate::support::{
    chat::{assert_error, error_code},
    env::TestEnv,
};

/// A runtime with direct SQL access to its store.
struct StoreFixture {
    env: TestEnv,
    store: Store,
}

enum Store {
    Sqlite,
    #[cfg(feature = "postgres")]
    Postgres(Database),
}

/// Generates a SQLite and a PostgreSQL test for each `async fn name(fixture: StoreFixture)`.
macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn sqlite() -> Result<()> {
                $name(StoreFixture { env: TestEnv::start().await, store: Store::Sqlite }).await
            }

            #[cfg(feature = "postgres")]
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() -> Result<()> {
                let database = Database::scratch().with("lease_ms=600000");
                let env = TestEnv::on_postgres(&database, |it| it).await;
                $name(StoreFixture { env, store: Store::Postgres(database) }).await
            }
        }
    )+};
}

on_both_stores!(
    a_damaged_log_is_reported_and_left_unchanged,
    a_damaged_text_is_reported_and_repaired_when_stored_again,
    a_damaged_catalog_is_reported_and_never_treated_as_valid_or_empty,
    a_damaged_listing_hides_no_other_session,
    a_token_moved_to_another_tenant_is_reported_as_damaged,
);

impl StoreFixture {
    async fn sql(&self, sql: &str) {
        match &self.store {
            Store::Sqlite => {
                Connection::open(self.env.database()).unwrap().execute_batch(sql).unwrap();
            }
            #[cfg(feature = "postgres")]
            Store::Postgres(database) => database.execute(sql).await,
        }
    }

    /// The SQL for a row's body with `old` replaced.
    fn replaced(&self, old: &str, new: &str) -> String {
        match self.store {
            Store::Sqlite => format!("replace(body, '{old}', '{new}')"),
            #[cfg(feature = "postgres")]
            Store::Postgres(_) => {
                format!("convert_to(replace(convert_from(body, 'UTF8'), '{old}', '{new}'), 'UTF8')")
            }
        }
    }

    /// Restarts the runtime, so that nothing is cached.
    async fn restart(&mut self) {
        match &self.store {
            Store::Sqlite => self.env.restart().await,
            #[cfg(feature = "postgres")]
            Store::Postgres(database) => {
                self.env.runtime.shutdown().await.unwrap();
                self.env = self.env.node(database, |it| it).await;
            }
        }
    }

    /// A handle to the same session in the current runtime, without loading it.
    fn find(&self, session: &Session) -> Session {
        self.env.tenant.sessions().get(session.id()).unwrap()
    }
}

fn slot(session: &Session) -> String {
    format!("(SELECT slot FROM sessions WHERE id = '{}')", session.id())
}

async fn a_damaged_log_is_reported_and_left_unchanged(fixture: StoreFixture) -> Result<()> {
    let env = &fixture.env;
    let session = env.session().await;
    let other = env.session().await;
    for turn in 0..20 {
        env.ask(&session, &format!("turn {turn}")).await;
        env.ask(&other, &format!("other {turn}")).await;
    }
    let whole = session.export().await?;
    let last = session.inspect().await?.last_seq;
    session.unload().await;

    // Each turn is five records, so 47 and 52 are prompts.
    let ours = slot(&session);
    let theirs = slot(&other);
    let kept = |slot, seq| format!("(SELECT body FROM kept WHERE slot = {slot} AND seq = {seq})");
    let set = |seq, body: &str| {
        format!("UPDATE records SET body = {body} WHERE slot = {ours} AND seq = {seq};")
    };
    let remove = |seq| format!("DELETE FROM records WHERE slot = {ours} AND seq = {seq}");
    let end_at = |seq| format!("UPDATE sessions SET last = {seq} WHERE slot = {ours}");
    let cases = [
        (set(47, &fixture.replaced("turn 9", "turn 8")), Damaged, 47),
        (set(47, &fixture.replaced(r#""v":2"#, r#""v":3"#)), Damaged, 47),
        (set(47, &fixture.replaced("crc", "crb")), Damaged, 47),
        (set(47, "substr(body, 9)"), Damaged, 47),
        (set(47, "''"), Damaged, 47),
        (set(47, &kept(&ours, 52)) + &set(52, &kept(&ours, 47)), Damaged, 47),
        (set(47, &kept(&theirs, 47)), Damaged, 47),
        (remove(1), Damaged, 1),
        (remove(47), Damaged, 47),
        (remove(last), Damaged, last),
        (end_at(last - 3), Damaged, last - 2),
        (end_at(last + 1), Damaged, last + 1),
        (end_at(0), Damaged, 1),
        (set(47, r#"'{"v":3,"novel":true}'"#), FormatTooNew, 47),
    ];
    fixture.sql("CREATE TABLE kept AS SELECT * FROM records").await;
    for (index, (corruption, code, seq)) in cases.into_iter().enumerate() {
        fixture.sql(&corruption).await;
        let words = format!("record {seq} of session {}", session.id());
        assert_error(session.prompt("x").await, code, &words);
        assert_error(session.transcript().await, code, &words);
        assert_error(session.fork().await, code, &words);
        assert_error(session.export().await, code, &words);

        other.unload().await;
        assert_eq!(env.ask(&other, "y").await.texts().len(), 41 + 2 * index);
        assert_eq!(env.tenant.sessions().list(None, 9).await?.len(), 2);
        // Restore only the corrupted records, so that any new write would show in the export.
        let corrupted = format!("slot = {ours} AND seq IN (1, 47, 52, {last})");
        fixture
            .sql(&format!(
                "DELETE FROM records WHERE {corrupted};
             INSERT INTO records SELECT * FROM kept WHERE {corrupted}; {}",
                end_at(last)
            ))
            .await;
        assert_eq!(session.export().await?, whole, "{corruption}");
    }
    assert_eq!(env.ask(&session, "z").await.texts().len(), 41);
    Ok(())
}

async fn a_damaged_text_is_reported_and_repaired_when_stored_again(
    mut fixture: StoreFixture,
) -> Result<()> {
    let text = "A long prompt. ".repeat(100);
    let corruptions = [
        format!("UPDATE texts SET body = {}", fixture.replaced("long prompt", "lung prompt")),
        "DELETE FROM texts WHERE length(body) = 1500".to_owned(),
    ];
    for corruption in corruptions {
        let session = fixture.env.session().await;
        let other = fixture.env.session().await;
        fixture.env.ask(&session, &text).await;
        fixture.restart().await;
        fixture.sql(&corruption).await;
        assert_error(fixture.find(&session).prompt("x").await, Damaged, "is missing or altered");

        fixture.env.ask(&fixture.find(&other), &text).await;
        fixture.restart().await;
        for session in [&other, &session] {
            assert_eq!(fixture.env.ask(&fixture.find(session), "x").await.texts()[0], text);
        }
    }
    Ok(())
}

async fn a_damaged_catalog_is_reported_and_never_treated_as_valid_or_empty(
    mut fixture: StoreFixture,
) -> Result<()> {
    fixture.env.install("kit", "@one").await;
    let session = fixture.env.session().await;
    fixture.sql("CREATE TABLE kept AS SELECT * FROM catalogs").await;
    let altered = format!("body = {}", fixture.replaced("@one", "@two"));
    for corruption in [&altered, "body = ''", "generation = 7", "body = substr(body, 2)"] {
        fixture.sql(&format!("UPDATE catalogs SET {corruption}")).await;
        fixture.restart().await;
        let TestEnv { tenant, mock, .. } = &fixture.env;
        assert_error(tenant.plugins().reload().await, Damaged, "the plugin state of tenant");
        for session in [fixture.find(&session), fixture.env.session().await] {
            let turn = session.prompt("Hi").await?;
            assert_error(turn.finish().await, StaleBinding, "onbook plugin repair");
        }
        assert!(mock.requests().is_empty());
        fixture.sql("DELETE FROM catalogs; INSERT INTO catalogs SELECT * FROM kept").await;
    }
    assert_eq!(fixture.env.ask(&fixture.env.session().await, "x").await.markers(), "one");
    Ok(())
}

async fn a_damaged_listing_hides_no_other_session(fixture: StoreFixture) -> Result<()> {
    let env = &fixture.env;
    let sessions = fixture.env.tenant.sessions();
    for title in ["first", "second", "third"] {
        env.ask(&env.session().await, title).await;
    }
    let all = sessions.list(None, 9).await?;
    let newest = sessions.get(&all[0].id)?;
    let altered = fixture.replaced("project", "prefect");
    fixture
        .sql(&format!("UPDATE listings SET body = {altered} WHERE slot = {}", slot(&newest)))
        .await;
    for limit in [1, 2, 9] {
        assert_eq!(sessions.list(None, limit).await?, all[1..=limit.min(2)]);
    }
    env.ask(&newest, "again").await;
    assert_eq!(sessions.list(None, 9).await?.len(), 3);
    Ok(())
}

async fn a_token_moved_to_another_tenant_is_reported_as_damaged(
    fixture: StoreFixture,
) -> Result<()> {
    let (secret, _) = fixture.env.tenant.tokens().create(UserRole::Admin, None).await?;
    fixture.sql("UPDATE tokens SET tenant = 'rival'").await;
    assert_eq!(error_code(fixture.env.runtime.authenticate(&secret).await), Damaged);
    Ok(())
}

#[tokio::test]
async fn deleting_a_damaged_session_keeps_the_texts_of_others() -> Result<()> {
    let mut fixture = StoreFixture { env: TestEnv::start().await, store: Store::Sqlite };
    let session = fixture.env.session().await;
    let other = fixture.env.session().await;
    let text = "Theirs. ".repeat(200);
    fixture.env.ask(&session, &"Ours. ".repeat(200)).await;
    fixture.env.ask(&other, &text).await;
    let ours = slot(&session);
    let theirs = slot(&other);
    fixture
        .sql(&format!(
            "UPDATE records SET texts = unhex(
             (SELECT hex(substr(texts, 1, 8)) FROM records WHERE slot = {theirs} AND seq = 2)
             || hex(substr(texts, 9))
         ) WHERE slot = {ours} AND seq = 2"
        ))
        .await;
    session.delete().await?;
    fixture.restart().await;
    assert_eq!(fixture.env.ask(&fixture.find(&other), "x").await.texts()[0], text);
    Ok(())
}

#[tokio::test]
async fn a_zeroed_database_page_is_reported_as_damage() -> Result<()> {
    let mut fixture = StoreFixture { env: TestEnv::start().await, store: Store::Sqlite };
    let session = fixture.env.session().await;
    let other = fixture.env.session().await;
    for turn in 0..30 {
        fixture.env.ask(&session, &format!("turn {turn}. {}", "Some words. ".repeat(50))).await;
    }
    fixture.env.runtime.shutdown().await?;

    let path = fixture.env.database();
    let at = fs::read(&path).unwrap().windows(8).position(|it| it == b"turn 15.").unwrap() as u64;
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(&[0; 4096], at - at % 4096).unwrap();
    drop(file);
    fixture.restart().await;
    assert_error(fixture.find(&session).prompt("x").await, Damaged, session.id().as_str());
    assert_eq!(fixture.env.ask(&fixture.find(&other), "y").await.texts(), ["y"]);
    Ok(())
}

#[tokio::test]
async fn an_export_with_any_byte_changed_or_a_line_out_of_place_is_refused() -> Result<()> {
    let env = TestEnv::start().await;
    let session = env.session().await;
    let other = env.session().await;
    for (session, prompt) in [(&session, "a"), (&session, "b"), (&other, "c")] {
        env.ask(session, prompt).await;
    }
    let whole = session.export().await?;
    let theirs = other.export().await?;
    let sessions = env.tenant.sessions();
    session.delete().await?;

    let lines: Vec<_> = whole.lines().collect();
    let edited = |edit: &dyn Fn(&mut Vec<_>)| {
        let mut lines = lines.clone();
        edit(&mut lines);
        lines.join("\n")
    };
    for text in [
        edited(&|lines| lines.swap(2, 5)),
        edited(&|lines| lines[2] = theirs.lines().nth(2).unwrap()),
        edited(&|lines| _ = lines.remove(3)),
        whole.replace(session.id().as_str(), other.id().as_str()),
    ] {
        assert_error(sessions.import(&text).await, ExportInvalid, "checksum");
    }
    // The first record is long, so it is sampled.
    let first = lines[0].len() + 1..lines[0].len() + lines[1].len();
    for at in (0..whole.len()).filter(|at| !first.contains(at) || at % 37 == 0) {
        let mut bytes = whole.clone().into_bytes();
        bytes[at] ^= 1 << (at % 5);
        let Ok(text) = String::from_utf8(bytes) else { continue };
        let refused = sessions.import(&text).await.err().map(|error| error.code());
        assert!(matches!(refused, Some(ExportInvalid | FormatTooNew)), "byte {at}: {refused:?}");
    }
    sessions.import(&whole).await.map(drop)
}
