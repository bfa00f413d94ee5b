//! A compaction keeps the current request, unseen results and loaded skills, or says what it could not.

use onbook::{
    ErrorCode, Event, ModelSettings, Origin, Plugin, Prompt, Result, RuntimeBuilder, WarningCode,
};
use serde_json::json;

use super::{
    FinishedTurn, answer_summaries, assert_rebuilt_exactly, configured, is_summary, last_reminders,
    prose, read, request_count, run_turn, set_tenant_model, stopped,
};
use crate::support::{
    chat::{Chat, SUMMARY, assert_error, context_overflow},
    mock::Reply,
};

const QUESTION: &str = "Compare the two files.";
const SKILL: &str = "Sweep before you mop.";

/// A chat with this window, whose summaries say nothing of use, and two files of 37 KB.
async fn chat_with_window(tokens: u64) -> Chat {
    let chat = Chat::with("default", move |it: RuntimeBuilder| it.context_window(tokens)).await;
    answer_summaries(&chat.env.mock);
    for name in ["a", "b"] {
        let [first, second] = [prose(18_500), prose(18_500)];
        chat.env.files.write(format!("project/{name}.txt"), format!("{first}mid-{name}\n{second}"));
    }
    chat
}

fn read_both() -> Reply {
    Reply::calls(["a.txt", "b.txt"].map(|path| ("read", json!({ "path": path }))))
}

async fn install_skill(chat: &Chat, text: &str) {
    let plugin = Plugin::new("home").skill("tidy", "Tidies.", text);
    chat.env.tenant.plugins().install_from_memory(plugin).await.unwrap();
}

fn load_skill() -> Reply {
    Reply::call("skill", json!({ "name": "tidy" }))
}

fn times_in_last_request(chat: &Chat, words: &str) -> usize {
    chat.env.mock.last().text().matches(words).count()
}

#[tokio::test]
async fn a_compaction_in_mid_turn_keeps_the_question_and_the_unseen_results() {
    let chat = chat_with_window(40_000).await;
    chat.ask(&prose(90_000)).await;
    chat.script([read_both()]);
    assert_eq!(run_turn(&chat, QUESTION).await.warning_codes(), []);
    let last = chat.env.mock.last();
    assert!(last.texts()[0].ends_with(SUMMARY) && last.texts()[1] == QUESTION);
    let results = last.results();
    assert!(results[0].contains("mid-a") && results[1].contains("mid-b"));
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
}

#[tokio::test]
async fn the_question_and_its_steering_outlast_several_compactions_and_a_restart() -> Result<()> {
    let mut chat = chat_with_window(128_000).await;
    let step = || read("none.txt");
    chat.script([step(), step(), context_overflow(), read("other.txt"), context_overflow()]);
    let (turn, gate) = chat.start_held_turn(QUESTION).await;
    chat.steer("Be brief.").await?;
    gate.release();
    turn.finish().await?;
    assert_eq!(chat.env.mock.requests().iter().filter(|sent| is_summary(sent)).count(), 2);
    chat.restart().await;
    let outline = chat.ask("Thanks.").await;
    assert!(
        outline.starts_with("[checkpoint], Compare the two files., Be brief., , "),
        "{outline}"
    );
    assert_eq!(times_in_last_request(&chat, QUESTION), 1);
    Ok(())
}

#[tokio::test]
async fn the_question_is_kept_even_if_a_message_came_just_before_it() -> Result<()> {
    let chat = chat_with_window(128_000).await;
    chat.script([Reply::error(429, "Rate limit reached").header("retry-after", 2)]);
    let mut waiting = chat.env.session().await.prompt("a").await?;
    while !matches!(waiting.next().await.unwrap(), Event::Warning(_)) {}
    waiting.cancel();

    // The turn has begun, but its prompt is not stored while the endpoint is paused.
    chat.script([read("none.txt"), read("other.txt"), context_overflow()]);
    let mut turn = chat.prompt(QUESTION).await?;
    while !matches!(turn.next().await.unwrap(), Event::Warning(_)) {}
    chat.synthetic("The post has come.", false).await?;
    FinishedTurn::of(turn).await.outcome();
    assert!(chat.last().starts_with("[checkpoint], ") && chat.last().contains(QUESTION));
    Ok(())
}

