//! Stored data that has been altered, moved or removed is reported, and harms nothing else.

use std::{fs, os::unix::fs::FileExt};

use onbook::{
    ErrorCode::{Damaged, ExportInvalid, FormatTooNew},
    Result, Session, UserRole,
    WarningCode::PluginStateUnavailable,
};
use rusqlite::Connection;

#[cfg(feature = "postgres")]
use crate::support::postgres::Database;
use crate::support::{
    chat::{assert_refused, code},
    marks::warned,
    world::World,
};

/// A runtime, and a way into its store.
struct Site {
    world: World,
    store: Store,
}

enum Store {
    Sqlite,
    #[cfg(feature = "postgres")]
    Postgres(Database),
}

/// Makes two tests of each `async fn name(site: Site)`.
macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn sqlite() -> Result<()> {
                $name(Site { world: World::start().await, store: Store::Sqlite }).await
            }

            #[cfg(feature = "postgres")]
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() -> Result<()> {
                let database = Database::scratch().with("lease_ms=600000");
                let world = World::on_postgres(&database, |it| it).await;
                $name(Site { world, store: Store::Postgres(database) }).await
            }
        }
    )+};
}

on_both_stores!(
    a_damaged_log_is_reported_and_left_as_it_is,
    a_damaged_text_is_reported_and_spoils_no_session_that_stores_it_later,
    a_damaged_catalog_is_not_taken_for_another_or_for_none,
    a_damaged_listing_hides_no_other_session,
    a_token_that_has_changed_tenants_opens_neither,
);

