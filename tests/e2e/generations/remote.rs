//! The same through the command line, ACP and HTTP.

use serde_json::{Value, json};

use crate::support::{http_api::ApiClient, program::Program, server_process::ServerProcess};

fn inline(text: &str) -> Value {
    json!({"op": "install", "plugin": {"name": "kit", "instructions": text}})
}

#[tokio::test]
async fn an_admin_plans_applies_and_rolls_back_over_http() {
    let server = ServerProcess::start("keep_generations = 3").await;
    let admin = ApiClient::new(&server.address, &server.admin("acme").await);
    let ann = ApiClient::new(&server.address, &server.user("acme", "ann").await);
    let sessions = [ann.session(json!({})).await, ann.session(json!({})).await];
    admin.ok("POST /plugins/apply", json!({"changes": [inline("@good")]})).await;

    let plan = admin.ok("POST /plugins/plan", json!({"changes": [inline("@bad")]})).await;
    assert_eq!([&plan["generation"], &plan["prompts"][0]["sessions"]], [1, 2]);
    let planned =
        json!({"changes": [inline("@bad")], "ifGeneration": 1, "ifDigest": plan["digest"]});
    assert_eq!(admin.ok("POST /plugins/apply", planned.clone()).await["converged"], 2);
    assert_eq!(admin.error("POST /plugins/apply", planned).await, "409 conflict");
    for session in &sessions {
        ann.turn(session, "Hi").await;
    }
    assert_eq!(admin.ok("POST /plugins/rollback", json!({})).await["generation"], 3);
    ann.turn(&sessions[0], "Again").await;
    assert_eq!(
        Vec::from_iter(server.mock.requests().iter().map(|it| it.markers())),
        ["bad", "bad", "good"]
    );

    let first = admin.get("/plugins/exposure?generation=2&limit=1").await;
    let cursor = first["next"].as_str().unwrap();
    let second =
        admin.get(&format!("/plugins/exposure?generation=2&limit=1&cursor={cursor}")).await;
    assert_eq!(
        [&first["items"][0]["user"], &second["items"][0]["user"], &second["next"]],
        [&json!("ann"), &json!("ann"), &Value::Null]
    );
    assert!(
        admin.get("/plugins/compare?from=1&to=2").await["prompt"]
            .as_str()
            .unwrap()
            .contains("+@bad")
    );
    assert_eq!(admin.get("/plugins/history").await["items"][0]["report"]["restored"], 1);
    assert_eq!(
        admin.error("POST /plugins/rollback", json!({"generation": 0})).await,
        "404 generation-not-found"
    );
    assert_eq!(admin.get("/plugins").await["plugins"][0]["source"], "memory:kit");
    assert_eq!(ann.get("/plugins").await["plugins"][0]["source"], Value::Null);

    for (body, expected) in [
        (json!({"changes": [], "ifGenration": 1}), "400 invalid-input"),
        (json!({"changes": [{"op": "install"}]}), "400 invalid-input"),
        (json!({"changes": [{"op": "install", "zip": "%"}]}), "400 invalid-input"),
        (json!({"changes": [{"op": "install", "zip": "AAAA"}]}), "400 plugin-invalid"),
        (json!({"changes": [{"op": "install", "source": "/etc"}]}), "403 forbidden"),
        (json!({"changes": vec![json!({"op": "reload"}); 1001]}), "413 limit-exceeded"),
    ] {
        assert_eq!(admin.error("POST /plugins/apply", body).await, expected);
    }
}

#[tokio::test]
async fn an_inline_plugin_reads_back_whole_over_acp() {
    let program = Program::new().await;
    let mut client = program.acp().await;
    let text = |name| json!([{"name": name, "description": "For tests", "text": "Text."}]);
    let agent = json!({
        "name": "clerk", "description": "Files", "text": "File it.", "tools": ["read"],
        "disallowedTools": ["shell"], "model": "small", "settings": {"temperature": 0.5},
    });
    let plugin = json!({
        "name": "kit", "version": "2", "instructions": "@kit", "skills": text("tidy"), "commands": text("go"),
        "agents": [agent],
    });
    let changes = json!({"changes": [{"op": "install", "plugin": plugin}], "_meta": {"trace": 1}});
    assert_eq!(client.ok("_onbook/plugin/apply", changes.clone()).await["kind"], "catalog");
    let shown = client.ok("_onbook/plugin/show", json!({"id": "kit"})).await;
    assert_eq!(shown["plugin"], plugin);
    assert_eq!(client.ok("_onbook/plugin/plan", changes).await["changes"], json!([]));
}

#[tokio::test]
async fn the_program_plans_applies_and_rolls_back() {
    let onbook = Program::new().await;
    onbook.run("plugin install").arg(onbook.files.plugin("old", "@good")).await.ok();
    let change = |verb: &str| {
        onbook
            .run(&format!("plugin {verb} --remove old --install"))
            .arg(onbook.files.plugin("new", "@bad"))
    };
    let plan = change("plan").await;
    assert!(plan.stderr.contains("other processes"), "{}", plan.stderr);
    let plan = plan.ok();
    for line in ["  -@good\n", "  +@bad\n", "Plan: 1 to add, 0 to change, 1 to remove.\n"] {
        assert!(plan.contains(line), "{plan}");
    }
    let conditions = plan.split_once("add: ").unwrap().1.trim();
    change(&format!("apply {conditions}")).await.ok();
    change(&format!("apply {conditions}")).await.expect_error("at generation 2, not 1");
    let session = onbook.session("Hi").await;

    // An edit that is waiting in the home must not become the generation that is taken back.
    onbook.files.system_md("${base_prompt}");
    assert!(onbook.run("plugin rollback --plan").await.ok().contains("  -@bad\n"));
    assert!(onbook.run("plugin rollback").await.ok().contains("added plugin old"));
    onbook.run_with_mock(&format!("run --session {session} Again")).await.ok();
    assert_eq!(onbook.mock.last().markers(), "good");
    assert!(onbook.run("plugin exposure 2").await.ok().contains(&session));
    assert!(onbook.run("plugin history").await.ok().contains("rollback to 1"));
    assert_eq!(onbook.run("plugin plan").await.status, Some(2));
}

#[cfg(unix)]
#[tokio::test]
async fn a_plan_is_coloured_on_a_terminal_and_a_plugin_cannot_send_escapes() {
    use std::io::Read;

    let onbook = Program::new().await;
    let source = onbook.files.plugin("kit", "Hide\u{1b}[8m this");
    for (no_color, expected) in
        [("", "\u{1b}[32m  +Hide\u{fffd}[8m this\u{1b}[0m"), ("1", "\n  +Hide\u{fffd}[8m this\r")]
    {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut plan = onbook.run("plugin plan --install").arg(&source).env("NO_COLOR", no_color);
        plan.command.stdout(terminal.slave);
        assert!(plan.spawn().wait().await.unwrap().success());
        let mut shown = Vec::new();
        _ = std::fs::File::from(terminal.master).read_to_end(&mut shown);
        assert!(String::from_utf8_lossy(&shown).contains(expected), "{}", shown.escape_ascii());
    }
}