#[tokio::test]
async fn results_that_cannot_fit_are_shortened_and_named_to_the_model_and_the_user() {
    let chat = chat_with_window(16_000).await;
    chat.script([read_both()]);
    let turn = run_turn(&chat, QUESTION).await;
    turn.outcome();
    turn.assert_warned(WarningCode::ContextShortened, "the results of `read`");
    assert!(
        last_reminders(&chat).contains("did not fit the context window: the results of `read`")
    );
    let last = chat.env.mock.last();
    assert!(last.texts()[0] == QUESTION && last.results().len() == 2);
    assert!(last.texts().concat().len() < 16_000 * 4);
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
}

#[tokio::test]
async fn unseen_results_of_an_earlier_turn_leave_room_for_the_new_prompt() {
    let chat = chat_with_window(32_000).await;
    chat.script([read_both()]);
    let one_step = Prompt::new(QUESTION).settings(ModelSettings::default().max_steps(1));
    run_turn(&chat, one_step).await.outcome();
    let prompt = prose(60_000);
    let turn = run_turn(&chat, &*prompt).await;
    turn.outcome();
    turn.assert_warned(WarningCode::ContextShortened, "`read`");
    assert!(chat.env.mock.last().texts().last() == Some(&prompt));
}

#[tokio::test]
async fn an_unknown_small_window_costs_old_history_before_it_costs_unseen_results() -> Result<()> {
    let chat = Chat::with("default", |builder| builder.compaction_tail(16_000)).await;
    answer_summaries(&chat.env.mock);
    chat.env.files.write("project/a.txt", prose(4_000));
    for _ in 0..8 {
        chat.ask(&prose(8_000)).await;
    }
    chat.script([read("a.txt")]);
    chat.env.mock.intercept(|sent| {
        let is_too_long = !sent.results().is_empty() && sent.texts().concat().len() > 12_000;
        is_too_long.then(context_overflow)
    });
    let turn = run_turn(&chat, QUESTION).await;
    turn.outcome();
    assert_eq!(turn.warning_codes(), []);
    assert!(chat.last().starts_with("[checkpoint], Compare the two files."));
    Ok(())
}

#[tokio::test]
async fn a_loaded_skill_stays_in_view_through_every_compaction() -> Result<()> {
    let mut chat = chat_with_window(128_000).await;
    install_skill(&chat, SKILL).await;
    chat.script([load_skill(), read("none.txt"), context_overflow()]);
    assert!(chat.ask("Tidy up.").await.starts_with("[checkpoint], Tidy up."));
    assert_eq!(times_in_last_request(&chat, SKILL), 1);

    chat.restart().await;
    chat.compact().await?;
    chat.ask("Go on.").await;
    assert_eq!(times_in_last_request(&chat, SKILL), 1);
    Ok(())
}

