//! A disk that is full, is read-only or cannot sync.

use serde_json::json;

use super::{
    admin::Admin,
    connection::{RequestFailure, RequestResult},
    disk::Fault,
    harness::Harness,
    model::USE_TOOLS,
    user::User,
};

/// Asserts a failure with this code and a message that contains `words`.
#[track_caller]
fn assert_error(answer: RequestResult, expected: &str, words: &str) {
    let Err(RequestFailure::Refused { code, message }) = &answer else { panic!("{answer:?}") };
    assert!(code == expected && message.contains(words), "{answer:?}");
}

#[tokio::test]
async fn writes_fail_and_reads_work_during_an_outage_and_recovery_needs_no_restart() {
    let harness = Harness::new().await;
    let connection = harness.start();
    let admin = Admin(&harness);
    let mut user = User::new(&harness);
    let mut new_user = User::new(&harness);
    for (fault, of_store, of_files) in [
        (Fault::Full, "free some space", "No space left"),
        (Fault::ReadOnly, "writable", "Read-only file system"),
        (Fault::FailingSyncs, "failing", "Input/output error"),
    ] {
        admin.install(&connection, "kit", 0).await.unwrap();
        user.verify(&connection).await.unwrap();
        let requests = harness.program.mock.requests().len();

        harness.disk.fail(fault, 0);
        for change in 0..6 {
            let answer = match change {
                0 => user.turn(&connection, USE_TOOLS).await,
                1 => user.send_synthetic(&connection).await,
                2 => user.compact(&connection).await,
                3 => user.revert(&connection, 0).await,
                4 => user.delete(&connection).await,
                _ => new_user.create(&connection).await,
            };
            assert_error(answer, "store-unavailable", of_store);
            user.check_state(&connection).await.unwrap();
            new_user.check_state(&connection).await.unwrap();
        }
        assert_error(admin.install(&connection, "kit", 0).await, "file-unavailable", of_files);
        admin.check_state(&connection).await.unwrap();
        assert_eq!(harness.program.mock.requests().len(), requests);
        harness.disk.heal();
    }
    user.verify(&connection).await.unwrap();
    connection.kill();
    connection.wait_for_kill().await;

    let connection = harness.start();
    admin.check_state(&connection).await.unwrap();
    user.verify(&connection).await.unwrap();
}

#[tokio::test]
async fn an_unsynced_commit_observed_as_absent_does_not_reappear_after_a_kill() {
    let harness = Harness::new().await;
    let connection = harness.start();
    let admin = Admin(&harness);
    admin.install(&connection, "kit", 0).await.unwrap();
    // Wait for the background write of the plugin history.
    connection.call("_onbook/plugin/history", json!({})).await.unwrap();
    harness.disk.fail(Fault::FailingSyncs, 0);
    assert_error(admin.remove(&connection, "kit").await, "store-unavailable", "may or may not");
    admin.check_state(&connection).await.unwrap();
    connection.kill();
    connection.wait_for_kill().await;

    harness.disk.heal();
    admin.check_state(&harness.start()).await.unwrap();
}

#[tokio::test]
async fn startup_on_a_failing_disk_gives_advice_and_corrupts_nothing() {
    for fault in Fault::OUTAGES {
        let harness = Harness::new().await;
        let advice = match fault {
            Fault::Full => "free",
            Fault::ReadOnly => "writable",
            _ => "failing",
        };
        // First with no store, and then with one.
        for sessions in 0..2 {
            harness.disk.fail(fault, 0);
            harness
                .disk
                .attach(harness.program.run_with_mock("run @prompt0"))
                .await
                .expect_error(advice);
            let list = harness.program.run("session list --json").await.json();
            assert_eq!(list["sessions"].as_array().unwrap().len(), sessions);
            assert_eq!(
                harness.program.run_with_mock("run @prompt0").await.ok(),
                "It is @answer0\n"
            );
        }
    }
}
