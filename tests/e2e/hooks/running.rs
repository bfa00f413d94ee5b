//! The hook's process: its folder, its variables, its bounds and its failures.

use std::{fs, time::Duration};

use onbook::{SessionOptions, Sqlite, StopReason};
use serde_json::json;

use super::{HANG, LOG, REFUSE, Stage, annotated, plugin, write};
use crate::support::{mock::Reply, program::in_time, world::World};

#[tokio::test]
async fn a_hook_that_fails_blocks_nothing_and_a_warning_says_why() {
    for (when, command, why) in [
        ("PreToolUse", "echo oops >&2; exit 1", "exit code 1: oops"),
        ("PreToolUse", "kill -9 $$", "signal: 9"),
        ("PreToolUse", "./missing", "exit code 127"),
        ("PreToolUse", "echo '{\"decision\":'", "its output is invalid JSON"),
        ("PreToolUse", "yes", "it wrote over 4 MiB"),
        ("PreToolUse", "yes >&2", "it wrote over 4 MiB"),
        ("PreToolUse (", REFUSE, "its matcher \"(\" is not a regular expression"),
    ] {
        let stage = Stage::new("claude", &[(when, command)]).await;
        let warnings = stage.play([write("a")]).await.warnings;
        let start = format!("hook-failed: the PreToolUse hook of plugin p was passed over: {why}");
        assert!(matches!(&warnings[..], [one] if one.starts_with(&start)), "{warnings:?}");
        assert!(stage.file("a").is_some());
    }
}

#[tokio::test]
async fn a_hook_is_passed_over_at_its_own_deadline_or_the_runtimes() {
    let soon = Duration::from_millis(50);
    let hooks = [("Notification", "sleep 600")];
    let stage = Stage::with("claude", &hooks, move |it| it.hook_timeout(soon)).await;
    let source = plugin(&stage.world.files, "q", "gemini", &[]);
    let hook = json!({ "type": "command", "command": "sleep 600; exit 2", "timeout": 40 });
    let hooks = json!({ "hooks": { "BeforeTool": [{ "hooks": [hook] }] } });
    fs::write(source.join("hooks/hooks.json"), hooks.to_string()).unwrap();
    stage.world.tenant.plugins().install(source).await.unwrap();

    assert_eq!(
        stage.play([write("a")]).await.warnings,
        [
            "hook-failed: the BeforeTool hook of plugin q was passed over: it took over 40ms",
            "hook-failed: a plugin's hook was passed over: it took over 50ms",
        ]
    );
    assert!(stage.file("a").is_some());
}

#[tokio::test]
async fn a_cancel_ends_a_hook_with_its_children_and_runs_no_call() {
    for event in ["SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest"] {
        let stage = Stage::new("claude", &[(event, &format!("({HANG}) & wait"))]).await;
        let mut wire = stage.wire();
        stage.script([write("a")]);
        let turn = stage.prompt("Go").await.unwrap();
        wire.held().await;
        turn.cancel();
        assert_eq!(in_time(turn.finish()).await.unwrap().stop, StopReason::Cancelled);
        wire.dropped().await;
        assert_eq!(stage.file("a"), None);
    }
}

#[tokio::test]
async fn unread_input_and_a_child_that_holds_the_pipes_hang_nothing() {
    let command = format!("exec 3> wire; sleep 600 <&0 & {REFUSE}");
    let stage = Stage::new("claude", &[("PreToolUse", &command)]).await;
    let mut wire = stage.wire();
    let large = Reply::call("write", json!({ "path": "a", "content": "x".repeat(200_000) }));
    assert_eq!(stage.play([large]).await.results, ["Refused by a plugin's hook: no (plugin p)"]);
    wire.dropped().await;
}

#[tokio::test]
async fn long_context_is_cut_and_says_so() {
    let stage = Stage::new("claude", &[("UserPromptSubmit", "yes x | head -c 99999")]).await;
    let mark = "\n[cut: the hook wrote 99999 bytes, and the limit is 32768]";
    let kept = annotated("p", &("x\n".repeat(16_384) + mark));
    assert!(stage.ask("Hi").await == format!("Hi, {kept}"));
}

#[tokio::test]
async fn paths_and_prompts_stay_text_however_the_command_quotes_them() {
    const ODD: &str = "a b$(touch owned)'\"*";
    let mut world = World::start().await;
    let home = world.files.path(ODD).join("home");
    let store = world.database();
    let cwd = world.files.path(ODD).join("work");
    let tenant = home.join("tenants/default");
    fs::create_dir_all(&cwd).unwrap();
    world.restart_with(move |it| it.home(&home).store(Sqlite::open(&store).unwrap())).await;
    let command = r#"printf '%s\n' ${workspacePath}${/}x "${workspacePath}/x" $GEMINI_PROJECT_DIR/x \
        "$(printf %s ${CLAUDE_PROJECT_DIR}/x)" "$(printf %s "${CLAUDE_PROJECT_DIR}")/x" "$PWD/x"
        sh -c 'echo "${CLAUDE_PROJECT_DIR}/x"'
        cat ${CLAUDE_PLUGIN_ROOT}/file | tee ${CLAUDE_PLUGIN_DATA}/kept"#;
    let source = plugin(&world.files, "p", "claude", &[("UserPromptSubmit", command)]);
    fs::write(source.join("file"), "bundled").unwrap();
    world.tenant.plugins().install(source).await.unwrap();

    let session = world.create(SessionOptions::new(&cwd)).await;
    let lines = format!("{}/x\n", cwd.display()).repeat(7) + "bundled";
    assert_eq!(world.ask(&session, ODD).await.texts(), [ODD, &annotated("p", &lines)]);
    assert_eq!(fs::read_to_string(tenant.join("plugin-data/p/kept")).unwrap(), "bundled");
    assert_eq!(fs::read_dir(cwd).unwrap().count(), 0);
}

