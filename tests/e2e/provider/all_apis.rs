//! Behaviour that all the APIs share.

use std::time::Duration;

use futures_util::StreamExt;
use onbook::{
    ErrorCode, Event, Prompt, StopReason, Usage, WarningCode,
    model::{Delta, DeltaStream, Model, Request},
};
use serde_json::json;
use tokio::sync::watch;

use super::{ask, history, note, start_env};
use crate::support::{
    env::TestEnv,
    mock::{
        Api, DEFAULT_ANSWER, RecordedRequest, Reply, on_every_api,
        wire::{Block, delta_frame},
    },
};

const PINGS: &str = ": alive\n\nevent: ping\ndata: {\"type\": \"ping\"}\n\n";

on_every_api!(
    parallel_calls_are_answered_in_order_and_each_request_extends_the_last,
    special_characters_survive_in_prompts_calls_results_and_reasoning,
    blank_and_unsupported_parts_are_never_sent,
    a_turn_cancelled_during_reasoning_stores_no_answer,
    provider_call_ids_are_never_sent_back,
    reasoning_is_sent_back_with_its_call_after_a_restart,
    a_truncated_tool_call_does_not_run,
    pings_keep_a_thinking_model_from_stalling,
    pings_before_any_sign_of_work_do_not_reset_the_timeout,
    a_leading_think_block_is_reasoning,
    pings_after_the_start_of_a_call_do_not_reset_the_timeout,
    a_retry_delay_is_announced_and_can_be_cancelled,
    attempts_are_capped_and_a_spent_quota_is_not_retried,
    an_overflow_in_mid_turn_leads_to_one_compaction,
    an_oversized_request_evicts_old_images_and_the_session_continues,
    an_image_that_the_server_refuses_does_not_end_the_session,
    too_many_images_evicts_only_the_oldest,
    a_refused_turn_is_removed_from_the_history,
    a_call_that_ran_before_a_refusal_stays_in_the_history,
    a_message_that_came_during_a_refusal_is_kept,
    a_session_can_switch_to_another_api_and_back,
);

