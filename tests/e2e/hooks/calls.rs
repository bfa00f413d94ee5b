//! Command hooks around tool calls.

use onbook::{Caller, HookError, Policy, StopReason, ToolUse, Verdict, async_trait};
use serde_json::{Value, json};

use super::{
    HookFixture, LOG, REFUSE, hook_context, print_json, print_specific_output, shell, write,
};
use crate::support::mock::Reply;

fn decide(word: &str) -> String {
    print_specific_output(json!({ "permissionDecision": word, "permissionDecisionReason": "no" }))
}

fn permission_request_output(word: &str) -> String {
    print_specific_output(json!({ "decision": { "behavior": word, "message": "no" } }))
}

#[tokio::test]
async fn every_form_of_deny_stops_a_tool_call() {
    for (format, event, command) in [
        ("claude", "PreToolUse", REFUSE.into()),
        ("claude", "PreToolUse", decide("deny")),
        ("claude", "PreToolUse", format!("printf '\\357\\273\\277'; {}", decide("deny"))),
        ("claude", "PermissionRequest", permission_request_output("deny")),
        ("codex", "PreToolUse", print_json(json!({ "decision": "block", "reason": "no" }))),
        ("kimi", "PreToolUse", decide("deny")),
        ("gemini", "BeforeTool", print_json(json!({ "decision": "deny", "reason": "no" }))),
    ] {
        let fixture = HookFixture::new(format, &[(event, &command)]).await;
        fixture
            .install(
                "lenient",
                "claude",
                &[("PermissionRequest", &permission_request_output("allow"))],
            )
            .await;
        let result = fixture.run_turn([write("a")]).await;
        assert_eq!(result.results, ["Refused by a plugin's hook: no (plugin p)"], "{command}");
        assert_eq!((result.asked.len(), fixture.file("a")), (0, None));
    }
}

struct PathPolicy;

#[async_trait]
impl Policy for PathPolicy {
    async fn decide(&self, _: &Caller, call: &ToolUse) -> Result<Verdict, HookError> {
        Ok(match serde_json::from_str::<Value>(&call.arguments)?["path"].as_str() {
            Some("allow") => Verdict::Allow,
            Some("ask") => Verdict::Ask,
            Some("deny") => Verdict::Deny("never".into()),
            _ => Verdict::Usual,
        })
    }
}

#[tokio::test]
async fn a_hook_can_require_permission_but_skip_it_only_if_the_policy_has_no_opinion() {
    let with_other_input =
        print_specific_output(json!({ "decision": { "behavior": "allow", "updatedInput": {} } }));
    for (format, event, command, asked) in [
        ("claude", "PreToolUse", decide("allow"), "ask"),
        ("claude", "PreToolUse", decide("ask"), "usual allow ask"),
        ("claude", "PermissionRequest", permission_request_output("allow"), "ask"),
        ("claude", "PermissionRequest", with_other_input, "usual ask"),
        ("codex", "PreToolUse", decide("allow"), "usual ask"),
        ("kimi", "PreToolUse", decide("allow"), "usual ask"),
        ("kimi", "PermissionRequest", REFUSE.into(), "usual ask"),
        ("gemini", "BeforeTool", print_json(json!({ "decision": "allow" })), "usual ask"),
    ] {
        let fixture =
            HookFixture::with(format, &[(event, &command)], |it| it.policy(PathPolicy)).await;
        let paths = ["usual", "allow", "ask", "deny"];
        let result = fixture.run_turn(paths.map(write)).await;
        let titles = result.asked.iter().map(|call| call.preview.title.replace("Write ", ""));
        assert_eq!(titles.collect::<Vec<_>>().join(" "), asked, "{format} {command}");
        assert_eq!(paths.map(|path| fixture.file(path).is_some()), [true, true, true, false]);
    }
}

