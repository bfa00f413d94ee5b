//! Stores that fail, crash or are locked, and clocks that jump.

use std::{fs, time::Duration};

use futures_util::future::{join, join_all, try_join_all};
use onbook::{ErrorCode, Result, Sqlite, Turn};
use rusqlite::Connection;

use crate::support::{
    chat::{Chat, SUMMARY, assert_refused, code},
    faults::Op,
    mock::{DEFAULT_ANSWER, Gate, Reply},
    scratch::Scratch,
    world::World,
};

#[tokio::test]
async fn a_refused_write_fails_its_operation_alone() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    let at = chat.id_of("a").await;
    let before = chat.export().await?;
    let sessions = chat.world.tenant.sessions();
    for op in [Op::Append; 6].into_iter().chain([Op::Create, Op::Create, Op::Delete]) {
        chat.faults.fail(op);
    }
    let codes = [
        code(chat.turn("b").await),
        code(chat.steer("b").await),
        code(chat.synthetic("b", true).await),
        code(chat.set_mode("plan").await),
        code(chat.revert(at).await),
        code(chat.compact().await),
        code(chat.fork().await),
        code(sessions.create(chat.world.options()).await),
        code(chat.delete().await),
    ];
    assert_eq!(codes, [ErrorCode::StoreUnavailable; 9]);
    assert_eq!((chat.export().await?, sessions.list(None, 9).await?.len()), (before, 1));
    chat.ask("c").await;
    assert_eq!(chat.requests(), ["a", "a, ok, c"]);
    Ok(())
}

#[tokio::test]
async fn an_answer_or_checkpoint_that_cannot_be_stored_is_not_acknowledged() {
    let chat = Chat::start("plan").await;
    chat.faults.fail(Op::Append.with("answered"));
    assert_eq!(code(chat.turn("a").await), ErrorCode::StoreUnavailable);
    chat.faults.fail(Op::Append.with(SUMMARY));
    chat.ask("b").await;
    chat.script([Reply::say(SUMMARY)]);
    assert_eq!(code(chat.compact().await), ErrorCode::StoreUnavailable);
    assert_eq!(chat.ask("c").await, "[default>plan], a, b, ok, c");
}

#[tokio::test]
async fn after_a_write_of_unknown_outcome_the_store_decides() {
    let chat = Chat::start("default").await;
    chat.faults.lose_answer(Op::Append);
    assert_refused(chat.set_mode("plan").await, ErrorCode::StoreUnavailable, "may or may not");
    chat.faults.lose_answer(Op::Append);
    assert_eq!(code(chat.turn("a").await), ErrorCode::StoreUnavailable);
    chat.ask("b").await;
    assert_eq!(chat.requests(), ["[default>plan], a, b"]);
}

#[tokio::test]
async fn a_restore_that_fails_can_be_tried_again() {
    for op in [Op::Claim, Op::Read] {
        let chat = Chat::start("plan").await;
        chat.unload().await;
        chat.faults.fail(op);
        assert_eq!(code(chat.turn("a").await), ErrorCode::StoreUnavailable);
        assert_eq!(chat.ask("b").await, "[default>plan], b");
    }
}

#[tokio::test]
async fn what_was_acknowledged_in_mid_turn_is_in_the_files_that_a_crash_leaves() -> Result<()> {
    let chat = Chat::start("default").await;
    let (_turn, _gate) = chat.begin("a").await;
    chat.steer("b").await?;
    chat.set_mode("plan").await?;

    let remains = Scratch::new();
    let clock = chat.clock.clone();
    for name in ["onbook.db", "onbook.db-wal"] {
        remains.write(name, fs::read(chat.world.files.home().join(name)).unwrap());
    }
    let database = remains.path("onbook.db");
    let store = move || Sqlite::open(&database).unwrap();
    let next = World::with(move |builder| builder.store(store()).clock(clock.clone())).await;
    let sent = next.ask(&next.reopen(&chat).await, "c").await;
    assert_eq!(chat.outline(&sent), "a, b, [default>plan], c");
    Ok(())
}

#[tokio::test]
async fn two_hundred_turns_wait_out_a_write_lock_that_is_held_for_six_seconds() -> Result<()> {
    let world = World::start().await;
    let sessions = join_all((0..200).map(|_| world.session())).await;
    // Half meet the lock with their answers, and half with their prompts.
    let (streaming, idle) = sessions.split_at(100);
    let gates: Vec<_> = streaming.iter().map(|_| world.mock.hold()).collect();
    let mut turns = try_join_all(streaming.iter().map(|session| session.prompt("a"))).await?;
    join_all(gates.iter().map(Gate::reached)).await;

    let rival = Connection::open(world.database()).unwrap();
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    for gate in &gates {
        gate.release();
    }
    let unlock = async {
        tokio::time::sleep(Duration::from_secs(6)).await;
        assert_eq!(world.mock.requests().len(), 100, "a request went out before its commit");
        rival.execute_batch("COMMIT").unwrap();
    };
    turns.extend(
        join(try_join_all(idle.iter().map(|session| session.prompt("a"))), unlock).await.0?,
    );
    try_join_all(turns.into_iter().map(Turn::finish)).await?;

    let after = world.crash().await;
    for session in &sessions {
        let transcript = after.tenant.sessions().get(session.id())?.transcript().await?;
        assert_eq!(Vec::from_iter(transcript.iter().map(|it| &it.text)), ["a", DEFAULT_ANSWER]);
    }
    assert_eq!(world.mock.requests().len(), 200);
    Ok(())
}

#[tokio::test]
async fn a_write_lock_that_is_never_let_go_fails_a_prompt_which_can_be_sent_again() {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    let rival = Connection::open(chat.world.database()).unwrap();
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_refused(chat.turn("b").await, ErrorCode::StoreUnavailable, "keeps it locked");
    drop(rival);
    assert_eq!(chat.ask("b").await, "a, ok, b");
}

#[tokio::test]
async fn a_clock_that_jumps_changes_no_order() {
    let mut chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.clock.add_minutes(-60);
    chat.ask("b").await;
    chat.clock.add_minutes(24 * 60);
    chat.restart().await;
    let last = chat.ask("c").await;
    assert!(last.starts_with("a, ok, b, ok, <") && last.ends_with(">, c"), "{last}");
    assert_eq!((chat.requests().len(), chat.stored().await), (3, format!("{last}, ok")));
    chat.assert_each_request_extends_the_last();
}

#[tokio::test]
async fn a_plugin_of_a_few_lines_is_stored_once_for_all_sessions() {
    let world = World::start().await;
    let _sessions = [world.session().await, world.session().await];
    assert_eq!(world.install("units", &"Use leagues. ".repeat(30)).await.converged, 2);

    let db = Connection::open(world.database()).unwrap();
    let copies = ["records", "texts"].map(|table| {
        let sql = format!("SELECT count(*) FROM {table} WHERE body LIKE '%Use leagues.%'");
        db.query_row(&sql, [], |row| row.get::<_, u64>(0)).unwrap()
    });
    assert_eq!(copies, [0, 1]);
}

#[tokio::test]
async fn a_change_that_sessions_share_is_stored_once_and_goes_with_the_last_of_them() {
    let world = World::start().await;
    let sessions = [world.session().await, world.session().await];
    assert_eq!(world.install("units", "Use leagues.").await.converged, 2);
    assert_eq!(world.install("units", "Use furlongs.").await.converged, 2);

    let db = Connection::open(world.database()).unwrap();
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
