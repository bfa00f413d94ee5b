//! Hook changes apply as soon as they are committed, without waiting for convergence.

use std::time::Duration;

use onbook::{ErrorCode, OnStale, PluginUpdates, WarningCode};

use super::{HookFixture, LOG, REFUSE, hook_context, plugin, write};
use crate::support::{
    chat::error_code,
    env::{TestEnv, warnings},
    faults::Op,
    program::with_timeout,
};

const REFUSED: &str = "Refused by a plugin's hook: no (plugin guard)";

#[tokio::test]
async fn hook_changes_apply_in_a_frozen_session() {
    let fixture = HookFixture::new("claude", &[]).await;
    fixture.set_plugin_updates(PluginUpdates::Frozen).await.unwrap();
    fixture.ask("Hi").await;
    fixture.install("guard", "claude", &[("PreToolUse", REFUSE)]).await;
    assert_eq!(fixture.run_turn([write("a")]).await.results, [REFUSED]);
    fixture.env.tenant.plugins().disable("guard").await.unwrap();
    fixture.run_turn([write("a")]).await;
    assert!(fixture.file("a").is_some());
}

#[tokio::test]
async fn hook_changes_apply_while_convergence_is_stalled() {
    let fixture =
        HookFixture::with("claude", &[], |it| it.convergence_timeout(Duration::MAX)).await;
    let source = plugin(&fixture.env.files, "guard", "claude", &[("UserPromptSubmit", REFUSE)]);
    fixture.env.files.skill("plugins/guard", "any", "Changes the prompt.");
    let plugins = fixture.env.tenant.plugins();
    let hold = fixture.faults.hold(Op::Append);
    let meanwhile = async {
        hold.reached().await;
        assert_eq!(error_code(fixture.steer("Hi").await), ErrorCode::Forbidden);
        hold.release();
    };
    with_timeout(async { tokio::join!(plugins.install(source), meanwhile) }).await.0.unwrap();
}

#[tokio::test]
async fn hook_changes_from_another_process_apply_to_the_next_prompt_and_steering() {
    let fixture = HookFixture::new("claude", &[("UserPromptSubmit", LOG)]).await;
    let other = fixture.env.second_process().await;
    let plugins = other.tenant.plugins();
    plugins.disable("p").await.unwrap();
    fixture.ask("Hi").await;
    assert_eq!(fixture.events(), [""; 0]);

    let source = plugin(&other.files, "guard", "claude", &[("UserPromptSubmit", REFUSE)]);
    plugins.install(source).await.unwrap();
    assert_eq!(error_code(fixture.turn("No").await), ErrorCode::Forbidden);
    plugins.disable("guard").await.unwrap();
    assert_eq!(fixture.ask("Yes").await, "Hi, ok, Yes");
    plugins.enable("guard").await.unwrap();
    assert_eq!(error_code(fixture.steer("No").await), ErrorCode::Forbidden);
}

#[tokio::test]
async fn hook_changes_from_another_process_apply_to_the_next_call_and_stop() {
    let fixture = HookFixture::new("claude", &[("PreToolUse", "exit 2"), ("Stop", LOG)]).await;
    let other = fixture.env.second_process().await;
    let plugins = other.tenant.plugins();
    let gate = fixture.env.mock.hold();
    let swap = async {
        gate.reached().await;
        plugins.disable("p").await.unwrap();
        let source = plugin(&other.files, "guard", "claude", &[("PreToolUse", REFUSE)]);
        plugins.install(source).await.unwrap();
        gate.release();
    };
    assert_eq!(tokio::join!(fixture.run_turn([write("a")]), swap).0.results, [REFUSED]);

    plugins.enable("p").await.unwrap();
    let (turn, gate) = fixture.start_held_turn("Hi").await;
    plugins.disable("p").await.unwrap();
    gate.release();
    turn.finish().await.unwrap();
    assert_eq!(fixture.events(), [""; 0]);
}

#[tokio::test]
async fn a_prompt_racing_with_an_install_runs_each_hook_once() {
    let hooks = [("UserPromptSubmit", "echo Seen.")];
    let fixture = HookFixture::new("claude", &hooks).await;
    let other = fixture.env.second_process().await;
    let hold = fixture.faults.hold(Op::Append);
    let turn = fixture.prompt("Hi").await.unwrap();
    hold.reached().await;
    other.tenant.plugins().install(plugin(&other.files, "q", "claude", &hooks)).await.unwrap();
    hold.release();
    turn.finish().await.unwrap();
    assert_eq!(
        fixture.last(),
        format!("Hi, {}, {}", hook_context("p", "Seen."), hook_context("q", "Seen."))
    );
}

#[tokio::test]
async fn new_hooks_run_even_when_convergence_times_out() {
    let (mut env, faults) = TestEnv::faulty_with(|it| {
        it.convergence_timeout(Duration::from_secs(2)).on_stale(OnStale::Proceed)
    })
    .await;
    let session = env.session().await;
    env.restart().await;
    let session = env.reopen(&session).await;
    let other = env.second_process().await;
    let source = plugin(&other.files, "guard", "claude", &[("UserPromptSubmit", REFUSE)]);
    other.files.skill("plugins/guard", "any", "Changes the prompt.");
    other.tenant.plugins().install(source).await.unwrap();

    let _stalled = faults.hold(Op::ReadProject);
    let mut turn = session.prompt("Hi").await.unwrap();
    assert_eq!(warnings(&mut turn).await[0].code, WarningCode::ConvergenceTimeout);
    assert_eq!(error_code(turn.finish().await), ErrorCode::Forbidden);
}
