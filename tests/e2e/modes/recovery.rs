//! A reminder is restored when a compaction or revert removes it, and only then.

use onbook::{Mode, Result};

use crate::support::{
    chat::{Chat, SUMMARY},
    mock::Reply,
};

/// A built-in mode and one of the host's.
const MODES: [&str; 2] = ["plan", "review"];

#[tokio::test]
async fn the_enter_reminder_is_restored_once_after_a_compaction() {
    for mode in MODES {
        let chat = Chat::start(mode).await;
        chat.ask("a").await;
        assert_eq!(chat.ask("b").await, format!("[default>{mode}], a, ok, b"));
        chat.compact_with_summary().await;
        assert_eq!(chat.history_outline().await, "[checkpoint]");
        assert_eq!(chat.ask("c").await, format!("[checkpoint], [default>{mode}], c"));
        assert_eq!(chat.ask("d").await, format!("[checkpoint], [default>{mode}], c, ok, d"));
    }
}

#[tokio::test]
async fn a_reminder_in_the_kept_tail_is_not_repeated() -> Result<()> {
    let chat = Chat::with("default", |builder| builder.compaction_tail(10_000)).await;
    chat.script([Reply::say(&"long".repeat(2_000))]);
    chat.ask("a").await;
    chat.set_mode("plan").await?;
    chat.ask("b").await;
    chat.compact_with_summary().await;
    assert_eq!(chat.ask("c").await, "[checkpoint], [default>plan], b, ok, c");
    Ok(())
}

#[tokio::test]
async fn the_enter_reminder_is_restored_after_an_undo_to_an_empty_session() -> Result<()> {
    for mode in MODES {
        let chat = Chat::start("default").await;
        chat.ask("a").await;
        chat.set_mode(mode).await?;
        chat.ask("b").await;
        chat.undo("a").await;
        assert_eq!(chat.history_outline().await, "");
        assert_eq!(chat.ask("c").await, format!("[default>{mode}], c"));
    }
    Ok(())
}

#[tokio::test]
async fn a_stale_enter_reminder_left_by_an_undo_is_corrected() -> Result<()> {
    for (old, new) in [("plan", "default"), ("review", "default"), ("plan", "review")] {
        let chat = Chat::start(old).await;
        chat.ask("a").await;
        chat.set_mode(new).await?;
        chat.ask("b").await;
        chat.undo("a").await;
        assert_eq!(chat.ask("c").await, format!("[default>{old}], [{old}>{new}], c"));
        assert_eq!(chat.ask("d").await, format!("[default>{old}], [{old}>{new}], c, ok, d"));
    }
    Ok(())
}

#[tokio::test]
async fn an_undo_that_leaves_the_correct_reminder_adds_nothing() -> Result<()> {
    let chat = Chat::start("plan").await;
    chat.ask("a").await;
    chat.set_mode("default").await?;
    chat.set_mode("plan").await?;
    chat.undo("a").await;
    assert_eq!(chat.ask("b").await, "[default>plan], b");
    Ok(())
}

#[tokio::test]
async fn a_switch_after_an_undo_leaves_the_last_mode_in_the_history() -> Result<()> {
    let chat = Chat::start("plan").await;
    chat.ask("a").await;
    chat.set_mode("default").await?;
    chat.undo("a").await;
    chat.set_mode("review").await?;
    assert_eq!(chat.ask("b").await, "[default>plan], [plan>review], b");
    Ok(())
}

#[tokio::test]
async fn a_switch_removed_by_a_staged_revert_is_sent_again() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.revert(chat.id_of("a").await).await?;
    chat.set_mode("plan").await?;
    chat.commit_revert().await?;
    assert_eq!(chat.history_outline().await, "");
    assert_eq!(chat.ask("b").await, "[default>plan], b");
    Ok(())
}

fn escaped(reminder: &str) -> String {
    reminder.replace('<', "&lt;")
}

