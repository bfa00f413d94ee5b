//! A copy of a session or of a store must not repeat a call.

use onbook::{Approval::AllowOnce, ErrorCode, Prompt, Sqlite, TurnStatus::*};
use onbook_adapters::backup::{BackupSource, back_up, restore};

use super::{Fixture, INTERRUPTED, RESUMING, calls};
use crate::support::chat::error_code;

#[tokio::test]
async fn a_fork_or_an_import_takes_no_unfinished_turn_input_or_key() {
    let fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    let queued = fixture.prompt(Prompt::from("Queued").key("k")).await;
    let elsewhere = Fixture::start(RESUMING).await;
    let export = fixture.session().export().await.unwrap();
    let imported = elsewhere.env().tenant.sessions().import(&export).await.unwrap();
    let fork = fixture.session().fork().await.unwrap();
    assert_eq!(fixture.inputs().list().await.unwrap(), std::slice::from_ref(&input));
    assert_eq!(elsewhere.inputs().list().await.unwrap(), []);

    for (copy, host) in [(fork, &fixture), (imported, &elsewhere)] {
        assert_eq!(copy.turns(None, 9).await.unwrap(), []);
        assert_eq!(error_code(copy.resume_turn(input.turn_id).await), ErrorCode::TurnNotFound);
        copy.prompt(Prompt::from("Other").key("k")).await.unwrap().finish().await.unwrap();
        assert_eq!(host.mock.last().texts(), ["Go", "", INTERRUPTED, "Other"]);
        assert!(host.tools.ran().is_empty());
    }

    fixture.answer(&input, AllowOnce).await;
    queued.finish().await.unwrap();
    assert_eq!(fixture.tools.ran(), ["a"]);
}

#[tokio::test]
async fn the_unfinished_turns_of_a_restored_backup_are_interrupted() {
    let mut fixture = Fixture::start(RESUMING).await;
    let input = fixture.start_waiting_turn([calls(["charge a"])]).await;
    let queued = fixture.prompt("Queued").await;
    let home = fixture.files.home();
    let store = fixture.env().database();
    let source = BackupSource { home: &home, store: &store, files: &[], with_workspaces: false };
    back_up(&source, &fixture.files.path("backup"), &|_| {}).unwrap();
    fixture.answer(&input, AllowOnce).await;
    queued.finish().await.unwrap();
    fixture.shut_down().await;

    let restored = fixture.files.path("restored");
    restore(&fixture.files.path("backup"), &restored, &|_| {}).unwrap();
    let store = restored.join("onbook.db");
    let process = fixture.other_process(move |it| it.store(Sqlite::open(&store).unwrap()));
    fixture.process = Some(process.await);
    assert_eq!(fixture.inputs().list().await.unwrap(), []);
    assert_eq!(fixture.states().await, [Interrupted; 2]);
    let answered = fixture.inputs().answer(input.id(), AllowOnce).await;
    assert_eq!(error_code(answered), ErrorCode::InputExpired);

    // The log shows no start of the call, and yet it has run.
    fixture.prompt("Well?").await.finish().await.unwrap();
    assert_eq!(fixture.mock.last().texts(), ["Go", "", INTERRUPTED, "Well?"]);
    assert_eq!(fixture.tools.ran(), ["a"]);
}
