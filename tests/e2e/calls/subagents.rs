use onbook::{Approval::AllowOnce, Event, Limits, Profile, StopReason, Usage};
use serde_json::{Value, json};

use super::{Fixture, assert_each_contains, calls, task};
use crate::support::mock::{Api, Reply, on_every_api};

on_every_api!(
    a_subagent_has_a_fresh_history_and_returns_only_its_answer,
    plan_mode_applies_to_nested_subagents,
    a_cancel_stops_nested_subagents,
);

fn task_arguments() -> Value {
    json!({"prompt": "Count the geese"})
}

async fn agent_count(fixture: &Fixture) -> usize {
    fixture.inspect().await.unwrap().agents.len()
}

async fn a_subagent_has_a_fresh_history_and_returns_only_its_answer(api: Api) {
    let fixture = Fixture::start(api).await;
    let replies = [
        task(task_arguments()),
        calls(["poke a"]),
        Reply::say("Seven."),
        Reply::say("There are 7."),
    ];
    let mut turn = fixture.start_turn(replies.map(|reply| reply.usage(10, 0, 1))).await;
    let mut asked = Vec::new();
    let mut streamed = String::new();
    while let Some(event) = turn.next().await {
        match event {
            Event::Permission(permission) => {
                asked.push((permission.call().name.clone(), agent_count(&fixture).await));
                permission.answer(AllowOnce);
            }
            Event::Text(text) => streamed += &text,
            _ => {}
        }
    }
    assert_eq!((asked, &*streamed), (vec![("poke".to_owned(), 2)], "There are 7."));
    assert_eq!(turn.finish().await.unwrap().usage, Usage::new(40, 0, 4));

    let [parent, child, ..] = &fixture.env.mock.requests()[..] else { panic!() };
    assert_eq!((child.texts(), child.system()), (vec!["Count the geese".into()], parent.system()));
    assert_eq!((fixture.results(), agent_count(&fixture).await), (vec!["Seven.".into()], 1));
}

async fn plan_mode_applies_to_nested_subagents(api: Api) {
    let fixture = Fixture::in_plan_mode(api).await;
    let escape =
        Reply::calls([("exit_plan", json!({"plan": "Out"})), ("poke", json!({"tag": "a"}))]);
    let result =
        fixture.run_turn([task(task_arguments()), task(task_arguments()), escape], AllowOnce).await;
    let grandchild = &fixture.env.mock.requests()[3];
    assert_each_contains(&grandchild.reminders(), ["Mode: plan"]);
    assert_each_contains(
        &grandchild.results(),
        ["Only the main agent", "plan mode does not allow `poke`"],
    );
    assert!(result.asked.is_empty() && fixture.probes.ran().is_empty());
    assert_eq!(fixture.mode().await, "plan");
}

async fn a_cancel_stops_nested_subagents(api: Api) {
    let fixture = Fixture::start(api).await;
    let turn = fixture
        .start_turn([task(task_arguments()), task(task_arguments()), calls(["look slow"])])
        .await;
    fixture.probes.started("slow").await;
    assert_eq!(agent_count(&fixture).await, 3);
    turn.cancel();
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
    assert_eq!((agent_count(&fixture).await, fixture.env.mock.requests().len()), (1, 3));
    assert_each_contains(&fixture.env.ask(&fixture, "Again").await.results(), ["interrupted"]);
}

#[tokio::test]
async fn the_next_turn_ends_subagents_orphaned_by_a_crash() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let _turn = fixture.start_turn([task(task_arguments()), calls(["look slow"])]).await;
    fixture.probes.started("slow").await;
    let env = fixture.env.crash().await;
    let session = env.reopen(&fixture.session).await;
    assert_each_contains(&env.ask(&session, "Again").await.results(), ["interrupted"]);
    assert_eq!(session.inspect().await.unwrap().agents.len(), 1);
    assert_eq!(session.export().await.unwrap().matches("was interrupted").count(), 2);
}

#[tokio::test]
async fn a_subagent_has_its_profile_but_no_tool_that_its_parent_lacks() {
    let mut fixture = Fixture::with(Api::OpenAi, |builder| {
        let lead = Profile::new("lead", "Lead.").tools(["task", "look", "mystery"]);
        builder.profile(lead).profile(Profile::new("aide", "Aid.").tools(["look", "poke"]))
    })
    .await;
    fixture.session = fixture.env.create(fixture.env.options().profile("lead")).await;
    let to = |profile| task(json!({"prompt": "Help", "profile": profile}));
    fixture
        .run_turn([to("aide"), calls(["poke a"]), Reply::say("No."), to("nobody")], AllowOnce)
        .await;

    let child = &fixture.env.mock.requests()[2];
    assert_eq!((child.system(), child.tools()), ("Aid.".into(), vec!["look".into()]));
    assert_each_contains(&child.results(), ["no tool \"poke\""]);
    assert_each_contains(
        &fixture.results(),
        ["No.", "no profile \"nobody\": use aide, default, lead"],
    );
}

#[tokio::test]
async fn subagent_depth_is_limited_and_a_failure_affects_only_its_call() {
    let mut limits = Limits::default();
    limits.subagent_depth = 2;
    let fixture = Fixture::with(Api::OpenAi, move |builder| builder.limits(limits.clone())).await;
    let replies = [
        task(task_arguments()),
        task(task_arguments()),
        task(task_arguments()),
        Reply::say("Deep."),
        Reply::error(400, "no"),
    ];
    assert_eq!(fixture.run_turn(replies, AllowOnce).await.outcome.stop, StopReason::EndTurn);
    assert_each_contains(&fixture.env.mock.requests()[3].results(), ["nested 2 deep"]);
    assert_each_contains(&fixture.results(), ["The subagent failed"]);
}

#[tokio::test]
async fn task_calls_in_one_step_run_concurrently() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let both = Reply::calls([("task", task_arguments()), ("task", task_arguments())]);
    let turn = fixture.start_turn([both, calls(["look slow1"]), calls(["look slow2"])]).await;
    for tag in ["slow1", "slow2"] {
        fixture.probes.started(tag).await;
    }
    for tag in ["slow1", "slow2"] {
        fixture.probes.release(tag);
    }
    turn.finish().await.unwrap();
    assert_eq!(fixture.results().len(), 2);
}

#[tokio::test]
async fn a_subagent_converges_like_any_other_agent() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let turn = fixture.start_turn([task(task_arguments()), calls(["look slow"])]).await;
    fixture.probes.started("slow").await;
    assert_eq!(fixture.env.install("style", "@new").await.converged, 1);
    fixture.probes.release("slow");
    turn.finish().await.unwrap();
    let markers: Vec<_> = fixture.env.mock.requests().iter().map(|sent| sent.markers()).collect();
    assert_eq!(markers, ["", "", "new", "new"]);
}