async fn parallel_calls_are_answered_in_order_and_each_request_extends_the_last(api: Api) {
    let env = start_env(api).await;
    let session = env.session().await;
    let calls = Reply::calls([("note", note("a")), ("note", note("b"))]).usage(10, 0, 1);
    env.mock.script([calls, Reply::say("Done.").usage(30, 10, 2)]);
    let outcome = ask(&session, "go").await.unwrap();
    assert_eq!((&*outcome.text, outcome.usage), ("Done.", Usage::new(40, 10, 3)));
    assert_eq!(env.mock.last().results(), ["a", "b"]);

    session.set_mode("plan").await.unwrap();
    env.ask(&session, "more").await;
    let [first, second, third] = &env.mock.requests()[..] else {
        panic!("expected three requests")
    };
    assert!(second.extends(first) && third.extends(second) && !second.extends(third));
    let tool =
        &first.json()["tools"][first.tools().iter().position(|name| name == "note").unwrap()];
    let (tool, schema) = match api {
        Api::OpenAi => (&tool["function"], &tool["function"]["parameters"]),
        Api::Responses => (tool, &tool["parameters"]),
        Api::Anthropic => (tool, &tool["input_schema"]),
    };
    assert_eq!([&tool["description"], &schema["type"]], [r#"Repeats "text"."#, "object"]);
    assert_eq!(third.json()["tools"], first.json()["tools"]);
    let roles: Vec<_> = third.messages().into_iter().map(|(role, _)| role).collect();
    assert!(roles.join(" ").ends_with("user assistant tool tool assistant user user"), "{roles:?}");
}

async fn special_characters_survive_in_prompts_calls_results_and_reasoning(api: Api) {
    let controls = String::from_iter('\0'..' ');
    let text = format!(r#"a{controls} "}}],\u0041\ data: [DONE] {} é 🦀"#, "\u{2028}\u{7f}");
    let env = start_env(api).await;
    let session = env.session().await;
    env.mock.script([Reply::call("note", note(&text)).thinking(&text, &text), Reply::say(&text)]);
    ask(&session, &text).await.unwrap();
    let sent = env.ask(&session, "again").await;
    assert!(sent.texts().ends_with(&[&*text, "", &text, &text, "again"].map(String::from)));
    assert_eq!((&sent.calls()[0].arguments, &sent.reasoning()[0]), (&note(&text), &text));
}

async fn blank_and_unsupported_parts_are_never_sent(api: Api) {
    let env = start_env(api).await;
    let prompt = Prompt::from(" ").image("IMAGE/JPG", "AAAA").text("").image("image/tiff", "BBBB");
    env.mock.script([Reply::call("note", note(" \n"))]);
    ask(&env.session().await, prompt).await.unwrap();
    let sent = env.mock.last();
    let shown = "[image]\n[an image that is not PNG, JPEG, GIF or WebP]";
    assert!(sent.texts().contains(&shown.into()) && sent.text().contains("image/jpeg"));
    assert_eq!(sent.results(), ["(no text)"]);
}

async fn a_turn_cancelled_during_reasoning_stores_no_answer(api: Api) {
    let env = start_env(api).await;
    let session = env.session().await;
    let _never_released = env.mock.hold();
    let thought = || Reply::blocks(Vec::new()).thinking("Hm.", "sig");
    env.mock.script([thought(), thought(), Reply::error(400, "No."), Reply::error(400, "No.")]);
    let mut turn = session.prompt("one").await.unwrap();
    while turn.next().await.unwrap() != Event::Reasoning("Hm.".into()) {}
    turn.cancel();
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);

    // An answer of only reasoning is empty, so the model is told and asked again.
    ask(&session, "two").await.unwrap_err();
    ask(&session, "three").await.unwrap_err();
    let sent = env.ask(&session, "four").await;
    let mut texts = sent.texts();
    texts.retain(|text| !text.starts_with("<system-reminder>"));
    assert_eq!(texts, ["one", "two", "three", "four"]);
    assert_eq!(sent.reasoning(), [""; 0]);
}

async fn provider_call_ids_are_never_sent_back(api: Api) {
    let env = start_env(api).await;
    let tenant = env.runtime.tenant("default");
    let mock = &env.mock;
    let tenant = tenant.other_model(mock.anthropic().named("strict")).open().await.unwrap();
    let session = tenant.sessions().create(env.options()).await.unwrap();
    for (id, text) in [("functions.read:0", "a"), ("functions.read:0", "b"), ("", "c")] {
        let arguments = note(text).to_string();
        let call = Block::Call { id: Some(id.into()), name: "note".into(), arguments };
        mock.script([Reply::blocks(vec![call.clone(), call])]);
        ask(&session, "go").await.unwrap();
    }
    let earlier = mock.last();
    session.set_model("strict").await.unwrap();
    let sent = env.ask(&session, "and you?").await;
    assert_eq!(sent.results(), ["a", "a", "b", "b", "c", "c"]);
    assert_eq!(sent.calls(), earlier.calls());
}

async fn reasoning_is_sent_back_with_its_call_after_a_restart(api: Api) {
    let mut env = start_env(api).await;
    let session = env.session().await;
    env.mock.intercept(|sent| {
        let is_missing = !sent.calls().is_empty() && !sent.reasoning().contains(&"Hm.".into());
        is_missing.then(|| Reply::error(400, "reasoning_content must be passed back"))
    });
    env.mock.script([Reply::call("note", note("a")).thinking("Hm.", "sig")]);
    let before = env.ask(&session, "go").await;

    env.restart().await;
    let after = env.ask(&env.reopen(&session).await, "again").await;
    assert!(after.extends(&before));
    // Once a model has sent `reasoning_content`, its later answers have the field too.
    let expected: &[_] = if api == Api::OpenAi { &["Hm.", ""] } else { &["Hm."] };
    assert_eq!(after.reasoning(), expected);
}

async fn a_truncated_tool_call_does_not_run(api: Api) {
    let env = start_env(api).await;
    let session = env.session().await;
    env.mock.script([Reply::call("note", note("a")).start_only(api)]);
    assert_eq!(env.ask(&session, "go").await.calls(), []);
    assert!(history(&session).await.ends_with(&["go".into(), DEFAULT_ANSWER.into()]));
}

async fn pings_after_the_start_of_a_call_do_not_reset_the_timeout(api: Api) {
    let limit = Duration::from_millis(100);
    let env = TestEnv::on(api, move |builder| builder.model_timeout(limit).model_retries(0)).await;
    env.mock.script([Reply::call("note", note("a")).start_only(api).then_forever(PINGS.into())]);
    let error = ask(&env.session().await, "go").await.unwrap_err();
    assert_eq!(error.to_string(), "the model said nothing for 100ms");
}

/// Counts the pings that a model reports as thinking.
struct PingCounter(Box<dyn Model>, watch::Sender<usize>);

impl Model for PingCounter {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let pings = self.1.clone();
        let count = move |delta: &_| {
            pings.send_modify(|n| *n += usize::from(*delta == Ok(Delta::Thinking)))
        };
        self.0.stream(request).inspect(count).boxed()
    }
}

async fn pings_keep_a_thinking_model_from_stalling(api: Api) {
    let mut env = start_env(api).await;
    let pings = watch::Sender::new(0);
    let (mock, counted) = (env.mock.clone(), pings.clone());
    env.restart_with(move |builder| {
        let model = PingCounter(mock.default_model(), counted.clone());
        builder.model(model).model_timeout(Duration::from_millis(500)).model_retries(0)
    })
    .await;
    let thinking = Reply::say("Done.").thinking(if api == Api::OpenAi { "Hm." } else { "" }, "sig");
    env.mock.script([thinking.start_only(api).then_forever(PINGS.into())]);
    let session = env.session().await;
    let mut pings = pings.subscribe();
    tokio::select! {
        ended = ask(&session, "go") => panic!("the turn ended: {ended:?}"),
        // They come at least 5 ms apart, so these take longer than the timeout.
        outlasted = pings.wait_for(|pings| *pings > 150) => assert!(outlasted.is_ok()),
    }
}

async fn pings_before_any_sign_of_work_do_not_reset_the_timeout(api: Api) {
    let limit = Duration::from_millis(100);
    let env = TestEnv::on(api, move |builder| builder.model_timeout(limit).model_retries(0)).await;
    let opening = [json!({"type": "message_start"}), json!({"type": "response.created"})];
    env.mock.script([Reply::events(opening).then_forever(PINGS.into())]);
    let error = ask(&env.session().await, "go").await.unwrap_err();
    assert_eq!(error.to_string(), "the model said nothing for 100ms");
}

async fn a_leading_think_block_is_reasoning(api: Api) {
    let env = start_env(api).await;
    env.mock.script([Reply::say(" <think>Let me see.</think> It is <think>.")]);
    let mut turn = env.session().await.prompt("go").await.unwrap();
    let mut reasoning = String::new();
    while let Some(event) = turn.next().await {
        if let Event::Reasoning(piece) = event {
            reasoning += &piece;
        }
    }
    let text = turn.finish().await.unwrap().text;
    assert_eq!((&*reasoning, &*text), ("Let me see.", "It is <think>."));
}

async fn a_retry_delay_is_announced_and_can_be_cancelled(api: Api) {
    let mut env = start_env(api).await;
    let session = env.session().await;
    env.mock.script([Reply::error(429, "Slow down").header("retry-after", 60)]);
    let mut turn = session.prompt("go").await.unwrap();
    let warning = loop {
        if let Event::Warning(warning) = turn.next().await.unwrap() {
            break warning;
        }
    };
    assert_eq!(warning.code, WarningCode::ModelRetry);
    assert!(warning.message.starts_with("trying again in 60.0s: "), "{}", warning.message);
    turn.cancel();
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
    assert_eq!(env.mock.requests().len(), 1);
    // This runtime would make the next turn wait out the minute too.
    env.restart().await;
    assert_eq!(ask(&env.reopen(&session).await, "again").await.unwrap().text, DEFAULT_ANSWER);
}

async fn attempts_are_capped_and_a_spent_quota_is_not_retried(api: Api) {
    let limited = |wait| Reply::error(429, "Slow down").header("retry-after", wait);
    let spent = |error| Reply::status(429, json!({"error": error})).header("retry-after", 0);
    for (reply, attempts) in [
        (limited("0"), 3),
        (limited("Sun, 06 Nov 1994 08:00:00 GMT"), 3),
        (limited("86400"), 1),
        (limited("1e30"), 1),
        (spent(json!({"message": "No", "code": "insufficient_quota"})), 1),
        (spent(json!({"message": "No", "code": "project_spend_limit_exceeded"})), 1),
        (spent(json!({"message": "You have reached your specified API usage limits."})), 1),
    ] {
        let env = TestEnv::on(api, |builder| builder.model_retries(2)).await;
        env.mock.intercept(move |_| Some(reply.clone()));
        let error = ask(&env.session().await, "go").await.unwrap_err();
        let requests = env.mock.requests().len();
        assert_eq!((error.code(), requests), (ErrorCode::ModelError, attempts), "{error}");
    }
}

async fn an_overflow_in_mid_turn_leads_to_one_compaction(api: Api) {
    for wording in [
        "This model's maximum context length is 8 tokens.",
        "prompt is too long: 9 tokens > 8 maximum",
        "input length and `max_tokens` exceed context limit: 7 + 2 > 8",
    ] {
        let env = start_env(api).await;
        let session = env.session().await;
        env.ask(&session, "earlier").await;
        let call = Reply::call("note", note("a"));
        let overflow = Reply::error(400, wording);
        env.mock.script([call, overflow, Reply::say("The gist."), Reply::say("Done.")]);
        assert_eq!(ask(&session, "go").await.unwrap().text, "Done.");

        let [.., step, summary, retry] = &env.mock.requests()[..] else {
            panic!("expected at least three requests")
        };
        assert!(retry.texts()[0].ends_with("The gist."), "{wording}");
        assert_eq!(summary.json()["tools"], step.json()["tools"]);
        // On the Messages API, `tool_choice` would invalidate the prompt cache.
        let choice = (api != Api::Anthropic).then_some("none");
        assert_eq!(summary.json()["tool_choice"].as_str(), choice);
        assert_eq!(retry.json().get("tool_choice"), None);
    }
}

async fn an_oversized_request_evicts_old_images_and_the_session_continues(api: Api) {
    let env = start_env(api).await;
    let session = env.session().await;
    env.mock.intercept(|sent| (sent.body.len() > 1_000_000).then(|| Reply::status(413, "<html>")));
    let images = json!({"text": "three", "images": [500_000, 500_000, 500_000]});
    env.mock.script([Reply::call("note", images)]);
    env.ask(&session, "look").await;
    assert_eq!(env.mock.requests()[1].images(), 3);

    let asked = env.mock.requests().len();
    let sent = env.ask(&session, "again").await;
    assert_eq!(env.mock.requests().len(), asked + 1, "the refusal was not remembered");
    assert!(sent.images() <= 1 && sent.results()[0].starts_with("three\n["));
    session.compact().await.unwrap();
    assert_eq!(ask(&session, "and now?").await.unwrap().text, DEFAULT_ANSWER);
}

async fn an_image_that_the_server_refuses_does_not_end_the_session(api: Api) {
    for (status, wording) in [
        (400, "messages.2.content.0.image.source.base64: image exceeds 5 MB maximum"),
        (400, "Invalid content type. image_url is only supported by certain models."),
        (500, "image input is not supported"),
    ] {
        let env = start_env(api).await;
        env.mock.intercept(move |sent| (sent.images() > 0).then(|| Reply::error(status, wording)));
        env.mock.script([Reply::call("note", json!({"text": "a", "images": [4, 4]}))]);
        env.ask(&env.session().await, "go").await;
        let images: Vec<_> = env.mock.requests().iter().map(RecordedRequest::images).collect();
        assert_eq!(images, [0, 2, 0], "{wording}");
    }
}

async fn too_many_images_evicts_only_the_oldest(api: Api) {
    for wording in [
        "Too much media: 0 document pages + 4 images > 3",
        "too many images and documents: 4 + 0 > 3",
        "messages.2.content.1.image.source.base64.data: too large for many-image requests",
        "At most 3 image(s) may be provided in one prompt.",
    ] {
        let env = start_env(api).await;
        env.mock.intercept(move |sent| (sent.images() > 3).then(|| Reply::error(400, wording)));
        env.mock
            .script([Reply::call("note", json!({"text": "a", "images": [412, 408, 404, 400]}))]);
        env.ask(&env.session().await, "go").await;
        let images: Vec<_> = env.mock.requests().iter().map(RecordedRequest::images).collect();
        assert_eq!(images, [0, 4, 2], "{wording}");
    }
}

fn refusal(api: Api) -> Reply {
    let stop = json!({"stop_reason": "refusal", "stop_details": {"explanation": "No."}});
    match api {
        Api::OpenAi => Reply::frames([delta_frame(json!({"refusal": "No."})), "[DONE]".into()]),
        Api::Responses => Reply::events([
            json!({"type": "response.refusal.delta", "delta": "No."}),
            json!({"type": "response.completed"}),
        ]),
        Api::Anthropic => Reply::events([json!({"type": "message_delta", "delta": stop})]),
    }
}

async fn a_refused_turn_is_removed_from_the_history(api: Api) {
    let mut env = start_env(api).await;
    let session = env.session().await;
    let before = env.ask(&session, "fine").await.texts();
    session.set_mode("plan").await.unwrap();
    env.mock.script([refusal(api)]);
    let outcome = ask(&session, "bad").await.unwrap();
    assert_eq!((outcome.stop, &*outcome.text), (StopReason::Refusal, "No."));
    let mut expected = env.mock.last().texts();
    expected.truncate(expected.iter().position(|text| text == "bad").unwrap());
    assert_eq!(expected.len(), before.len() + 2, "an answer, and the mode's reminder");

    env.restart().await;
    expected.push("good".into());
    assert_eq!(env.ask(&env.reopen(&session).await, "good").await.texts(), expected);
}

async fn a_call_that_ran_before_a_refusal_stays_in_the_history(api: Api) {
    let env = start_env(api).await;
    let session = env.session().await;
    env.mock.script([Reply::call("note", note("paid")), refusal(api)]);
    assert_eq!(ask(&session, "refund").await.unwrap().stop, StopReason::Refusal);
    let sent = env.ask(&session, "next").await;
    assert_eq!(sent.results(), ["paid"]);
    assert!(!sent.texts().contains(&"No.".into()));
}

async fn a_message_that_came_during_a_refusal_is_kept(api: Api) {
    let env = start_env(api).await;
    let session = env.session().await;
    let gate = env.mock.hold();
    env.mock.script([refusal(api)]);
    let turn = session.prompt("bad").await.unwrap();
    gate.reached().await;
    session.steer("good").await.unwrap();
    gate.release();
    assert_eq!(turn.finish().await.unwrap().stop, StopReason::Refusal);
    let texts = env.ask(&session, "next").await.texts();
    assert!(texts.ends_with(&["good", DEFAULT_ANSWER, "next"].map(String::from)), "{texts:?}");
    assert!(!texts.contains(&"bad".into()));
}

async fn a_session_can_switch_to_another_api_and_back(api: Api) {
    let env = start_env(api).await;
    let tenant = env.runtime.tenant("default");
    let mock = &env.mock;
    let tenant = tenant.other_model(mock.model().named("OpenAi"));
    let tenant = tenant.other_model(mock.responses().named("Responses"));
    let tenant = tenant.other_model(mock.anthropic().named("Anthropic")).open().await.unwrap();
    let session = tenant.sessions().create(env.options()).await.unwrap();
    let other = Api::ALL.into_iter().cycle().skip_while(|it| *it != api).nth(1).unwrap();

    session.set_model(&format!("{api:?}")).await.unwrap();
    mock.script([Reply::call("note", note("a")).thinking("Mine.", "sig")]);
    let first = env.ask(&session, "one").await;

    session.set_model(&format!("{other:?}")).await.unwrap();
    mock.script([Reply::say("Two.").thinking("Theirs.", "sig")]);
    let second = env.ask(&session, "two").await;
    assert_eq!((second.api, second.calls(), second.reasoning()), (other, first.calls(), vec![]));
    assert!(second.messages().starts_with(&first.messages()));

    session.set_model(&format!("{api:?}")).await.unwrap();
    let third = env.ask(&session, "three").await;
    assert!(third.extends(&first) && !third.text().contains("Theirs."));
}
