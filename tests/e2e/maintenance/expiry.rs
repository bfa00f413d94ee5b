//! Expiring sessions, through the API and the program.

use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use onbook::{ErrorCode, Expired, Memory, Plugin, Session, UsageQuery};
use serde_json::json;

use super::{names, tree};
use crate::support::{
    env::{TestEnv, keep_one},
    faults::{FakeClock, Op},
    program::Program,
    server_process::ServerProcess,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// SQL that makes every session old. It clears the listing body, which has the real time.
const AGE: &str = "UPDATE listings SET updated_ms = 0, body = ''";

fn counts(expired: onbook::Result<Expired>) -> (u64, u64) {
    expired.map(|it| (it.sessions, it.in_use)).unwrap()
}

async fn dormant(env: &TestEnv, prompt: &str) -> Session {
    let session = env.session().await;
    env.ask(&session, prompt).await;
    session.unload().await;
    session
}

/// Checks expiry on any store. The two runtimes must share the store and `clock`.
pub async fn check_expiry(env: &TestEnv, other: &TestEnv, clock: &FakeClock) {
    let long = "A long prompt. ".repeat(200);
    let old = dormant(env, &long).await;
    let revived = dormant(env, &long).await;
    let woken = dormant(env, "Wait").await;
    let here = env.session().await;
    let there = other.session().await;
    clock.add_minutes(24 * 60 + 1);
    env.ask(&revived, "Again").await;
    revived.unload().await;
    woken.synthetic("Go on", true).await.unwrap();
    woken.cancel().await;
    woken.unload().await;
    let usage = async || env.tenant.usage(UsageQuery::by([])).await.unwrap();
    let spent = usage().await;
    let expire = || env.runtime.expire_sessions("default", DAY);

    assert_eq!(counts(env.runtime.expire_sessions("default", Duration::MAX).run().await), (0, 0));
    assert_eq!(counts(env.runtime.expire_sessions("acme", DAY).run().await), (0, 0));
    assert_eq!(counts(expire().dry_run().run().await), (1, 2));
    old.summary().await.unwrap();
    assert_eq!(counts(expire().run().await), (1, 2));
    assert_eq!(counts(expire().run().await), (0, 2));

    assert_eq!(old.summary().await.unwrap_err().code(), ErrorCode::SessionNotFound);
    assert_eq!(usage().await, spent);
    assert_eq!(other.ask(&other.reopen(&revived).await, "More").await.texts()[0], long);
    env.ask(&here, "Still here").await;
    other.ask(&there, "Still there").await;
}

#[tokio::test]
async fn only_old_unowned_sessions_expire_on_sqlite() {
    let clock = FakeClock::new();
    let theirs = clock.clone();
    let env = TestEnv::with(move |it| it.clock(theirs.clone())).await;
    check_expiry(&env, &env.second_process().await, &clock).await;
}

#[tokio::test]
async fn only_old_unowned_sessions_expire_in_memory() {
    let clock = FakeClock::new();
    let store = Memory::new();
    let theirs = clock.clone();
    let env = TestEnv::with(move |it| it.clock(theirs.clone()).store(store.connect())).await;
    check_expiry(&env, &env.second_process().await, &clock).await;
}

#[tokio::test]
async fn sessions_expire_in_batches_with_progress() {
    let clock = FakeClock::new();
    let theirs = clock.clone();
    let env = TestEnv::with(move |it| it.clock(theirs.clone()).store(Memory::new())).await;
    for _ in 0..300 {
        env.session().await.unload().await;
    }
    clock.add_minutes(1);
    let mut progress = Vec::new();
    let expiry = env.runtime.expire_sessions("default", Duration::ZERO);
    assert_eq!(counts(expiry.on_progress(|it| progress.push(it.sessions)).run().await), (300, 0));
    assert_eq!(progress, [256, 300]);
}

#[tokio::test]
async fn a_session_loaded_after_being_listed_is_not_expired() {
    let (env, faults) = TestEnv::faulty().await;
    let session = dormant(&env, "One").await;
    rusqlite::Connection::open(env.database()).unwrap().execute(AGE, []).unwrap();
    let deletion = faults.hold(Op::Delete);
    let waking = async {
        deletion.reached().await;
        env.reopen(&session).await;
        deletion.release();
    };
    let (expired, ()) = tokio::join!(env.runtime.expire_sessions("default", DAY).run(), waking);
    assert_eq!(counts(expired), (0, 1));
    assert_eq!(env.ask(&session, "Two").await.texts()[0], "One");
}

#[tokio::test]
async fn a_reader_whose_catalog_texts_were_freed_reads_the_next_catalog() {
    let (reader, faults) = TestEnv::faulty_with(keep_one).await;
    let writer = reader.second_process().await;
    let install = async |word: &str| {
        let plugin = Plugin::new("kit").instructions(&word.repeat(400));
        writer.tenant.plugins().install_from_memory(plugin).await.unwrap();
    };
    install("Old. ").await;
    let texts = faults.hold(Op::Texts);
    let plugins = reader.tenant.plugins();
    let replacing = async {
        texts.reached().await;
        install("New. ").await;
        writer.runtime.expire_sessions("default", DAY).run().await.unwrap();
        let db = rusqlite::Connection::open(writer.database()).unwrap();
        let left = db.query_row("SELECT group_concat(body) FROM texts", [], |row| row.get(0));
        texts.release();
        left.unwrap()
    };
    let (list, left): (_, String) = tokio::join!(plugins.list(), replacing);
    assert!(left.contains("New.") && !left.contains("Old."));
    assert_eq!(list.unwrap().generation, 2);
}

#[tokio::test]
async fn expire_frees_unreferenced_data_and_vacuum_reclaims_the_space() {
    let onbook = Program::configured("keep_generations = 1").await;
    let install = async |word: &str| {
        onbook.run("plugin install").arg(onbook.files.plugin("kit", &word.repeat(200))).await.ok();
    };
    install("SUPERSEDED ").await;
    onbook.run_with_mock("run").stdin("FORGOTTEN ".repeat(20_000)).await.ok();
    install("REMEMBERED ").await;
    let recent = onbook.session("Recent").await;
    install("CURRENT ").await;
    onbook.run("run Hello --tenant acme").await.ok();
    onbook.sql(&format!("{AGE} WHERE id <> '{recent}'"));
    // A crash between copying a plugin and storing its catalog leaves this.
    let plugins = onbook.files.path("home/tenants/default/plugins");
    let copy = names(&plugins).remove(0);
    fs::create_dir(plugins.join(format!("lost-{copy}"))).unwrap();
    for name in names(&plugins) {
        File::open(plugins.join(name)).unwrap().set_modified(SystemTime::now() - 2 * DAY).unwrap();
    }
    let before = tree(&onbook.files.home());
    let usage = onbook.run("usage --json").await.ok();
    let expire = |options| onbook.run(&format!("session expire --older-than 2w {options}"));

    assert_eq!(expire("--dry-run --all-tenants").await.ok(), "Would delete 2 sessions.\n");
    assert!(tree(&onbook.files.home()) == before);
    assert_eq!(expire("").await.ok(), "Deleted 1 session.\n");
    let row =
        |id, sessions| json!({ "tenant": id, "sessions": sessions, "inUse": 0, "error": null });
    let tenants = [row("acme", 1), row("default", 0)];
    assert_eq!(
        expire("--all-tenants --json").await.json(),
        json!({ "dryRun": false, "sessions": 1, "inUse": 0, "tenants": tenants })
    );
    assert_eq!(names(&plugins), [copy]);
    assert_eq!(onbook.run("usage --json").await.ok(), usage);

    let vacuumed = onbook.run("store vacuum --json").await.json();
    let file = fs::read(onbook.database()).unwrap();
    assert_eq!(vacuumed["bytesAfter"], file.len());
    assert!(file.len() + 150_000 < vacuumed["bytesBefore"].as_u64().unwrap() as usize);
    let words = ["SUPERSEDED", "FORGOTTEN", "REMEMBERED", "CURRENT"];
    let text = String::from_utf8_lossy(&file);
    assert_eq!(words.map(|word| text.contains(word)), [false, false, true, true]);
    onbook.run("doctor --replay").await.ok();
    onbook.run_with_mock(&format!("run --session {recent} Again")).await.ok();
    assert!(onbook.mock.last().system().contains("CURRENT"));
}

#[tokio::test]
async fn sessions_owned_by_a_server_expire_only_after_it_dies() {
    let mut server = ServerProcess::start("").await;
    let mut client = server.connect(&server.admin("default").await).await;
    let session = client.session().await;
    server.sql(AGE);
    let expire = "session expire --older-than 1h";
    let kept = "Deleted 0 sessions.\nOld but in use, and so kept: 1.\n";
    assert_eq!(server.run(expire).await.ok(), kept);
    server.run("store vacuum").await.expect_error("is in use");
    client.prompt(&session, "Hello").await;

    server.kill().await;
    server.sql(AGE);
    assert_eq!(server.run(expire).await.ok(), "Deleted 1 session.\n");
    server.run("store vacuum").await.ok();
}

#[tokio::test]
async fn damage_in_one_tenant_does_not_stop_expiry_or_delete_plugin_files() {
    let onbook = Program::new().await;
    onbook.run("run Hello --plugin").arg(onbook.files.plugin("kit", "Text.")).await.ok();
    onbook.run("run Hello --tenant zeta").await.ok();
    onbook.sql("UPDATE listings SET updated_ms = 0, body = 'x'; UPDATE catalogs SET body = 'x'");
    let plugins = onbook.files.path("home/tenants/default/plugins");
    File::open(plugins.join(&names(&plugins)[0]))
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();
    let output = onbook.run("session expire --older-than 1d --all-tenants").await;
    assert_eq!((output.status, &*output.stdout), (Some(1), "Deleted 2 sessions.\n"));
    assert!(output.stderr.contains("error: tenant default: the plugin state"), "{output:?}");
    assert_eq!(names(&plugins).len(), 1);
}

#[tokio::test]
async fn a_damaged_timestamp_or_missing_store_deletes_nothing() {
    let onbook = Program::new().await;
    onbook.run("run Hello --plugin").arg(onbook.files.plugin("kit", "Text.")).await.ok();
    let plugins = onbook.files.path("home/tenants/default/plugins");
    let copy = File::open(plugins.join(&names(&plugins)[0])).unwrap();
    copy.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let expire = || onbook.run("session expire --older-than 1d");

    onbook.sql("UPDATE listings SET updated_ms = 0");
    assert_eq!(expire().await.ok(), "Deleted 0 sessions.\n");
    fs::remove_file(onbook.database()).unwrap();
    expire().await.ok();
    assert_eq!(names(&plugins).len(), 1);
}

#[tokio::test]
async fn an_ambiguous_age_is_a_usage_error() {
    let onbook = Program::new().await;
    for age in ["", "30", "3m", "-1d", "1.5d", "d", "99999999999999999w", "1é"] {
        let output = onbook.run(&format!("session expire --older-than={age}")).await;
        assert!(
            output.status == Some(2) && output.stderr.contains("like 12h"),
            "{age}: {output:?}"
        );
    }
    assert!(!onbook.files.home().exists());
}
