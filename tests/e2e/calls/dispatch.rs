use std::time::Duration;

use onbook::{Approval::AllowOnce, Event, Limits, Metadata, StopReason};
use serde_json::json;

use super::{Desk, assert_say, calls};
use crate::support::mock::{Api, Reply, on_both_apis};

on_both_apis!(
    results_go_back_to_the_model_until_it_answers,
    reads_run_together_and_their_results_keep_the_order_of_the_calls,
    whatever_a_model_sends_becomes_a_result_that_it_can_act_on,
    whatever_a_tool_does_becomes_a_result_that_a_provider_accepts,
);

async fn results_go_back_to_the_model_until_it_answers(api: Api) {
    let desk = Desk::start(api).await;
    let replies = [calls(["look a"]), calls(["poke b"]), Reply::say("Done.")];
    let played = desk.play(replies, AllowOnce).await;
    assert_eq!((played.outcome.stop, &*played.outcome.text), (StopReason::EndTurn, "Done."));
    assert_eq!(played.asked, ["poke"]);
    assert_eq!(desk.results(), ["did a", "did b"]);
    assert!(desk.world.mock.requests().windows(2).all(|pair| pair[1].extends(&pair[0])));
}

async fn reads_run_together_and_their_results_keep_the_order_of_the_calls(api: Api) {
    let desk = Desk::start(api).await;
    let mut turn = desk.begin([calls(["look slow", "look quick"])]).await;
    while !matches!(turn.next().await.unwrap(), Event::ToolEnded(_)) {}
    desk.bench.release("slow");
    turn.finish().await.unwrap();
    assert_eq!(desk.results(), ["did slow", "did quick"]);
}

#[tokio::test]
async fn a_write_runs_alone_and_in_its_place() {
    let desk = Desk::start(Api::OpenAi).await;
    let mut turn = desk.begin([calls(["look a", "poke b", "look c"])]).await;
    let mut seen = Vec::new();
    while let Some(event) = turn.next().await {
        match event {
            Event::ToolCall(call) => seen.push(call.name.clone()),
            Event::Permission(permission) => permission.answer(AllowOnce),
            Event::ToolStarted(_) => seen.push("runs".into()),
            Event::ToolEnded(end) => seen.push(end.text),
            _ => {}
        }
    }
    assert_eq!(seen.join(", "), "look, runs, did a, poke, runs, did b, look, runs, did c");
}

async fn whatever_a_model_sends_becomes_a_result_that_it_can_act_on(api: Api) {
    let desk = Desk::start(api).await;
    let deep = format!(r#"{{"tag":{}{}}}"#, "[".repeat(500), "]".repeat(500));
    let sent = [
        ("nope", "{}"),
        ("functions.look:0", "{}"),
        ("poke", r#"{"tag": "cut"#),
        ("poke", "[1]"),
        ("poke", r#"{"tag": 7}"#),
        ("poke", ""),
        ("poke", &deep),
        ("task", r#"{"prompt": " "}"#),
        ("skill", r#"{"name": "absent"}"#),
    ];
    let played = desk.play([Reply::calls(sent)], AllowOnce).await;
    let words = [
        "look, poke",
        "no tool \"functions_look_0\"",
        "valid JSON object (EOF",
        "valid JSON object.",
        "tag: invalid type",
        "missing field `tag`",
        "valid JSON object",
        "`prompt` is empty",
        "no skill \"absent\"",
    ];
    assert_say(&desk.results(), words);
    assert!(played.ends.iter().all(|end| end.is_error));
    assert!(played.asked.is_empty() && desk.bench.ran().is_empty());
}

async fn whatever_a_tool_does_becomes_a_result_that_a_provider_accepts(api: Api) {
    let desk = Desk::start(api).await;
    desk.play([calls(["look panic", "look fail", "look blank", "look huge"])], AllowOnce).await;
    let results = desk.results();
    assert_say(
        &results,
        ["crashed", "out of stock", "(no text)", "[cut: the result had 200008 bytes"],
    );
    let huge = &results[3];
    assert!(huge.starts_with("start") && huge.ends_with("end"));
    assert!((64 * 1024 - 8..=64 * 1024).contains(&huge.len()), "{}", huge.len());
}

#[tokio::test]
async fn a_tool_that_hangs_is_stopped_at_its_deadline() {
    let desk = Desk::with(Api::OpenAi, |it| it.tool_timeout(Duration::from_millis(1))).await;
    desk.play([calls(["look slow"])], AllowOnce).await;
    assert_say(&desk.results(), ["stopped after 1ms"]);
}

#[tokio::test]
async fn a_turn_ends_at_its_limit_of_steps_with_every_call_answered() {
    let mut limits = Limits::default();
    limits.turn_steps = 2;
    let desk = Desk::with(Api::OpenAi, move |it| it.limits(limits.clone())).await;
    let played = desk.play([calls(["look a"]), calls(["look b"])], AllowOnce).await;
    assert_eq!(played.outcome.stop, StopReason::MaxSteps);
    assert_eq!(desk.world.ask(&desk, "Go on").await.results(), ["did a", "did b"]);
}

#[tokio::test]
async fn a_tool_is_told_who_is_asking() {
    let mut desk = Desk::start(Api::OpenAi).await;
    let metadata = Metadata::from_iter([("plan".to_owned(), json!("gold"))]);
    desk.session = desk.world.create(desk.world.options().user("ada").metadata(metadata)).await;
    desk.play([calls(["look who"])], AllowOnce).await;
    assert_eq!(desk.results(), [format!(r#"default Some("ada") {} "gold""#, desk.id())]);
}

#[tokio::test]
async fn a_skill_is_loaded_from_where_its_listing_comes() {
    let mut desk = Desk::start(Api::OpenAi).await;
    let files = desk.world.files.clone();
    let skill = |folder: &str, name: &str| {
        let text = format!("---\ndescription: Any\n---\nThe {name} of {folder}.");
        files.write(format!("{folder}/skills/{name}/SKILL.md"), text)
    };
    let kit = files.kit(1);
    for (folder, names) in
        [("plugins/kit", "a b c"), ("home/tenants/default", "b c"), ("project/.agents", "c")]
    {
        for name in names.split(' ') {
            skill(folder, name);
        }
    }
    desk.world.tenant.plugins().install(&kit).await.unwrap();
    desk.world.tenant.plugins().reload().await.unwrap();
    std::fs::remove_dir_all(kit).unwrap();
    desk.session = desk.world.session().await;

    desk.play(
        [Reply::calls(["a", "b", "c"].map(|name| ("skill", json!({"name": name}))))],
        AllowOnce,
    )
    .await;
    assert_say(&desk.results(), ["The a of plugins/kit.", "The b of home/", "The c of project/"]);
    assert!(!desk.results()[0].contains("description"));
}

#[cfg(unix)]
#[tokio::test]
async fn nothing_runs_once_the_working_directory_leads_out_of_the_workspace() {
    let mut desk = Desk::start(Api::OpenAi).await;
    let files = desk.world.files.clone();
    let folder = files.write("acme/app/file", "").with_file_name("");
    let acme =
        desk.world.runtime.tenant("acme").workspace(files.path("acme")).open().await.unwrap();
    desk.session = acme.sessions().create(onbook::SessionOptions::new(&folder)).await.unwrap();
    desk.play([calls(["look a"])], AllowOnce).await;

    std::fs::remove_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(files.project(), files.path("acme/app")).unwrap();
    desk.play([calls(["look b"])], AllowOnce).await;
    assert_say(&desk.results(), ["did a", "workspace"]);
    assert_eq!(desk.bench.ran(), ["a"]);
}
