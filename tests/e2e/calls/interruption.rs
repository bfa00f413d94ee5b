use onbook::{Approval::AllowOnce, Event, Origin, StopReason};

use super::{Desk, assert_say, calls};
use crate::support::{
    chat::SUMMARY,
    mock::{Api, Reply, on_both_apis, wire::Block},
};

on_both_apis!(
    a_cancel_keeps_finished_results_and_marks_the_rest,
    a_crash_keeps_finished_results_and_runs_nothing_again,
    what_arrives_during_a_step_waits_for_its_results,
    a_compaction_cuts_only_between_whole_steps,
);

/// Starts two slow reads and a write, and lets the second read finish.
async fn half_done(desk: &Desk) -> onbook::Turn {
    let mut turn = desk.begin([calls(["look slow1", "look slow2", "poke later"])]).await;
    desk.bench.started("slow1").await;
    desk.bench.release("slow2");
    while !matches!(turn.next().await.unwrap(), Event::ToolEnded(_)) {}
    turn
}

async fn a_cancel_keeps_finished_results_and_marks_the_rest(api: Api) {
    let desk = Desk::start(api).await;
    let turn = half_done(&desk).await;
    desk.cancel().await;
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
    assert_eq!(desk.world.mock.requests().len(), 1);

    let results = desk.world.ask(&desk, "Again").await.results();
    assert_say(&results, ["interrupted and will not", "did slow2", "interrupted before it ran"]);
    assert_eq!(desk.bench.ran(), ["slow1", "slow2"]);
}

async fn a_crash_keeps_finished_results_and_runs_nothing_again(api: Api) {
    let desk = Desk::start(api).await;
    half_done(&desk).await;
    let world = desk.world.crash().await;
    let session = world.reopen(&desk).await;
    let results = world.ask(&session, "Again").await.results();
    assert_say(&results, ["interrupted", "did slow2", "interrupted"]);
    assert_eq!(desk.bench.ran(), ["slow1", "slow2"]);
}

async fn what_arrives_during_a_step_waits_for_its_results(api: Api) {
    let desk = Desk::start(api).await;
    let turn = desk.begin([calls(["look slow", "look quick"])]).await;
    desk.bench.started("slow").await;
    desk.set_mode("plan").await.unwrap();
    desk.steer("And be brief").await.unwrap();
    desk.bench.release("slow");
    turn.finish().await.unwrap();

    let texts = desk.world.mock.last().texts();
    assert_say(&texts[2..], ["did slow", "did quick", "Mode: plan", "And be brief"]);
    assert_eq!(desk.world.mock.requests().len(), 2);
}

/// The mock refuses any request in which calls and results are not paired.
async fn a_compaction_cuts_only_between_whole_steps(api: Api) {
    let mut kept = Vec::new();
    for tail in (0..160).step_by(10) {
        let desk = Desk::with(api, move |builder| builder.compaction_tail(tail)).await;
        desk.synthetic(&"Background. ".repeat(100), false).await.unwrap();
        desk.play((0..5).map(|_| calls(["look a", "look b"])), AllowOnce).await;
        desk.world.mock.script([Reply::say(SUMMARY)]);
        desk.compact().await.unwrap();
        desk.world.ask(&desk, "Go on").await;

        let transcript = desk.transcript().await.unwrap();
        assert_eq!(transcript[0].origin, Origin::Checkpoint);
        kept.push(transcript.iter().filter(|message| message.origin == Origin::Tool).count());
    }
    kept.dedup();
    assert_eq!(kept, [0, 2, 4, 6, 8, 10]);
}

#[tokio::test]
async fn what_a_model_says_before_a_call_is_no_summary() {
    let desk = Desk::start(Api::Anthropic).await;
    desk.world.ask(&desk, "Hi").await;
    let before = desk.transcript().await.unwrap();
    let stalling = || {
        Reply::blocks(vec![
            Block::Text("Let me look.".into()),
            Block::Call { id: None, name: "look".into(), arguments: "{}".into() },
        ])
    };
    desk.world.mock.script([stalling(), stalling(), stalling(), Reply::say(SUMMARY)]);
    assert!(desk.compact().await.is_err());
    assert_eq!(desk.transcript().await.unwrap(), before);
    desk.compact().await.unwrap();
    assert!(desk.transcript().await.unwrap()[0].text.ends_with(SUMMARY));
}

#[tokio::test]
async fn a_cancel_stops_steering_that_came_just_before_it() {
    let desk = Desk::start(Api::OpenAi).await;
    let turn = desk.begin([calls(["look slow"])]).await;
    desk.bench.started("slow").await;
    let (steered, ()) = tokio::join!(biased; desk.steer("Also this"), desk.cancel());
    steered.unwrap();
    turn.finish().await.unwrap();
    desk.world.ask(&desk, "Next").await;
    assert_eq!(desk.world.mock.requests().len(), 2);
}
