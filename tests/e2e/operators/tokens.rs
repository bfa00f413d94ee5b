//! The `operator` role, and tokens that expire.

use std::time::Duration;

use onbook::{Moment, UserRole};
use serde_json::json;

use crate::support::{
    acp_client::AcpClient,
    env::TestEnv,
    faults::FakeClock,
    program::{Program, column, with_timeout},
    server_process::ServerProcess,
    socket::Socket,
};

#[tokio::test]
async fn only_an_operator_can_name_another_tenant() {
    let server = ServerProcess::start("").await;
    let operator =
        format!("Bearer {}", server.run("token create --role operator").await.ok().trim());
    let url = format!("ws://{}/acp?tenant=acme", server.address);
    let socket = Socket::open(&url, &[("authorization", &operator)]).await.unwrap();
    let mut client = AcpClient::over(socket, server.files.project()).await;
    let identity =
        client.ok("initialize", json!({"protocolVersion": 1})).await["_meta"]["onbook"].take();
    assert_eq!([&identity["tenant"], &identity["role"]], ["acme", "operator"]);
    // It has the tenant's bounds.
    assert_eq!(
        client.expect_error("session/new", json!({"cwd": client.cwd})).await,
        "-32603 forbidden"
    );

    let admin = format!("Bearer {}", server.admin("default").await);
    let user = format!("Bearer {}", server.user("acme", "ann").await);
    for (bearer, tenant, refusal) in [
        (&admin, "acme", Some(403)),
        (&user, "other", Some(403)),
        (&user, "acme", None),
        (&operator, "../x", Some(400)),
    ] {
        let socket = server.socket(&[("authorization", bearer), ("onbook-tenant", tenant)]).await;
        assert_eq!(socket.err(), refusal, "{tenant}");
    }
    server
        .run("token create --role operator --tenant acme")
        .await
        .expect_error("make its token in `default`");
}

#[tokio::test]
async fn a_token_works_until_it_expires() {
    let clock = FakeClock::new();
    clock.set(Moment::new(1_000_000, 0));
    let shared = clock.clone();
    let env = TestEnv::with(move |builder| builder.clock(shared.clone())).await;
    let tokens = env.tenant.tokens();
    let (secret, token) =
        tokens.create_expiring(UserRole::User, None, Duration::from_secs(60)).await.unwrap();
    assert_eq!(token.expires.map(Moment::unix_ms), Some(1_060_000));
    for (now_ms, is_valid) in [(1_059_999, true), (1_060_000, false)] {
        clock.set(Moment::new(now_ms, 0));
        assert_eq!(env.runtime.authenticate(&secret).await.unwrap().is_some(), is_valid);
    }
}

#[tokio::test]
async fn a_connection_ends_when_its_token_expires() {
    let server = ServerProcess::start("").await;
    // On a busy machine, a short token can expire before it has been used.
    for lifetime in ["2s", "10s", "40s"] {
        let token = server.run("token create --role admin --expires-in").arg(lifetime).await.ok();
        let bearer = format!("Bearer {}", token.trim());
        let Ok(mut socket) = server.socket(&[("authorization", &bearer)]).await else { continue };
        assert_eq!(with_timeout(socket.next()).await, None);
        assert_eq!(server.socket(&[("authorization", &bearer)]).await.err(), Some(401));
        return;
    }
    panic!("no token was accepted");
}

#[tokio::test]
async fn an_unknown_tenant_is_pointed_out_once_and_is_listed_afterwards() {
    let program = Program::configured("[tenants.known]").await;
    for (tenant, is_unknown) in
        [("default", false), ("known", false), ("acme", true), ("acme", false)]
    {
        let output = program.run("token create --role user --tenant").arg(tenant).await;
        assert_eq!(output.stderr.contains("unknown"), is_unknown, "{output:?}");
        assert_eq!(output.ok().lines().count(), 1);
    }
    let listed = program.run("tenant list --json").await.json();
    assert_eq!(column(&listed["tenants"], "id"), ["acme", "default", "known"]);
}