impl Site {
    async fn sql(&self, sql: &str) {
        match &self.store {
            Store::Sqlite => {
                Connection::open(self.world.database()).unwrap().execute_batch(sql).unwrap();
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

    /// Starts again, with nothing in memory.
    async fn restart(&mut self) {
        match &self.store {
            Store::Sqlite => self.world.restart().await,
            #[cfg(feature = "postgres")]
            Store::Postgres(database) => {
                self.world.runtime.shutdown().await.unwrap();
                self.world = self.world.node(database, |it| it).await;
            }
        }
    }

    /// The same session, through the present runtime and still asleep.
    fn find(&self, session: &Session) -> Session {
        self.world.tenant.sessions().get(session.id()).unwrap()
    }
}

fn slot(session: &Session) -> String {
    format!("(SELECT slot FROM sessions WHERE id = '{}')", session.id())
}

async fn a_damaged_log_is_reported_and_left_as_it_is(site: Site) -> Result<()> {
    let world = &site.world;
    let session = world.session().await;
    let other = world.session().await;
    for turn in 0..20 {
        world.ask(&session, &format!("turn {turn}")).await;
        world.ask(&other, &format!("other {turn}")).await;
    }
    let whole = session.export().await?;
    let last = session.inspect().await?.last_seq;
    session.unload().await;

    // Each turn is three records, so 29 and 32 are prompts.
    let ours = slot(&session);
    let theirs = slot(&other);
    let kept = |slot, seq| format!("(SELECT body FROM kept WHERE slot = {slot} AND seq = {seq})");
    let set = |seq, body: &str| {
        format!("UPDATE records SET body = {body} WHERE slot = {ours} AND seq = {seq};")
    };
    let remove = |seq| format!("DELETE FROM records WHERE slot = {ours} AND seq = {seq}");
    let end_at = |seq| format!("UPDATE sessions SET last = {seq} WHERE slot = {ours}");
    let cases = [
        (set(29, &site.replaced("turn 9", "turn 8")), Damaged, 29),
        (set(29, &site.replaced(r#""v":1"#, r#""v":3"#)), Damaged, 29),
        (set(29, &site.replaced("crc", "crb")), Damaged, 29),
        (set(29, "substr(body, 9)"), Damaged, 29),
        (set(29, "''"), Damaged, 29),
        (set(29, &kept(&ours, 32)) + &set(32, &kept(&ours, 29)), Damaged, 29),
        (set(29, &kept(&theirs, 29)), Damaged, 29),
        (remove(1), Damaged, 1),
        (remove(29), Damaged, 29),
        (remove(last), Damaged, last),
        (end_at(last - 3), Damaged, last - 2),
        (end_at(last + 1), Damaged, last + 1),
        (end_at(0), Damaged, 1),
        (set(29, r#"'{"v":2,"novel":true}'"#), FormatTooNew, 29),
    ];
    site.sql("CREATE TABLE kept AS SELECT * FROM records").await;
    for (index, (harm, code, seq)) in cases.into_iter().enumerate() {
        site.sql(&harm).await;
        let words = format!("record {seq} of session {}", session.id());
        assert_refused(session.prompt("x").await, code, &words);
        assert_refused(session.transcript().await, code, &words);
        assert_refused(session.fork().await, code, &words);
        assert_refused(session.export().await, code, &words);

        other.unload().await;
        assert_eq!(world.ask(&other, "y").await.texts().len(), 41 + 2 * index);
        assert_eq!(world.tenant.sessions().list(None, 9).await?.len(), 2);
        // Only what was harmed is put back, so anything that had been written would show.
        let harmed = format!("slot = {ours} AND seq IN (1, 29, 32, {last})");
        site.sql(&format!(
            "DELETE FROM records WHERE {harmed};
             INSERT INTO records SELECT * FROM kept WHERE {harmed}; {}",
            end_at(last)
        ))
        .await;
        assert_eq!(session.export().await?, whole, "{harm}");
    }
    assert_eq!(world.ask(&session, "z").await.texts().len(), 41);
    Ok(())
}

async fn a_damaged_text_is_reported_and_spoils_no_session_that_stores_it_later(
    mut site: Site,
) -> Result<()> {
    let text = "A long prompt. ".repeat(100);
    let harms = [
        format!("UPDATE texts SET body = {}", site.replaced("long prompt", "lung prompt")),
        "DELETE FROM texts WHERE length(body) = 1500".to_owned(),
    ];
    for harm in harms {
        let session = site.world.session().await;
        let other = site.world.session().await;
        site.world.ask(&session, &text).await;
        site.restart().await;
        site.sql(&harm).await;
        assert_refused(site.find(&session).prompt("x").await, Damaged, "is missing or altered");

        site.world.ask(&site.find(&other), &text).await;
        site.restart().await;
        for session in [&other, &session] {
            assert_eq!(site.world.ask(&site.find(session), "x").await.texts()[0], text);
        }
    }
    Ok(())
}

async fn a_damaged_catalog_is_not_taken_for_another_or_for_none(mut site: Site) -> Result<()> {
    site.world.install("kit", "@one").await;
    let session = site.world.session().await;
    site.sql("CREATE TABLE kept AS SELECT * FROM catalogs").await;
    let altered = format!("body = {}", site.replaced("@one", "@two"));
    for harm in [&altered, "body = ''", "generation = 7", "body = substr(body, 2)"] {
        site.sql(&format!("UPDATE catalogs SET {harm}")).await;
        site.restart().await;
        let World { tenant, mock, .. } = &site.world;
        assert_refused(tenant.plugins().reload().await, Damaged, "the plugin state of tenant");
        assert_ne!(warned(&site.find(&session)).await, []);
        assert_eq!(mock.last().marks(), "one");
        assert!(warned(&site.world.session().await).await.contains(&PluginStateUnavailable));
        site.sql("DELETE FROM catalogs; INSERT INTO catalogs SELECT * FROM kept").await;
    }
    assert_eq!(site.world.ask(&site.world.session().await, "x").await.marks(), "one");
    Ok(())
}

async fn a_damaged_listing_hides_no_other_session(site: Site) -> Result<()> {
    let world = &site.world;
    let sessions = site.world.tenant.sessions();
    for title in ["first", "second", "third"] {
        world.ask(&world.session().await, title).await;
    }
    let all = sessions.list(None, 9).await?;
    let newest = sessions.get(&all[0].id)?;
    let altered = site.replaced("project", "prefect");
    site.sql(&format!("UPDATE listings SET body = {altered} WHERE slot = {}", slot(&newest))).await;
    for limit in [1, 2, 9] {
        assert_eq!(sessions.list(None, limit).await?, all[1..=limit.min(2)]);
    }
    world.ask(&newest, "again").await;
    assert_eq!(sessions.list(None, 9).await?.len(), 3);
    Ok(())
}

async fn a_token_that_has_changed_tenants_opens_neither(site: Site) -> Result<()> {
    let (secret, _) = site.world.tenant.tokens().create(UserRole::Admin, None).await?;
    site.sql("UPDATE tokens SET tenant = 'rival'").await;
    assert_eq!(code(site.world.runtime.authenticate(&secret).await), Damaged);
    Ok(())
}

#[tokio::test]
async fn deleting_a_damaged_session_takes_no_text_from_another() -> Result<()> {
    let mut site = Site { world: World::start().await, store: Store::Sqlite };
    let session = site.world.session().await;
    let other = site.world.session().await;
    let text = "Theirs. ".repeat(200);
    site.world.ask(&session, &"Ours. ".repeat(200)).await;
    site.world.ask(&other, &text).await;
    let ours = slot(&session);
    let theirs = slot(&other);
    site.sql(&format!(
        "UPDATE records SET texts = unhex(
             (SELECT hex(substr(texts, 1, 8)) FROM records WHERE slot = {theirs} AND seq = 2)
             || hex(substr(texts, 9))
         ) WHERE slot = {ours} AND seq = 2"
    ))
    .await;
    session.delete().await?;
    site.restart().await;
    assert_eq!(site.world.ask(&site.find(&other), "x").await.texts()[0], text);
    Ok(())
}

#[tokio::test]
async fn a_page_of_the_file_that_is_wiped_is_reported_as_damage() -> Result<()> {
    let mut site = Site { world: World::start().await, store: Store::Sqlite };
    let session = site.world.session().await;
    let other = site.world.session().await;
    for turn in 0..30 {
        site.world.ask(&session, &format!("turn {turn}. {}", "Some words. ".repeat(50))).await;
    }
    site.world.runtime.shutdown().await?;

    let path = site.world.database();
    let at = fs::read(&path).unwrap().windows(8).position(|it| it == b"turn 15.").unwrap() as u64;
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(&[0; 4096], at - at % 4096).unwrap();
    drop(file);
    site.restart().await;
    assert_refused(site.find(&session).prompt("x").await, Damaged, session.id().as_str());
    assert_eq!(site.world.ask(&site.find(&other), "y").await.texts(), ["y"]);
    Ok(())
}

#[tokio::test]
async fn an_export_with_any_byte_changed_or_a_line_out_of_place_is_refused() -> Result<()> {
    let world = World::start().await;
    let session = world.session().await;
    let other = world.session().await;
    for (session, prompt) in [(&session, "a"), (&session, "b"), (&other, "c")] {
        world.ask(session, prompt).await;
    }
    let whole = session.export().await?;
    let theirs = other.export().await?;
    let sessions = world.tenant.sessions();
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
        assert_refused(sessions.import(&text).await, ExportInvalid, "checksum");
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
