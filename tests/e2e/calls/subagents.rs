use onbook::{Approval::AllowOnce, Event, Limits, Profile, StopReason, Usage};
use serde_json::{Value, json};

use super::{Desk, assert_say, calls, task};
use crate::support::mock::{Api, Reply, on_both_apis};

on_both_apis!(
    a_subagent_starts_afresh_and_only_its_answer_comes_back,
    plan_mode_binds_every_descendant,
    a_cancel_reaches_every_descendant,
);

fn job() -> Value {
    json!({"prompt": "Count the geese"})
}

async fn agents(desk: &Desk) -> usize {
    desk.inspect().await.unwrap().agents.len()
}

async fn a_subagent_starts_afresh_and_only_its_answer_comes_back(api: Api) {
    let desk = Desk::start(api).await;
    let replies =
        [task(job()), calls(["poke a"]), Reply::say("Seven."), Reply::say("There are 7.")];
    let mut turn = desk.begin(replies.map(|reply| reply.usage(10, 0, 1))).await;
    let mut asked = Vec::new();
    let mut said = String::new();
    while let Some(event) = turn.next().await {
        match event {
            Event::Permission(permission) => {
                asked.push((permission.call().name.clone(), agents(&desk).await));
                permission.answer(AllowOnce);
            }
            Event::Text(text) => said += &text,
            _ => {}
        }
    }
    assert_eq!((asked, &*said), (vec![("poke".to_owned(), 2)], "There are 7."));
    assert_eq!(turn.finish().await.unwrap().usage, Usage::new(40, 0, 4));

    let [parent, child, ..] = &desk.world.mock.requests()[..] else { panic!() };
    assert_eq!((child.texts(), child.system()), (vec!["Count the geese".into()], parent.system()));
    assert_eq!((desk.results(), agents(&desk).await), (vec!["Seven.".into()], 1));
}

async fn plan_mode_binds_every_descendant(api: Api) {
    let desk = Desk::planning(api).await;
    let escape =
        Reply::calls([("exit_plan", json!({"plan": "Out"})), ("poke", json!({"tag": "a"}))]);
    let played = desk.play([task(job()), task(job()), escape], AllowOnce).await;
    let grandchild = &desk.world.mock.requests()[3];
    assert_say(&grandchild.reminders(), ["Mode: plan"]);
    assert_say(&grandchild.results(), ["Only the main agent", "plan mode does not allow `poke`"]);
    assert!(played.asked.is_empty() && desk.bench.ran().is_empty());
    assert_eq!(desk.mode().await, "plan");
}

async fn a_cancel_reaches_every_descendant(api: Api) {
    let desk = Desk::start(api).await;
    let turn = desk.begin([task(job()), task(job()), calls(["look slow"])]).await;
    desk.bench.started("slow").await;
    assert_eq!(agents(&desk).await, 3);
    turn.cancel();
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
    assert_eq!((agents(&desk).await, desk.world.mock.requests().len()), (1, 3));
    assert_say(&desk.world.ask(&desk, "Again").await.results(), ["interrupted"]);
}

#[tokio::test]
async fn the_next_turn_ends_subagents_that_a_crash_left() {
    let desk = Desk::start(Api::OpenAi).await;
    let _turn = desk.begin([task(job()), calls(["look slow"])]).await;
    desk.bench.started("slow").await;
    let world = desk.world.crash().await;
    let session = world.reopen(&desk.session).await;
    assert_say(&world.ask(&session, "Again").await.results(), ["interrupted"]);
    assert_eq!(session.inspect().await.unwrap().agents.len(), 1);
    assert_eq!(session.export().await.unwrap().matches("was interrupted").count(), 2);
}

#[tokio::test]
async fn a_subagent_has_its_profile_but_no_tool_that_its_parent_lacks() {
    let mut desk = Desk::with(Api::OpenAi, |builder| {
        let lead = Profile::new("lead", "Lead.").tools(["task", "look", "mystery"]);
        builder.profile(lead).profile(Profile::new("aide", "Aid.").tools(["look", "poke"]))
    })
    .await;
    desk.session = desk.world.create(desk.world.options().profile("lead")).await;
    let to = |profile| task(json!({"prompt": "Help", "profile": profile}));
    desk.play([to("aide"), calls(["poke a"]), Reply::say("No."), to("nobody")], AllowOnce).await;

    let child = &desk.world.mock.requests()[2];
    assert_eq!((child.system(), child.tools()), ("Aid.".into(), vec!["look".into()]));
    assert_say(&child.results(), ["no tool \"poke\""]);
    assert_say(&desk.results(), ["No.", "no profile \"nobody\": use aide, default, lead"]);
}

#[tokio::test]
async fn subagents_nest_to_a_limit_and_one_that_fails_fails_only_its_call() {
    let mut limits = Limits::default();
    limits.subagent_depth = 2;
    let desk = Desk::with(Api::OpenAi, move |builder| builder.limits(limits.clone())).await;
    let replies =
        [task(job()), task(job()), task(job()), Reply::say("Deep."), Reply::error(400, "no")];
    assert_eq!(desk.play(replies, AllowOnce).await.outcome.stop, StopReason::EndTurn);
    assert_say(&desk.world.mock.requests()[3].results(), ["nested 2 deep"]);
    assert_say(&desk.results(), ["The subagent failed"]);
}

#[tokio::test]
async fn tasks_of_one_step_run_together() {
    let desk = Desk::start(Api::OpenAi).await;
    let both = Reply::calls([("task", job()), ("task", job())]);
    let turn = desk.begin([both, calls(["look slow1"]), calls(["look slow2"])]).await;
    for tag in ["slow1", "slow2"] {
        desk.bench.started(tag).await;
    }
    for tag in ["slow1", "slow2"] {
        desk.bench.release(tag);
    }
    turn.finish().await.unwrap();
    assert_eq!(desk.results().len(), 2);
}

#[tokio::test]
async fn a_subagent_converges_like_any_other_agent() {
    let desk = Desk::start(Api::OpenAi).await;
    let turn = desk.begin([task(job()), calls(["look slow"])]).await;
    desk.bench.started("slow").await;
    assert_eq!(desk.world.install("style", "@new").await.converged, 1);
    desk.bench.release("slow");
    turn.finish().await.unwrap();
    let marks: Vec<_> = desk.world.mock.requests().iter().map(|sent| sent.marks()).collect();
    assert_eq!(marks, ["", "", "new", "new"]);
}