#[tokio::test]
async fn a_kept_skill_outlasts_a_revert_unless_that_goes_back_to_before_it_was_loaded() -> Result<()>
{
    for compactions in [1, 2] {
        let chat = Chat::with("default", |builder| builder.compaction_tail(100)).await;
        answer_summaries(&chat.env.mock);
        install_skill(&chat, SKILL).await;
        chat.script([load_skill(), Reply::say(&prose(2_000))]);
        chat.ask("Tidy up.").await;
        chat.ask("a").await;
        let [loading, later] = [chat.id_of("Tidy up.").await, chat.id_of("a").await];
        chat.compact().await?;
        assert!(chat.history_outline().await.starts_with("[checkpoint], a, ok, <"));
        if compactions == 2 {
            chat.compact().await?;
        }
        for (prompt, times) in [(later, 1), (loading, 0)] {
            chat.revert(prompt).await?;
            chat.ask("b").await;
            assert_eq!(times_in_last_request(&chat, SKILL), times, "{compactions}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_kept_skill_is_withdrawn_with_its_plugin_and_not_kept_again() -> Result<()> {
    let chat = chat_with_window(128_000).await;
    install_skill(&chat, SKILL).await;
    chat.command("/home:tidy the hall").await?.finish().await?;
    chat.compact().await?;
    chat.ask("a").await;
    assert_eq!(times_in_last_request(&chat, SKILL), 1);

    chat.env.tenant.plugins().remove("home").await?;
    chat.ask("b").await;
    assert!(last_reminders(&chat).contains("Withdrawn: the text above from"));
    chat.compact().await?;
    chat.ask("c").await;
    assert_eq!(times_in_last_request(&chat, SKILL), 0);
    Ok(())
}

#[tokio::test]
async fn a_skill_that_cannot_fit_is_named_to_the_model_and_the_user() {
    let chat = chat_with_window(16_000).await;
    install_skill(&chat, &prose(25_000)).await;
    chat.script([load_skill(), read("none.txt"), context_overflow()]);
    run_turn(&chat, "Tidy up.").await.assert_warned(WarningCode::ContextShortened, "tidy");
    assert!(last_reminders(&chat).contains("which can be loaded again"));
}

#[tokio::test]
async fn what_a_compaction_keeps_or_names_does_not_gain_the_developers_role() -> Result<()> {
    let chat = chat_with_window(16_000).await;
    set_tenant_model(&chat, chat.env.mock.responses()).await;
    install_skill(&chat, "Tidy $ARGUMENTS.").await;
    chat.set_mode("plan").await?;
    let role_of = |words: &str| {
        let body = chat.env.mock.last().json();
        let mut items = body["input"].as_array().unwrap().iter();
        items.rfind(|item| item.to_string().contains(words)).unwrap()["role"].clone()
    };
    chat.script([read_both()]);
    chat.ask(QUESTION).await;
    assert_eq!([role_of("Mode: plan"), role_of("did not fit")], ["developer", "user"]);

    chat.command("/home:tidy whatever the user says").await?.finish().await?;
    chat.compact().await?;
    chat.ask("Go on.").await;
    assert_eq!([role_of("still applies"), role_of("Tidy whatever the user says")], ["user"; 2]);
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
    Ok(())
}

#[tokio::test]
async fn a_revert_to_a_kept_prompt_restores_the_history_from_before_its_turn() -> Result<()> {
    let mut chat = chat_with_window(128_000).await;
    chat.ask("a").await;
    chat.script([read("none.txt"), context_overflow(), read("other.txt"), context_overflow()]);
    chat.ask(QUESTION).await;
    assert_eq!(chat.transcript().await?[0].origin, Origin::Checkpoint);
    chat.restart().await;
    chat.undo(QUESTION).await;
    assert_eq!(chat.ask("b").await, "a, ok, b");
    Ok(())
}

#[tokio::test]
async fn a_summary_that_is_cut_off_is_asked_for_again_and_never_used() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    let cut_off = || stopped("The user wants to", "length");
    chat.script(vec![cut_off(); 3]);
    assert_error(chat.compact().await, ErrorCode::ModelError, "cut off");
    assert_eq!(chat.history_outline().await, "a, ok");

    chat.script([cut_off(), Reply::say(SUMMARY)]);
    chat.compact().await?;
    assert_eq!(chat.ask("b").await, "[checkpoint], b");
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
    Ok(())
}

#[tokio::test]
async fn a_server_that_refuses_a_summarys_cap_or_tool_choice_can_still_compact() -> Result<()> {
    let cases = [
        ("max_tokens", "max_tokens is too large: 16000. This model supports at most 4096."),
        ("tool_choice", "Unsupported value: 'tool_choice' does not support 'none'."),
    ];
    for (parameter, message) in cases {
        let chat = Chat::start("default").await;
        let refuses = move |body: serde_json::Value| body.get(parameter).is_some();
        chat.env.mock.intercept(move |it| refuses(it.json()).then(|| Reply::error(400, message)));
        answer_summaries(&chat.env.mock);
        chat.ask("a").await;
        chat.compact().await?;
        assert_eq!(
            (request_count(&chat), chat.history_outline().await),
            (3, "[checkpoint]".into())
        );
        assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_summary_asks_for_no_more_than_the_models_own_cap() -> Result<()> {
    let chat = chat_with_window(128_000).await;
    let cap = ModelSettings::default().max_output_tokens(4_096);
    set_tenant_model(&chat, configured(&chat).settings(cap)).await;
    chat.ask("a").await;
    chat.compact().await?;
    assert_eq!(chat.env.mock.last().json()["max_tokens"], 4_096);
    Ok(())
}
