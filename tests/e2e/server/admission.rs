//! Who may connect: tokens, a host's own authentication, origins and quotas.

use axum::http::request::Parts;
use onbook::{Identity, Result, async_trait, server::Authenticate};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    MountedServer,
    http_client::{HttpClient, initialize, status},
};
use crate::support::{
    acp_client::{AcpClient, error_codes},
    program::Program,
    server_process::ServerProcess,
};

#[tokio::test]
async fn a_token_is_taken_from_a_header_or_a_subprotocol_and_never_logged() {
    let server =
        ServerProcess::with(Program::new().await, |call| call.env("ONBOOK_LOG", "trace")).await;
    let token = server.admin("default").await;
    let auth = "authorization";
    let offer = "sec-websocket-protocol";
    for (name, value, expected) in [
        (auth, "Bearer TOKEN", Ok("")),
        (auth, "bearer  TOKEN", Ok("")),
        (offer, "TOKEN", Ok("TOKEN")),
        (offer, "bearer.TOKEN, acp", Ok("acp")),
        (offer, "TOKEN, bearer", Ok("bearer")),
        (offer, "acp", Err(401)),
        (offer, "acp, bearer.TOKENx", Err(401)),
        (auth, "Bearer TOKENx", Err(401)),
        (auth, "Basic TOKEN", Err(401)),
        ("accept", "*/*", Err(401)),
    ] {
        let socket = server.socket(&[(name, &value.replace("TOKEN", &token))]).await;
        let echo = socket.map(|socket| {
            socket.headers.get(offer).map_or("", |it| it.to_str().unwrap()).replace(&token, "TOKEN")
        });
        assert_eq!(echo, expected.map(str::to_owned), "{value}");
    }
    assert!(server.log().contains("a client connected") && !server.log().contains(&token));
}

struct NameAuthenticator;

#[async_trait]
impl Authenticate for NameAuthenticator {
    async fn authenticate(&self, request: &Parts) -> Result<Option<Identity>> {
        let header = request.headers.get("authorization").and_then(|it| it.to_str().ok());
        let name = header.and_then(|it| it.strip_prefix("Bearer my-"));
        Ok(name.map(|name| Identity::user("default".parse().unwrap(), name)))
    }
}

#[tokio::test]
async fn deleting_a_tenant_closes_connections_with_custom_authentication() {
    let mounted = MountedServer::start(|server| server.authenticate(NameAuthenticator)).await;
    let mut client = mounted.connect("my-ada").await;
    mounted.runtime.delete_tenant("default").await.unwrap();
    assert_eq!(client.closed().await, Some(1008));
    mounted.wait_for_connections(0).await;
}

#[tokio::test]
async fn custom_authentication_works_and_connections_are_private_to_each_user() {
    let mounted = MountedServer::start(|server| server.authenticate(NameAuthenticator)).await;
    assert_eq!(mounted.socket_with_token(&mounted.token().await).await.err(), Some(401));
    let mut client = mounted.connect("my-ada").await;
    let id = client.session().await;
    client.prompt(&id, "hi").await;

    let ada = HttpClient::connect(mounted.url("/acp"), "my-ada".into()).await;
    for (token, expected) in [("my-bob", 404), ("nobody", 401), ("my-ada", 200)] {
        let client = HttpClient { token: token.into(), ..ada.clone() };
        assert_eq!(status(client.stream_request(None)).await, expected, "{token}");
    }
}

#[tokio::test]
async fn only_the_same_origin_and_allowed_origins_may_connect() {
    let mounted = MountedServer::start(|it| it.allowed_origins(["https://App.example:443/"])).await;
    let own = &*mounted.address;
    let bearer = format!("Bearer {}", mounted.token().await);
    for (origin, host, refused) in [
        (&*format!("http://{own}"), own, None),
        ("http://localhost:7", "localhost:7", None),
        ("http://[::1]", "[::1]:80", None),
        ("https://app.example", own, None),
        ("http://app.example", own, Some(403)),
        ("https://app.example.other.example", own, Some(403)),
        ("http://localhost:8", "localhost:7", Some(403)),
        ("null", own, Some(403)),
        // DNS rebinding: a foreign name that resolves to loopback.
        ("http://other.example", "other.example", Some(403)),
    ] {
        let headers = [("origin", origin), ("host", host), ("authorization", &bearer)];
        assert_eq!(mounted.socket(&headers).await.err(), refused, "{origin}");
    }

    let http = HttpClient { connection: None, ..mounted.http().await };
    let asking = http.request(Method::OPTIONS, None).header("access-control-request-headers", "a");
    for (request, name, value) in [
        (asking, "access-control-allow-headers", "a"),
        (
            http.post_request(None, initialize()),
            "access-control-expose-headers",
            "acp-connection-id",
        ),
    ] {
        let foreign = request.try_clone().unwrap().header("origin", "https://other.example");
        assert_eq!(status(foreign).await, 403);
        let response = request.header("origin", "https://app.example").send().await.unwrap();
        assert_eq!(response.headers()["access-control-allow-origin"], "https://app.example");
        assert_eq!(response.headers()[name], value);
    }
}

#[tokio::test]
async fn connections_over_the_tenant_or_server_limit_are_refused_until_one_closes() {
    let server =
        ServerProcess::start("server.max_connections = 2\ntenants.acme.max_connections = 1").await;
    let acme = server.admin("acme").await;
    let other = server.admin("other").await;
    let refusal = async |token: &str| {
        let client = super::client().build().unwrap();
        let url = server.url("/acp");
        let http = HttpClient { client, url, token: token.into(), connection: None };
        let response = http.post_request(None, initialize()).send().await.unwrap();
        assert_eq!(response.status(), 429);
        let body: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
        assert_eq!(error_codes(&body["error"]), "-32603 limit-exceeded");
        body["error"]["message"].as_str().unwrap().to_owned()
    };
    let bearer = format!("Bearer {acme}");
    let headers = [("authorization", &*bearer)];
    let mut first = server.socket(&headers).await.unwrap();
    assert_eq!(server.socket(&headers).await.err(), Some(429));
    assert_eq!(refusal(&acme).await, "the tenant's max_connections is 1; try again later");
    let _second = HttpClient::connect(server.url("/acp"), other.clone()).await;
    assert_eq!(refusal(&other).await, "the server's max_connections is 2; try again later");

    first.stream.close(None).await.unwrap();
    assert_eq!(first.next().await, None);
    let third = server.socket(&headers).await.unwrap();
    AcpClient::over(third, server.files.project()).await.ok("session/list", json!({})).await;
}

#[tokio::test]
async fn invalid_settings_stop_startup() {
    let server = ServerProcess::start("").await;
    server.run("serve --listen").arg(&server.address).await.expect_error("cannot listen on");
    for (setting, words) in [
        ("allowed_origins = ['app.example']", "is no origin"),
        ("allowed_origins = ['https://*.example']", "is no origin"),
        ("metrics_secret_env = 'UNSET'", "is not set"),
    ] {
        server.configure(&format!("server.{setting}"));
        server.run("serve --listen 0").await.expect_error(words);
    }
}