#[tokio::test]
async fn a_kimi_hook_runs_in_its_plugin_and_a_plain_path_is_filled_in_even_in_single_quotes() {
    let command = r#"ls; test "$PWD" = '${KIMI_PLUGIN_ROOT}' && echo same"#;
    let stage = Stage::new("kimi", &[("UserPromptSubmit", command)]).await;
    assert_eq!(stage.ask("Hi").await, format!("Hi, {}", annotated("p", "kimi.plugin.json\nsame")));
}

#[tokio::test]
async fn a_tenant_runs_hooks_only_if_it_may_run_commands_and_they_get_its_variables() {
    let world = World::start().await;
    let hooks = [("UserPromptSubmit", &*format!("{LOG}; echo $TOKEN"))];
    let source = plugin(&world.files, "p", "claude", &hooks);
    let heard = ["Hi".to_owned(), annotated("p", "granted")];
    for (name, allowed, texts) in [("open", true, 2), ("shut", false, 1)] {
        let tenant = world.runtime.tenant(name).workspace(world.files.path(""));
        let tenant = tenant.allow_commands(allowed).plugin_env("TOKEN", "granted");
        let tenant = tenant.open().await.unwrap();
        tenant.plugins().install(&source).await.unwrap();
        let session = tenant.sessions().create(world.options()).await.unwrap();
        assert_eq!(world.ask(&session, "Hi").await.texts(), heard[..texts]);
        assert_eq!(super::heard(&world.files).len(), texts - 1);
    }
}

#[tokio::test]
async fn where_the_shell_is_kept_from_the_store_so_are_hooks() {
    let peek = "head -c 6 ../home/onbook.db 2>/dev/null || printf hidden";
    let stage = Stage::new("claude", &[("UserPromptSubmit", peek)]).await;
    let shown = &stage.play([super::shell(peek)]).await.results[0];
    assert_eq!(stage.requests()[0], format!("Go, {}", annotated("p", shown)));
}

#[tokio::test]
async fn a_variable_that_a_hook_repeats_is_hidden() {
    let hooks = [("UserPromptSubmit", "echo $TOKEN"), ("Stop", "echo bad $TOKEN >&2; exit 1")];
    let stage = Stage::new("claude", &hooks).await;
    stage.world.runtime.tenant("default").plugin_env("TOKEN", "dummy-token").open().await.unwrap();
    assert!(stage.play([]).await.warnings[0].ends_with("bad [hidden]"));
    assert_eq!(stage.requests()[0], format!("Go, {}", annotated("p", "[hidden]")));
}

#[tokio::test]
async fn a_plugin_that_is_removed_while_another_hook_runs_starts_none_of_its_own() {
    let waiting = r#"exec 3> "$CLAUDE_PROJECT_DIR/wire"; echo >&3; until [ -e go ]; do :; done"#;
    let stage = Stage::new("claude", &[("SessionStart", waiting)]).await;
    stage
        .install(
            "q",
            "claude",
            &[("SessionStart", super::LOG), ("UserPromptSubmit", super::REFUSE)],
        )
        .await;
    let mut wire = stage.wire();
    let turn = stage.prompt("Go").await.unwrap();
    wire.held().await;
    stage.world.tenant.plugins().remove("q").await.unwrap();
    stage.world.files.write("project/go", "");
    turn.finish().await.unwrap();
    assert!(stage.heard().is_empty());
}

#[tokio::test]
async fn no_hook_or_server_starts_in_a_folder_that_has_left_the_workspace() {
    let stage = Stage::new("claude", &[("UserPromptSubmit", super::LOG)]).await;
    let elsewhere = stage.world.files.write("elsewhere/file", "").with_file_name("");
    let server = onbook::McpServer::stdio("s", "touch", ["started"]);
    stage
        .world
        .runtime
        .tenant("default")
        .workspace(elsewhere)
        .mcp_server(server)
        .open()
        .await
        .unwrap();
    let warnings = stage.play([]).await.warnings;
    assert!(
        warnings.len() == 2 && warnings.iter().all(|it| it.contains("workspace")),
        "{warnings:?}"
    );
    assert!(stage.heard().is_empty() && stage.file("started").is_none());
}
