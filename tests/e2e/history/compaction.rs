//! Manual compaction, and its effect on the cost of a restore.

use onbook::{ErrorCode, Origin, Result, Usage};

use crate::support::{
    chat::{Chat, SUMMARY, error_code},
    mock::{DEFAULT_ANSWER, Reply, finish_frame, text_frame},
};

#[tokio::test]
async fn a_checkpoint_replaces_the_summarised_messages() -> Result<()> {
    let mut chat = Chat::start("default").await;
    chat.script(vec![Reply::say(DEFAULT_ANSWER).usage(10, 0, 1); 2]);
    chat.ask("a").await;
    chat.ask("b").await;
    chat.script([Reply::say(SUMMARY).usage(70, 0, 7)]);
    chat.compact().await?;
    assert!(chat.last().starts_with("a, ok, b, ok, "));
    chat.assert_each_request_extends_the_last();

    chat.restart().await;
    let origins: Vec<_> = chat.transcript().await?.iter().map(|message| message.origin).collect();
    assert_eq!(origins, [Origin::Checkpoint]);
    assert_eq!(chat.usage().await?, Usage::new(90, 0, 9));
    assert_eq!(chat.ask("c").await, "[checkpoint], c");
    Ok(())
}

#[tokio::test]
async fn with_any_tail_each_message_is_either_summarised_or_kept() -> Result<()> {
    let mut kept_counts = Vec::new();
    for tail in (0..=40).step_by(5).chain([u64::MAX]) {
        let chat = Chat::with("default", move |builder| builder.compaction_tail(tail)).await;
        for prompt in ["a", "b", "c", "d", "e"] {
            chat.ask(prompt).await;
        }
        let before = chat.transcript().await?;
        chat.compact_with_summary().await;
        let mut seen = chat.env.mock.last().texts();
        let after = chat.transcript().await?;
        seen.pop();
        seen.extend(after[1..].iter().map(|message| message.text.clone()));
        assert_eq!(seen, Vec::from_iter(before.into_iter().map(|message| message.text)));
        kept_counts.push(after.len() - 1);
    }
    kept_counts.dedup();
    assert_eq!(kept_counts, [0, 1, 2, 3, 4], "the tail grows, up to half of the history");
    Ok(())
}

#[tokio::test]
async fn a_failed_or_empty_summary_changes_nothing() -> Result<()> {
    let chat = Chat::start("plan").await;
    chat.ask("a").await;
    let before = chat.transcript().await?;
    let refusal = Reply::frames([text_frame("No."), finish_frame("content_filter")]);
    // A summary that is refused for no known cause is asked for again without its own parameters.
    let bad_requests = vec![Reply::error(400, "No."); 2];
    for replies in [bad_requests, vec![Reply::say("")], vec![Reply::say(" \n")], vec![refusal]] {
        chat.script(replies);
        assert_eq!(error_code(chat.compact().await), ErrorCode::ModelError);
        assert_eq!(chat.transcript().await?, before);
    }
    assert_eq!(chat.ask("b").await, "[default>plan], a, ok, b");
    Ok(())
}

#[tokio::test]
async fn a_cancelled_summary_changes_nothing() {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    let gate = chat.env.mock.hold();
    let cancel = async {
        gate.reached().await;
        chat.cancel().await;
    };
    tokio::join!(chat.compact_with_summary(), cancel);
    assert_eq!(chat.ask("b").await, "a, ok, b");
}

#[tokio::test]
async fn with_nothing_to_summarise_the_model_is_not_asked() -> Result<()> {
    let chat = Chat::start("plan").await;
    chat.compact().await?;
    chat.ask("a").await;
    chat.compact_with_summary().await;
    chat.compact().await?;
    assert_eq!((chat.requests().len(), chat.history_outline().await), (2, "[checkpoint]".into()));
    Ok(())
}

#[tokio::test]
async fn input_during_a_compaction_is_kept() {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    let gate = chat.env.mock.hold();
    let meanwhile = async {
        gate.reached().await;
        chat.set_mode("plan").await.unwrap();
        chat.synthetic("note", false).await.unwrap();
        gate.release();
    };
    tokio::join!(chat.compact_with_summary(), meanwhile);
    assert_eq!(chat.ask("b").await, "[checkpoint], [default>plan], note, b");
}

#[tokio::test]
async fn a_restore_reads_what_is_visible_and_not_the_whole_log() -> Result<()> {
    for by_revert in [false, true] {
        let mut chat = Chat::start("plan").await;
        for turn in 0..60 {
            chat.ask(&turn.to_string()).await;
        }
        if by_revert {
            chat.undo("1").await;
        } else {
            chat.compact_with_summary().await;
        }
        let before = chat.transcript().await?;
        chat.faults.take_records_read();
        chat.restart().await;
        assert_eq!(chat.faults.take_records_read(), 1);
        assert_eq!(chat.transcript().await?, before);
    }
    Ok(())
}

#[tokio::test]
async fn snapshots_bound_the_records_read_by_a_restore() -> Result<()> {
    let mut chat = Chat::start("default").await;
    chat.ask("a").await;
    let at = chat.id_of("a").await;
    for _ in 0..200 {
        chat.revert(at).await?;
        chat.clear_revert().await?;
    }
    chat.faults.take_records_read();
    chat.restart().await;
    assert!((1..=140).contains(&chat.faults.take_records_read()));
    assert_eq!(chat.ask("b").await, "a, ok, b");
    Ok(())
}
