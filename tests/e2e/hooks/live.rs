//! Hooks hold from the commit of a change, whatever the sessions' prompts are doing.

use std::time::Duration;

use onbook::{ErrorCode, PluginUpdates, WarningCode};

use super::{LOG, REFUSE, Stage, annotated, plugin, write};
use crate::support::{
    chat::code,
    faults::Op,
    program::in_time,
    world::{World, warnings},
};

const REFUSED: &str = "Refused by a plugin's hook: no (plugin guard)";

#[tokio::test]
async fn hooks_switch_in_a_frozen_session() {
    let stage = Stage::new("claude", &[]).await;
    stage.set_plugin_updates(PluginUpdates::Frozen).await.unwrap();
    stage.ask("Hi").await;
    stage.install("guard", "claude", &[("PreToolUse", REFUSE)]).await;
    assert_eq!(stage.play([write("a")]).await.results, [REFUSED]);
    stage.world.tenant.plugins().disable("guard").await.unwrap();
    stage.play([write("a")]).await;
    assert!(stage.file("a").is_some());
}

#[tokio::test]
async fn hooks_switch_while_the_sessions_convergence_is_wedged() {
    let stage = Stage::with("claude", &[], |it| it.convergence_timeout(Duration::MAX)).await;
    let source = plugin(&stage.world.files, "guard", "claude", &[("UserPromptSubmit", REFUSE)]);
    stage.world.files.skill("plugins/guard", "any", "Changes the prompt.");
    let plugins = stage.world.tenant.plugins();
    let hold = stage.faults.hold(Op::Append);
    let meanwhile = async {
        hold.reached().await;
        assert_eq!(code(stage.steer("Hi").await), ErrorCode::Forbidden);
        hold.release();
    };
    in_time(async { tokio::join!(plugins.install(source), meanwhile) }).await.0.unwrap();
}

#[tokio::test]
async fn another_process_switches_hooks_for_the_very_next_prompt_and_steering() {
    let stage = Stage::new("claude", &[("UserPromptSubmit", LOG)]).await;
    let other = stage.world.neighbour().await;
    let plugins = other.tenant.plugins();
    plugins.disable("p").await.unwrap();
    stage.ask("Hi").await;
    assert_eq!(stage.events(), [""; 0]);

    let source = plugin(&other.files, "guard", "claude", &[("UserPromptSubmit", REFUSE)]);
    plugins.install(source).await.unwrap();
    assert_eq!(code(stage.turn("No").await), ErrorCode::Forbidden);
    plugins.disable("guard").await.unwrap();
    assert_eq!(stage.ask("Yes").await, "Hi, ok, Yes");
    plugins.enable("guard").await.unwrap();
    assert_eq!(code(stage.steer("No").await), ErrorCode::Forbidden);
}

#[tokio::test]
async fn another_process_switches_hooks_for_the_very_next_call_and_stop() {
    let stage = Stage::new("claude", &[("PreToolUse", "exit 2"), ("Stop", LOG)]).await;
    let other = stage.world.neighbour().await;
    let plugins = other.tenant.plugins();
    let gate = stage.world.mock.hold();
    let swap = async {
        gate.reached().await;
        plugins.disable("p").await.unwrap();
        let source = plugin(&other.files, "guard", "claude", &[("PreToolUse", REFUSE)]);
        plugins.install(source).await.unwrap();
        gate.release();
    };
    assert_eq!(tokio::join!(stage.play([write("a")]), swap).0.results, [REFUSED]);

    plugins.enable("p").await.unwrap();
    let (turn, gate) = stage.begin("Hi").await;
    plugins.disable("p").await.unwrap();
    gate.release();
    turn.finish().await.unwrap();
    assert_eq!(stage.events(), [""; 0]);
}

#[tokio::test]
async fn a_prompt_that_meets_a_new_plugin_on_its_way_goes_to_each_hook_once() {
    let hooks = [("UserPromptSubmit", "echo Seen.")];
    let stage = Stage::new("claude", &hooks).await;
    let other = stage.world.neighbour().await;
    let hold = stage.faults.hold(Op::Append);
    let turn = stage.prompt("Hi").await.unwrap();
    hold.reached().await;
    other.tenant.plugins().install(plugin(&other.files, "q", "claude", &hooks)).await.unwrap();
    hold.release();
    turn.finish().await.unwrap();
    assert_eq!(
        stage.last(),
        format!("Hi, {}, {}", annotated("p", "Seen."), annotated("q", "Seen."))
    );
}

#[tokio::test]
async fn a_prompt_that_gives_up_waiting_for_a_new_plugins_text_still_meets_its_hooks() {
    let (mut world, faults) =
        World::faulty_with(|it| it.convergence_timeout(Duration::from_secs(2))).await;
    let session = world.session().await;
    world.restart().await;
    let session = world.reopen(&session).await;
    let other = world.neighbour().await;
    let source = plugin(&other.files, "guard", "claude", &[("UserPromptSubmit", REFUSE)]);
    other.files.skill("plugins/guard", "any", "Changes the prompt.");
    other.tenant.plugins().install(source).await.unwrap();

    let _wedged = faults.hold(Op::ReadProject);
    let mut turn = session.prompt("Hi").await.unwrap();
    assert_eq!(warnings(&mut turn).await[0].code, WarningCode::ConvergenceTimeout);
    assert_eq!(code(turn.finish().await), ErrorCode::Forbidden);
}
