//! Stores that fail, crash or are locked, and clocks that jump.

use std::{fs, time::Duration};

use futures_util::future::{join, join_all, try_join_all};
use onbook::{ErrorCode, Result, Sqlite, Turn};
use rusqlite::Connection;

use crate::support::{
    chat::{Chat, SUMMARY, assert_error, error_code},
    env::TestEnv,
    faults::Op,
    mock::{DEFAULT_ANSWER, Gate, Reply},
    scratch::ScratchDir,
};

#[tokio::test]
async fn a_failed_write_fails_only_its_own_operation() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    let at = chat.id_of("a").await;
    let before = chat.export().await?;
    let sessions = chat.env.tenant.sessions();
    for op in [Op::Append; 6].into_iter().chain([Op::Create, Op::Create, Op::Delete]) {
        chat.faults.fail(op);
    }
    let codes = [
        error_code(chat.turn("b").await),
        error_code(chat.steer("b").await),
        error_code(chat.synthetic("b", true).await),
        error_code(chat.set_mode("plan").await),
        error_code(chat.revert(at).await),
        error_code(chat.compact().await),
        error_code(chat.fork().await),
        error_code(sessions.create(chat.env.options()).await),
        error_code(chat.delete().await),
    ];
    assert_eq!(codes, [ErrorCode::StoreUnavailable; 9]);
    assert_eq!((chat.export().await?, sessions.list(None, 9).await?.len()), (before, 1));
    chat.ask("c").await;
    assert_eq!(chat.requests(), ["a", "a, ok, c"]);
    Ok(())
}

#[tokio::test]
async fn an_answer_or_checkpoint_that_cannot_be_stored_is_not_acknowledged() {
    let chat = Chat::with("plan", |builder| builder.io_timeout(Duration::from_secs(2))).await;
    // The commit of an answer is retried until the timeout.
    for _ in 0..1000 {
        chat.faults.fail(Op::Append.with(DEFAULT_ANSWER));
    }
    assert_eq!(error_code(chat.turn("a").await), ErrorCode::StoreUnavailable);
    chat.faults.heal();
    chat.faults.fail(Op::Append.with(SUMMARY));
    chat.ask("b").await;
    chat.script([Reply::say(SUMMARY)]);
    assert_eq!(error_code(chat.compact().await), ErrorCode::StoreUnavailable);
    assert_eq!(chat.ask("c").await, "[default>plan], a, b, ok, c");
}

#[tokio::test]
async fn after_an_uncertain_write_the_session_reloads_from_the_store() {
    let chat = Chat::start("default").await;
    chat.faults.lose_reply(Op::Append);
    assert_error(chat.set_mode("plan").await, ErrorCode::StoreUnavailable, "may or may not");
    chat.faults.lose_reply(Op::Append);
    assert_eq!(error_code(chat.turn("a").await), ErrorCode::StoreUnavailable);
    chat.ask("b").await;
    assert_eq!(chat.requests(), ["[default>plan], a, b"]);
}

#[tokio::test]
async fn a_restore_that_fails_can_be_tried_again() {
    for op in [Op::Claim, Op::Read] {
        let chat = Chat::start("plan").await;
        chat.unload().await;
        chat.faults.fail(op);
        assert_eq!(error_code(chat.turn("a").await), ErrorCode::StoreUnavailable);
        assert_eq!(chat.ask("b").await, "[default>plan], b");
    }
}

#[tokio::test]
async fn changes_acknowledged_during_a_turn_survive_a_crash() -> Result<()> {
    let chat = Chat::start("default").await;
    let (_turn, _gate) = chat.start_held_turn("a").await;
    chat.steer("b").await?;
    chat.set_mode("plan").await?;

    let crash_copy = ScratchDir::new();
    let clock = chat.clock.clone();
    for name in ["onbook.db", "onbook.db-wal"] {
        crash_copy.write(name, fs::read(chat.env.files.home().join(name)).unwrap());
    }
    let database = crash_copy.path("onbook.db");
    let store = move || Sqlite::open(&database).unwrap();
    let next = TestEnv::with(move |builder| builder.store(store()).clock(clock.clone())).await;
    let sent = next.ask(&next.reopen(&chat).await, "c").await;
    assert_eq!(chat.outline(&sent), "a, b, [default>plan], c");
    Ok(())
}

