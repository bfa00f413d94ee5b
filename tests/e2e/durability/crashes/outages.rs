//! A disk that is full, is read-only or cannot sync.

use serde_json::json;

use super::{
    admin::Admin,
    disk::Fault,
    link::{Answer, Unanswered},
    model::USE_TOOLS,
    rig::Rig,
    user::User,
};

/// Checks a failure's code, and that its message has these words.
#[track_caller]
fn assert_refused(answer: Answer, expected: &str, words: &str) {
    let Err(Unanswered::Refused { code, message }) = &answer else { panic!("{answer:?}") };
    assert!(code == expected && message.contains(words), "{answer:?}");
}

#[tokio::test]
async fn every_change_is_refused_while_reads_go_on_and_all_works_again_without_a_restart() {
    let rig = Rig::new().await;
    let link = rig.start();
    let admin = Admin(&rig);
    let mut user = User::new(&rig);
    let mut newcomer = User::new(&rig);
    for (fault, of_store, of_files) in [
        (Fault::Full, "free some space", "No space left"),
        (Fault::ReadOnly, "writable", "Read-only file system"),
        (Fault::FailingSyncs, "failing", "Input/output error"),
    ] {
        admin.install(&link, "kit", 0).await.unwrap();
        user.audit(&link).await.unwrap();
        let requests = rig.program.mock.requests().len();

        rig.disk.fail(fault, 0);
        for change in 0..6 {
            let answer = match change {
                0 => user.turn(&link, USE_TOOLS).await,
                1 => user.note(&link).await,
                2 => user.compact(&link).await,
                3 => user.revert(&link, 0).await,
                4 => user.delete(&link).await,
                _ => newcomer.create(&link).await,
            };
            assert_refused(answer, "store-unavailable", of_store);
            user.look(&link).await.unwrap();
            newcomer.look(&link).await.unwrap();
        }
        assert_refused(admin.install(&link, "kit", 0).await, "file-unavailable", of_files);
        admin.look(&link).await.unwrap();
        assert_eq!(rig.program.mock.requests().len(), requests);
        rig.disk.heal();
    }
    user.audit(&link).await.unwrap();
    link.kill();
    link.bury().await;

    let link = rig.start();
    admin.look(&link).await.unwrap();
    user.audit(&link).await.unwrap();
}

#[tokio::test]
async fn a_commit_that_failed_to_sync_and_was_seen_to_be_absent_does_not_return_after_a_kill() {
    let rig = Rig::new().await;
    let link = rig.start();
    let admin = Admin(&rig);
    admin.install(&link, "kit", 0).await.unwrap();
    // This waits for the note that follows a change.
    link.call("_onbook/plugin/history", json!({})).await.unwrap();
    rig.disk.fail(Fault::FailingSyncs, 0);
    assert_refused(admin.remove(&link, "kit").await, "store-unavailable", "may or may not");
    admin.look(&link).await.unwrap();
    link.kill();
    link.bury().await;

    rig.disk.heal();
    admin.look(&rig.start()).await.unwrap();
}

#[tokio::test]
async fn a_start_on_a_failing_disk_says_what_to_do_and_spoils_nothing() {
    for fault in Fault::OUTAGES {
        let rig = Rig::new().await;
        let advice = match fault {
            Fault::Full => "free",
            Fault::ReadOnly => "writable",
            _ => "failing",
        };
        // First with no store, and then with one.
        for sessions in 0..2 {
            rig.disk.fail(fault, 0);
            rig.disk.mount(rig.program.mocked("run @prompt0")).await.refused(advice);
            let list = rig.program.run("session list --json").await.json();
            assert_eq!(list["sessions"].as_array().unwrap().len(), sessions);
            assert_eq!(rig.program.mocked("run @prompt0").await.ok(), "It is @answer0\n");
        }
    }
}
