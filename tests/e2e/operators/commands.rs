//! `doctor` and `tenant set` with tenants that lack a key.

use crate::{
    server::wait_until,
    support::{acp_client::prompt_params, program::Program, server_process::ServerProcess},
};

#[tokio::test]
async fn doctor_fails_for_a_tenant_with_no_sessions_that_lacks_its_key_or_a_price() {
    for (settings, words) in [
        ("model=openai/large api_key_env=UNSET_KEY", "api_key_env"),
        ("model=anthropic/large", "no API key for anthropic/large"),
        ("user_quota.cost=5 user_quota.period=day", "has no price"),
    ] {
        let program = Program::new().await;
        program.run(&format!("tenant set acme {settings}")).await.ok();
        let report = program.run("doctor --offline").await;
        assert_eq!(report.status, Some(1), "{report:?}");
        assert!(
            report.stdout.contains("tenant acme") && report.stdout.contains(words),
            "{report:?}"
        );
    }
}

#[tokio::test]
async fn the_old_key_is_not_used_once_stored_settings_name_an_unset_variable() {
    let program =
        Program::configured("model = 'openai/mock'\ntenants.acme.api_key_env = 'OLD_KEY'").await;
    let server = ServerProcess::with(program, |it| it.env("OLD_KEY", "old")).await;
    let mut admin = server.connect(&server.admin("acme").await).await;
    admin.cwd.clear();
    let id = admin.session().await;
    admin.prompt(&id, "Hi").await;
    assert_eq!(server.mock.last().header("authorization"), Some("Bearer old"));

    let output = server.run("tenant set acme api_key_env=NEW_KEY").await;
    assert!(output.stderr.contains("its turns fail"), "{output:?}");
    wait_until(async || server.log().contains("its turns fail")).await;
    let error = loop {
        let prompt = admin.send("session/prompt", prompt_params(&id, "Hi")).await;
        if let Err(error) = admin.response(prompt).await {
            break error;
        }
    };
    assert!(error.to_string().contains("api_key_env"), "{error}");

    server.run("tenant unset acme --all").await.ok();
    let admin = tokio::sync::Mutex::new(admin);
    wait_until(async || {
        let mut admin = admin.lock().await;
        let prompt = admin.send("session/prompt", prompt_params(&id, "Hi")).await;
        admin.response(prompt).await.is_ok()
    })
    .await;
}
