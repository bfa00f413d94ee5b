//! The date in the system prompt is fixed, and later dates arrive as reminders.

use onbook::{Moment, Origin};

use crate::support::{env::TestEnv, faults::FakeClock, mock::RecordedRequest};

async fn before_midnight() -> (TestEnv, FakeClock) {
    let clock = FakeClock::new();
    let shared = clock.clone();
    (TestEnv::with(move |builder| builder.clock(shared.clone())).await, clock)
}

/// The date in each reminder.
fn dates(sent: &RecordedRequest) -> Vec<String> {
    let date = |text: &String| text[text.find("2030-").unwrap()..][..10].to_owned();
    sent.reminders().iter().map(date).collect()
}

#[tokio::test]
async fn a_date_change_adds_a_reminder_and_keeps_the_system_prompt() {
    let (env, clock) = before_midnight().await;
    let session = env.session().await;
    let before = env.ask(&session, "At 23:59").await;
    clock.add_minutes(2);
    let after = env.ask(&session, "At 00:01").await;

    assert!(before.system().contains("2030-03-14") && dates(&before).is_empty());
    assert!(after.extends(&before));
    assert_eq!(dates(&after), ["2030-03-15"]);
    assert_eq!(after.texts()[2..], [&after.reminders()[0], "At 00:01"]);

    let later = env.ask(&session, "Still").await;
    assert!(later.extends(&after));
    assert_eq!(dates(&later), ["2030-03-15"]);
}

#[tokio::test]
async fn the_system_prompt_date_survives_refresh_restart_reload_and_fork() {
    let (mut env, clock) = before_midnight().await;
    env.files.system_md("@${now} @${today} ${plugin_sections}");
    env.restart().await;
    let session = env.session().await;
    let anchor = "2030-03-14T23:59:00+00:00 2030-03-14";
    clock.add_minutes(2);

    env.install("p", "@1").await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), format!("{anchor} 1"));
    env.restart().await;
    env.install("p", "@2").await;
    let session = env.reopen(&session).await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), format!("{anchor} 2"));
    session.reload().await.unwrap();
    let fork = session.fork().await.unwrap();
    assert_eq!(env.ask(&fork, "Hi").await.markers(), format!("{anchor} 2"));

    let newer = session.start_agent("default").await.unwrap();
    newer.prompt("Hi").await.unwrap().finish().await.unwrap();
    assert_eq!(env.mock.last().markers(), "2030-03-15T00:01:00+00:00 2030-03-15 2");
    assert!(dates(&env.mock.last()).is_empty());
}

#[tokio::test]
async fn the_date_reminder_is_restored_after_a_revert_and_a_compaction() {
    let clock = FakeClock::new();
    let shared = clock.clone();
    let env = TestEnv::with(move |builder| builder.clock(shared.clone()).compaction_tail(0)).await;
    let session = env.session().await;
    env.ask(&session, "First").await;
    clock.add_minutes(2);
    env.ask(&session, "Second").await;

    let transcript = session.transcript().await.unwrap();
    let first = transcript.iter().find(|message| message.origin == Origin::User).unwrap();
    session.revert(first.id).await.unwrap();
    assert_eq!(dates(&env.ask(&session, &"Again. ".repeat(200)).await), ["2030-03-15"]);

    session.compact().await.unwrap();
    let sent = env.ask(&session, "And again").await;
    assert!(!sent.text().contains("Again."));
    assert_eq!(dates(&sent), ["2030-03-15"]);
}

#[tokio::test]
async fn the_date_is_local_and_follows_a_clock_that_goes_back() {
    let (env, clock) = before_midnight().await;
    let session = env.session().await;
    clock.set(Moment::new(FakeClock::START_MS, 3_600));
    env.ask(&session, "East").await;
    clock.set(Moment::new(FakeClock::START_MS, 0));

    assert_eq!(dates(&env.ask(&session, "Back").await), ["2030-03-15", "2030-03-14"]);
}