#[tokio::test]
async fn two_hundred_turns_survive_a_write_lock_held_for_six_seconds() -> Result<()> {
    let env = TestEnv::start().await;
    let sessions = join_all((0..200).map(|_| env.session())).await;
    // Half of the sessions hit the lock when storing an answer, and half when storing a prompt.
    let (streaming, idle) = sessions.split_at(100);
    let gates: Vec<_> = streaming.iter().map(|_| env.mock.hold()).collect();
    let mut turns = try_join_all(streaming.iter().map(|session| session.prompt("a"))).await?;
    join_all(gates.iter().map(Gate::reached)).await;

    let lock_holder = Connection::open(env.database()).unwrap();
    lock_holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    for gate in &gates {
        gate.release();
    }
    let unlock = async {
        tokio::time::sleep(Duration::from_secs(6)).await;
        assert_eq!(env.mock.requests().len(), 100, "a request went out before its commit");
        lock_holder.execute_batch("COMMIT").unwrap();
    };
    turns.extend(
        join(try_join_all(idle.iter().map(|session| session.prompt("a"))), unlock).await.0?,
    );
    try_join_all(turns.into_iter().map(Turn::finish)).await?;

    let after = env.crash().await;
    for session in &sessions {
        let transcript = after.tenant.sessions().get(session.id())?.transcript().await?;
        assert_eq!(Vec::from_iter(transcript.iter().map(|it| &it.text)), ["a", DEFAULT_ANSWER]);
    }
    assert_eq!(env.mock.requests().len(), 200);
    Ok(())
}

#[tokio::test]
async fn a_write_lock_timeout_fails_a_prompt_that_can_be_retried() {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    let lock_holder = Connection::open(chat.env.database()).unwrap();
    lock_holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_error(chat.turn("b").await, ErrorCode::StoreUnavailable, "keeps it locked");
    drop(lock_holder);
    assert_eq!(chat.ask("b").await, "a, ok, b");
}

#[tokio::test]
async fn clock_jumps_do_not_reorder_messages() {
    let mut chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.clock.add_minutes(-60);
    chat.ask("b").await;
    chat.clock.add_minutes(24 * 60);
    chat.restart().await;
    let last = chat.ask("c").await;
    assert!(last.starts_with("a, ok, b, ok, <") && last.ends_with(">, c"), "{last}");
    assert_eq!((chat.requests().len(), chat.history_outline().await), (3, format!("{last}, ok")));
    chat.assert_each_request_extends_the_last();
}

#[tokio::test]
async fn short_plugin_text_is_stored_once_for_all_sessions() {
    let env = TestEnv::start().await;
    let _sessions = [env.session().await, env.session().await];
    assert_eq!(env.install("units", &"Use leagues. ".repeat(30)).await.converged, 2);

    let db = Connection::open(env.database()).unwrap();
    let copies = ["records", "texts"].map(|table| {
        let sql = format!("SELECT count(*) FROM {table} WHERE body LIKE '%Use leagues.%'");
        db.query_row(&sql, [], |row| row.get::<_, u64>(0)).unwrap()
    });
    assert_eq!(copies, [0, 1]);
}

#[tokio::test]
async fn a_shared_rebinding_is_stored_once_and_deleted_with_its_last_session() {
    let env = TestEnv::start().await;
    let sessions = [env.session().await, env.session().await];
    assert_eq!(env.install("units", "Use leagues.").await.converged, 2);
    assert_eq!(env.install("units", "Use furlongs.").await.converged, 2);

    let db = Connection::open(env.database()).unwrap();
    let copies = |table| {
        let sql = format!("SELECT count(*) FROM {table} WHERE body LIKE '%amended%furlongs%'");
        db.query_row(&sql, [], |row| row.get::<_, u64>(0)).unwrap()
    };
    assert_eq!([copies("records"), copies("texts")], [0, 1]);
    for (session, left) in sessions.into_iter().zip([1, 0]) {
        assert!(session.export().await.unwrap().contains("Use furlongs."));
        session.delete().await.unwrap();
        assert_eq!(copies("texts"), left);
    }
}
