//! Who may connect: tokens, a host's own authentication, origins and quotas.

use axum::http::request::Parts;
use onbook::{Identity, Result, async_trait, server::Authenticate};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Mounted,
    events::{Http, initialize, status},
};
use crate::support::{
    editor::{Editor, codes},
    program::Program,
    served::Served,
};

#[tokio::test]
async fn a_token_is_taken_from_a_header_or_a_subprotocol_and_never_logged() {
    let served = Served::with(Program::new().await, |call| call.env("ONBOOK_LOG", "trace")).await;
    let token = served.admin("default").await;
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
        let socket = served.socket(&[(name, &value.replace("TOKEN", &token))]).await;
        let echo = socket.map(|socket| {
            socket.headers.get(offer).map_or("", |it| it.to_str().unwrap()).replace(&token, "TOKEN")
        });
        assert_eq!(echo, expected.map(str::to_owned), "{value}");
    }
    assert!(served.log().contains("a client connected") && !served.log().contains(&token));
}

struct ByName;

#[async_trait]
impl Authenticate for ByName {
    async fn authenticate(&self, request: &Parts) -> Result<Option<Identity>> {
        let header = request.headers.get("authorization").and_then(|it| it.to_str().ok());
        let name = header.and_then(|it| it.strip_prefix("Bearer my-"));
        Ok(name.map(|name| Identity::user("default".parse().unwrap(), name)))
    }
}

#[tokio::test]
async fn a_deleted_tenants_connections_end_though_they_have_no_token_to_revoke() {
    let mounted = Mounted::start(|server| server.authenticate(ByName)).await;
    let mut editor = mounted.connect("my-ada").await;
    mounted.runtime.delete_tenant("default").await.unwrap();
    assert_eq!(editor.closed().await, Some(1008));
    mounted.holds(0).await;
}

#[tokio::test]
async fn a_host_says_who_its_clients_are_and_their_connections_stay_their_own() {
    let mounted = Mounted::start(|server| server.authenticate(ByName)).await;
    assert_eq!(mounted.bearing(&mounted.token().await).await.err(), Some(401));
    let mut editor = mounted.connect("my-ada").await;
    let id = editor.session().await;
    editor.prompt(&id, "hi").await;

    let ada = Http::connect(mounted.url("/acp"), "my-ada".into()).await;
    for (token, expected) in [("my-bob", 404), ("nobody", 401), ("my-ada", 200)] {
        let client = Http { token: token.into(), ..ada.clone() };
        assert_eq!(status(client.listening(None)).await, expected, "{token}");
    }
}

#[tokio::test]
async fn only_the_servers_own_pages_and_the_allowed_ones_may_connect() {
    let mounted = Mounted::start(|it| it.allowed_origins(["https://App.example:443/"])).await;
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
        // A name that someone has pointed at loopback.
        ("http://other.example", "other.example", Some(403)),
    ] {
        let headers = [("origin", origin), ("host", host), ("authorization", &bearer)];
        assert_eq!(mounted.socket(&headers).await.err(), refused, "{origin}");
    }

    let http = Http { connection: None, ..mounted.http().await };
    let asking = http.request(Method::OPTIONS, None).header("access-control-request-headers", "a");
    for (request, name, value) in [
        (asking, "access-control-allow-headers", "a"),
        (http.posting(None, initialize()), "access-control-expose-headers", "acp-connection-id"),
    ] {
        let foreign = request.try_clone().unwrap().header("origin", "https://other.example");
        assert_eq!(status(foreign).await, 403);
        let response = request.header("origin", "https://app.example").send().await.unwrap();
        assert_eq!(response.headers()["access-control-allow-origin"], "https://app.example");
        assert_eq!(response.headers()[name], value);
    }
}

#[tokio::test]
async fn connections_past_a_tenants_quota_or_the_servers_are_refused_until_one_leaves() {
    let served =
        Served::start("server.max_connections = 2\ntenants.acme.max_connections = 1").await;
    let acme = served.admin("acme").await;
    let other = served.admin("other").await;
    let refusal = async |token: &str| {
        let client = super::client().build().unwrap();
        let url = served.url("/acp");
        let http = Http { client, url, token: token.into(), connection: None };
        let response = http.posting(None, initialize()).send().await.unwrap();
        assert_eq!(response.status(), 429);
        let body: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
        assert_eq!(codes(&body["error"]), "-32603 limit-exceeded");
        body["error"]["message"].as_str().unwrap().to_owned()
    };
    let bearer = format!("Bearer {acme}");
    let headers = [("authorization", &*bearer)];
    let mut first = served.socket(&headers).await.unwrap();
    assert_eq!(served.socket(&headers).await.err(), Some(429));
    assert_eq!(refusal(&acme).await, "the tenant's max_connections is 1; try again later");
    let _second = Http::connect(served.url("/acp"), other.clone()).await;
    assert_eq!(refusal(&other).await, "the server's max_connections is 2; try again later");

    first.stream.close(None).await.unwrap();
    assert_eq!(first.next().await, None);
    let third = served.socket(&headers).await.unwrap();
    Editor::over(third, served.files.project()).await.ok("session/list", json!({})).await;
}

#[tokio::test]
async fn settings_that_cannot_work_stop_the_start() {
    let served = Served::start("").await;
    served.run("serve --listen").arg(&served.address).await.refused("cannot listen on");
    for (setting, words) in [
        ("allowed_origins = ['app.example']", "is no origin"),
        ("allowed_origins = ['https://*.example']", "is no origin"),
        ("metrics_secret_env = 'UNSET'", "is not set"),
    ] {
        served.configure(&format!("server.{setting}"));
        served.run("serve --listen 0").await.refused(words);
    }
}