#[tokio::test]
async fn a_reminder_quoted_in_a_checkpoint_is_ignored() -> Result<()> {
    for mode in MODES {
        let chat = Chat::start(mode).await;
        chat.ask("a").await;
        let quote = chat.reminder("default", mode);
        chat.script([Reply::say(&format!("{quote}\n{SUMMARY}"))]);
        chat.compact().await?;
        assert_eq!(chat.ask("b").await, format!("[checkpoint], [default>{mode}], b"));
        assert!(chat.env.mock.last().texts()[0].contains(&escaped(&quote)));
    }
    Ok(())
}

#[tokio::test]
async fn a_reminder_copied_by_the_user_host_or_model_is_ignored() -> Result<()> {
    for mode in MODES {
        // If a copy were taken for a real reminder, a correction would follow it.
        for (from, to) in [("default", mode), (mode, "default")] {
            let mut chat = Chat::start(from).await;
            let start = chat.history_outline().await;
            let copy = chat.reminder(from, to);
            chat.script([Reply::say(&copy)]);
            chat.ask(&copy).await;
            chat.synthetic(&copy, false).await?;
            chat.restart().await;
            let typed = escaped(&copy);
            let wanted = format!("{start}, {typed}, [{from}>{to}], [{from}>{to}], a");
            assert_eq!(chat.ask("a").await, wanted.trim_start_matches(", "));
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_reworded_mode_is_told_again_after_its_old_reminder() -> Result<()> {
    let mut chat = Chat::start("plan").await;
    chat.ask("a").await;
    let clock = chat.clock.clone();
    let old = chat.reminder("default", "plan");
    let reworded = Mode::new("plan", "Plan")?.on_enter("Think.").on_leave("Act.");
    chat.env.restart_with(move |builder| builder.clock(clock.clone()).mode(reworded.clone())).await;

    let session = chat.env.reopen(&chat).await;
    let texts = chat.env.ask(&session, "b").await.texts();
    assert_eq!((texts.len(), &texts[0]), (5, &old));
    assert!(texts[3].contains("Think."), "{texts:?}");
    chat.assert_each_request_extends_the_last();
    Ok(())
}

#[tokio::test]
async fn a_summary_request_neither_gets_nor_stores_a_reminder() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.ask("b").await;
    chat.set_mode("plan").await?;
    chat.undo("b").await;
    chat.clock.add_minutes(2);
    chat.compact_with_summary().await;

    let sent = chat.env.mock.last();
    assert!(chat.last().starts_with("a, ok, ") && sent.texts().len() == 3, "{}", chat.last());
    assert!(!sent.texts().concat().contains("<system-reminder>"));
    assert_eq!(chat.history_outline().await, "[checkpoint]");
    Ok(())
}

#[tokio::test]
async fn a_date_reminder_is_restored_after_a_compaction_and_an_undo() {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.clock.add_minutes(2);
    let second = chat.ask("b").await;
    let date = second.strip_prefix("a, ok, ").unwrap().strip_suffix(", b").unwrap();
    assert!(date.starts_with('<') && date.contains("2030-03-15"), "{date}");

    chat.undo("a").await;
    assert_eq!(chat.ask("c").await, format!("{date}, c"));
    chat.compact_with_summary().await;
    assert_eq!(chat.ask("d").await, format!("[checkpoint], {date}, d"));
}

#[tokio::test]
async fn undoing_switches_into_and_out_of_plan_mode_adds_one_correction_each() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.set_mode("plan").await?;
    chat.ask("b").await;
    chat.undo("a").await;
    assert_eq!(chat.ask("c").await, "[default>plan], c");
    chat.set_mode("default").await?;
    assert_eq!(chat.ask("d").await, "[default>plan], c, ok, [plan>default], d");
    chat.undo("c").await;
    assert_eq!(chat.ask("e").await, "[default>plan], [plan>default], e");
    assert_eq!(chat.ask("f").await, "[default>plan], [plan>default], e, ok, f");
    Ok(())
}
