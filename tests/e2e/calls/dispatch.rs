use std::time::Duration;

use onbook::{Approval::AllowOnce, Event, Limits, Metadata, StopReason};
use serde_json::json;

use super::{Fixture, assert_each_contains, calls};
use crate::support::mock::{Api, Reply, on_every_api};

on_every_api!(
    tool_results_are_sent_to_the_model_until_it_answers,
    reads_run_concurrently_and_results_keep_call_order,
    invalid_tool_calls_become_error_results,
    tool_panics_errors_and_blank_or_huge_output_become_valid_results,
);

async fn tool_results_are_sent_to_the_model_until_it_answers(api: Api) {
    let fixture = Fixture::start(api).await;
    let replies = [calls(["look a"]), calls(["poke b"]), Reply::say("Done.")];
    let result = fixture.run_turn(replies, AllowOnce).await;
    assert_eq!((result.outcome.stop, &*result.outcome.text), (StopReason::EndTurn, "Done."));
    assert_eq!(result.asked, ["poke"]);
    assert_eq!(fixture.results(), ["did a", "did b"]);
    assert!(fixture.env.mock.requests().windows(2).all(|pair| pair[1].extends(&pair[0])));
}

async fn reads_run_concurrently_and_results_keep_call_order(api: Api) {
    let fixture = Fixture::start(api).await;
    let mut turn = fixture.start_turn([calls(["look slow", "look quick"])]).await;
    while !matches!(turn.next().await.unwrap(), Event::ToolEnded(_)) {}
    fixture.probes.release("slow");
    turn.finish().await.unwrap();
    assert_eq!(fixture.results(), ["did slow", "did quick"]);
}

#[tokio::test]
async fn a_write_runs_exclusively_and_in_call_order() {
    let fixture = Fixture::start(Api::OpenAi).await;
    let mut turn = fixture.start_turn([calls(["look a", "poke b", "look c"])]).await;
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

async fn invalid_tool_calls_become_error_results(api: Api) {
    let fixture = Fixture::start(api).await;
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
    let result = fixture.run_turn([Reply::calls(sent)], AllowOnce).await;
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
    assert_each_contains(&fixture.results(), words);
    assert!(result.ends.iter().all(|end| end.is_error));
    assert!(result.asked.is_empty() && fixture.probes.ran().is_empty());
}

async fn tool_panics_errors_and_blank_or_huge_output_become_valid_results(api: Api) {
    let fixture = Fixture::start(api).await;
    fixture
        .run_turn([calls(["look panic", "look fail", "look blank", "look huge"])], AllowOnce)
        .await;
    let results = fixture.results();
    assert_each_contains(
        &results,
        ["crashed", "out of stock", "(no text)", "[cut: the result had 200008 bytes"],
    );
    let huge = &results[3];
    assert!(huge.starts_with("start") && huge.ends_with("end"));
    assert!((64 * 1024 - 8..=64 * 1024).contains(&huge.len()), "{}", huge.len());
}

#[tokio::test]
async fn a_tool_that_hangs_is_stopped_at_its_deadline() {
    let fixture = Fixture::with(Api::OpenAi, |it| it.tool_timeout(Duration::from_millis(1))).await;
    fixture.run_turn([calls(["look slow"])], AllowOnce).await;
    assert_each_contains(&fixture.results(), ["stopped after 1ms"]);
}

#[tokio::test]
async fn a_turn_stops_at_the_step_limit_with_a_result_for_every_call() {
    let mut limits = Limits::default();
    limits.turn_steps = 2;
    let fixture = Fixture::with(Api::OpenAi, move |it| it.limits(limits.clone())).await;
    let result = fixture.run_turn([calls(["look a"]), calls(["look b"])], AllowOnce).await;
    assert_eq!(result.outcome.stop, StopReason::MaxSteps);
    assert_eq!(fixture.env.ask(&fixture, "Go on").await.results(), ["did a", "did b"]);
}

#[tokio::test]
async fn a_tool_receives_the_caller() {
    let mut fixture = Fixture::start(Api::OpenAi).await;
    let metadata = Metadata::from_iter([("plan".to_owned(), json!("gold"))]);
    fixture.session =
        fixture.env.create(fixture.env.options().user("ada").metadata(metadata)).await;
    fixture.run_turn([calls(["look who"])], AllowOnce).await;
    assert_eq!(fixture.results(), [format!(r#"default Some("ada") {} "gold""#, fixture.id())]);
}

#[tokio::test]
async fn a_skill_is_loaded_from_the_source_with_the_highest_precedence() {
    let mut fixture = Fixture::start(Api::OpenAi).await;
    let files = fixture.env.files.clone();
    let skill = |folder: &str, name: &str| {
        let text = format!("---\ndescription: Any\n---\nThe {name} of {folder}.");
        files.write(format!("{folder}/skills/{name}/SKILL.md"), text)
    };
    let kit = files.test_plugin(1);
    for (folder, names) in
        [("plugins/kit", "a b c"), ("home/tenants/default", "b c"), ("project/.agents", "c")]
    {
        for name in names.split(' ') {
            skill(folder, name);
        }
    }
    fixture.env.tenant.plugins().install(&kit).await.unwrap();
    fixture.env.tenant.plugins().reload().await.unwrap();
    std::fs::remove_dir_all(kit).unwrap();
    fixture.session = fixture.env.session().await;

    fixture
        .run_turn(
            [Reply::calls(["a", "b", "c"].map(|name| ("skill", json!({"name": name}))))],
            AllowOnce,
        )
        .await;
    assert_each_contains(
        &fixture.results(),
        ["The a of plugins/kit.", "The b of home/", "The c of project/"],
    );
    assert!(!fixture.results()[0].contains("description"));
}

#[cfg(unix)]
#[tokio::test]
async fn no_tool_runs_once_the_cwd_resolves_outside_the_workspace() {
    let mut fixture = Fixture::start(Api::OpenAi).await;
    let files = fixture.env.files.clone();
    let folder = files.write("acme/app/file", "").with_file_name("");
    let acme =
        fixture.env.runtime.tenant("acme").workspace(files.path("acme")).open().await.unwrap();
    fixture.session = acme.sessions().create(onbook::SessionOptions::new(&folder)).await.unwrap();
    fixture.run_turn([calls(["look a"])], AllowOnce).await;

    std::fs::remove_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(files.project(), files.path("acme/app")).unwrap();
    fixture.run_turn([calls(["look b"])], AllowOnce).await;
    assert_each_contains(&fixture.results(), ["did a", "workspace"]);
    assert_eq!(fixture.probes.ran(), ["a"]);
}