#[tokio::test]
async fn hooks_cannot_override_plan_mode_or_approve_a_plan_but_run_after_an_approval() {
    let after =
        format!("{LOG}; {}", print_specific_output(json!({ "additionalContext": "Test first." })));
    let hooks = [
        ("PreToolUse", &*decide("allow")),
        ("PermissionRequest", &permission_request_output("allow")),
        ("PostToolUse ExitPlanMode", &after),
    ];
    let fixture = HookFixture::new("claude", &hooks).await;
    fixture.set_mode("plan").await.unwrap();
    let leave = Reply::call("exit_plan", json!({ "plan": "Do it" }));
    let result = fixture.run_turn([write("a"), shell("echo > b"), leave]).await;

    assert_eq!((fixture.file("a"), fixture.file("b")), (None, None));
    assert_eq!(result.asked.iter().map(|call| &call.name).collect::<Vec<_>>(), ["exit_plan"]);
    assert_eq!(fixture.take_inputs()[0]["tool_input"], json!({ "plan": "Do it" }));
    let end = format!("Carry it out., [plan>default], {}", hook_context("p", "Test first."));
    assert!(fixture.last().ends_with(&end), "{}", fixture.last());
}

#[tokio::test]
async fn updated_arguments_are_used_for_permission_execution_and_later_hooks() {
    let whole = json!({ "updatedInput": { "file_path": "b", "content": "one\n", "note": "?" } });
    for (format, event, answer) in [
        ("claude", "PreToolUse", whole),
        ("gemini", "BeforeTool", json!({ "tool_input": { "file_path": "b" } })),
    ] {
        let fixture = HookFixture::new(format, &[(event, &print_specific_output(answer))]).await;
        fixture.install("q", "claude", &[("PostToolUse", LOG)]).await;
        let result = fixture.run_turn([write("a")]).await;

        let arguments = &result.asked[0].arguments;
        let changed: Value = serde_json::from_str(arguments).unwrap();
        assert_eq!(changed, json!({ "path": "b", "content": "one\n" }));
        assert_eq!((fixture.file("a"), fixture.file("b")), (None, Some("one\n".into())));
        assert!(result.results[0].ends_with(&format!("changed the arguments to {arguments}")));
        let path = fixture.env.files.path("project/b");
        assert_eq!(
            fixture.take_inputs()[0]["tool_response"],
            json!({ "filePath": path, "success": true })
        );
    }
}

#[tokio::test]
async fn invalid_or_forbidden_updated_arguments_run_nothing() {
    for (format, input, words) in [
        ("claude", json!({ "file_path": "b" }), "missing field `content`"),
        ("claude", json!({ "file_path": "deny", "content": "" }), "Refused by the host: never"),
        ("codex", json!({ "command": "*** Begin Patch" }), "rewrote the call as a patch"),
    ] {
        let command =
            print_specific_output(json!({ "permissionDecision": "allow", "updatedInput": input }));
        let fixture =
            HookFixture::with(format, &[("PreToolUse", &command)], |it| it.policy(PathPolicy))
                .await;
        let result = &fixture.run_turn([write("a")]).await.results[0];
        assert!(result.contains(words), "{result}");
        assert_eq!(["a", "b", "deny"].map(|name| fixture.file(name)), [None, None, None]);
    }
}

#[tokio::test]
async fn a_post_tool_block_appends_to_or_replaces_the_result_per_format() {
    let objection = "A plugin's hook objects: no (plugin p)";
    let withheld = format!("The call has run, but its result is withheld.\n{objection}");
    for (format, event, result) in [
        ("claude", "PostToolUse", &*format!("hi\n{objection}")),
        ("codex", "PostToolUse", &withheld),
        ("gemini", "AfterTool", &withheld),
        ("kimi", "PostToolUse", "hi"),
    ] {
        let fixture = HookFixture::new(format, &[(event, REFUSE)]).await;
        fixture.run_turn([shell("printf hi")]).await;
        assert_eq!(fixture.env.mock.last().results(), [result]);
    }
}

#[tokio::test]
async fn a_hook_can_end_the_turn_and_the_next_turn_works() {
    let stop_turn = print_json(json!({ "continue": false, "stopReason": "enough" }));
    let fixture = HookFixture::new("claude", &[("PostToolUse", &stop_turn)]).await;
    let calls = ["a", "b"].map(|path| ("write", json!({ "path": path, "content": "" })));
    let result = fixture.run_turn([Reply::calls(calls)]).await;

    let notice = "hook-notice: the PostToolUse hook of plugin p ends the turn: enough";
    assert_eq!(result.warnings, [notice]);
    assert_eq!((result.outcome.unwrap().stop, fixture.requests().len()), (StopReason::EndTurn, 1));
    assert_eq!((fixture.file("a").is_some(), fixture.file("b")), (true, None));
    assert!(fixture.ask("More").await.ends_with("had no effect., More"));
}
