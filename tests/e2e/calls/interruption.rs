use onbook::{Approval::AllowOnce, Event, Origin, StopReason};

use super::{Fixture, assert_each_contains, calls};
use crate::support::{
    chat::SUMMARY,
    mock::{Api, Reply, on_every_api, wire::Block},
};

on_every_api!(
    a_cancel_keeps_finished_results_and_marks_the_rest_interrupted,
    a_crash_keeps_finished_results_and_runs_nothing_again,
    input_during_a_step_is_placed_after_the_tool_results,
    a_compaction_cuts_only_between_whole_steps,
);

/// Starts two slow reads and a write, and lets the second read finish.
async fn start_half_finished_step(fixture: &Fixture) -> onbook::Turn {
    let mut turn = fixture.start_turn([calls(["look slow1", "look slow2", "poke later"])]).await;
    fixture.probes.started("slow1").await;
    fixture.probes.release("slow2");
    while !matches!(turn.next().await.unwrap(), Event::ToolEnded(_)) {}
    turn
}

async fn a_cancel_keeps_finished_results_and_marks_the_rest_interrupted(api: Api) {
    let fixture = Fixture::start(api).await;
    let turn = start_half_finished_step(&fixture).await;
    fixture.cancel().await;
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
    assert_eq!(fixture.env.mock.requests().len(), 1);

    let results = fixture.env.ask(&fixture, "Again").await.results();
    assert_each_contains(
        &results,
        ["interrupted and will not", "did slow2", "interrupted before it ran"],
    );
    assert_eq!(fixture.probes.ran(), ["slow1", "slow2"]);
}

async fn a_crash_keeps_finished_results_and_runs_nothing_again(api: Api) {
    let fixture = Fixture::start(api).await;
    start_half_finished_step(&fixture).await;
    let env = fixture.env.crash().await;
    let session = env.reopen(&fixture).await;
    let results = env.ask(&session, "Again").await.results();
    assert_each_contains(&results, ["interrupted", "did slow2", "interrupted"]);
    assert_eq!(fixture.probes.ran(), ["slow1", "slow2"]);
}

async fn input_during_a_step_is_placed_after_the_tool_results(api: Api) {
    let fixture = Fixture::start(api).await;
    let turn = fixture.start_turn([calls(["look slow", "look quick"])]).await;
    fixture.probes.started("slow").await;
    fixture.set_mode("plan").await.unwrap();
    fixture.steer("And be brief").await.unwrap();
    fixture.probes.release("slow");
    turn.finish().await.unwrap();

    let texts = fixture.env.mock.last().texts();
    assert_each_contains(&texts[2..], ["did slow", "did quick", "Mode: plan", "And be brief"]);
    assert_eq!(fixture.env.mock.requests().len(), 2);
}

/// The mock refuses any request in which calls and results are not paired.
async fn a_compaction_cuts_only_between_whole_steps(api: Api) {
    let mut kept = Vec::new();
    for tail in (0..160).step_by(10) {
        let fixture = Fixture::with(api, move |builder| builder.compaction_tail(tail)).await;
        fixture.synthetic(&"Background. ".repeat(100), false).await.unwrap();
        fixture.run_turn((0..5).map(|_| calls(["look a", "look b"])), AllowOnce).await;
        fixture.env.mock.script([Reply::say(SUMMARY)]);
        fixture.compact().await.unwrap();
        fixture.env.ask(&fixture, "Go on").await;

        let transcript = fixture.transcript().await.unwrap();
        assert_eq!(transcript[0].origin, Origin::Checkpoint);
        kept.push(transcript.iter().filter(|message| message.origin == Origin::Tool).count());
    }
    kept.dedup();
    assert_eq!(kept, [0, 2, 4, 6, 8, 10]);
}

#[tokio::test]
async fn text_before_a_tool_call_is_not_accepted_as_a_summary() {
    let fixture = Fixture::start(Api::Anthropic).await;
    fixture.env.ask(&fixture, "Hi").await;
    let before = fixture.transcript().await.unwrap();
    let text_then_call = || {
        Reply::blocks(vec![
            Block::Text("Let me look.".into()),
            Block::Call { id: None, name: "look".into(), arguments: "{}".into() },
        ])
    };
    fixture.env.mock.script([
        text_then_call(),
        text_then_call(),
        text_then_call(),
        Reply::say(SUMMARY),
    ]);
    assert!(fixture.compact().await.is_err());
    assert_eq!(fixture.transcript().await.unwrap(), before);
    fixture.compact().await.unwrap();
    assert!(fixture.transcript().await.unwrap()[0].text.ends_with(SUMMARY));
}

#[tokio::test]
async fn a_cancel_stops_steering_that_came_just_before_it() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let turn = fixture.start_turn([calls(["look slow"])]).await;
    fixture.probes.started("slow").await;
    let (steered, ()) = tokio::join!(biased; fixture.steer("Also this"), fixture.cancel());
    steered.unwrap();
    turn.finish().await.unwrap();
    fixture.env.ask(&fixture, "Next").await;
    assert_eq!(fixture.env.mock.requests().len(), 2);
}
