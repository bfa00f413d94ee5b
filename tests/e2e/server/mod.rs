//! The network server: the built program, and the router as a host mounts it.

mod access;
mod admission;
mod console;
#[cfg(unix)]
mod draining;
mod http_client;
mod inputs;
mod monitoring;
mod reconnecting;
mod revocation;
mod sockets;
mod streams;
#[cfg(all(feature = "otel", unix))]
mod traces;
mod turns;

use std::{ops::Deref, time::Duration};

use axum::Router;
use onbook::{UserRole, server::Server};
use tokio::net::TcpListener;

use self::http_client::HttpClient;
use crate::support::{
    acp_client::AcpClient,
    env::TestEnv,
    http_api::{ApiClient, client},
    program::with_timeout,
    socket::Socket,
};

/// A server in this process, under the prefix `/agents`.
pub struct MountedServer {
    env: TestEnv,
    server: Server,
    address: String,
}

impl MountedServer {
    pub async fn start(adjust: impl FnOnce(Server) -> Server) -> Self {
        Self::on(TestEnv::start().await, adjust).await
    }

    pub async fn on(env: TestEnv, adjust: impl FnOnce(Server) -> Server) -> Self {
        let server = adjust(Server::new(env.runtime.clone()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let router = server.router().merge(server.console_router());
        let serving = server.clone();
        let app = Router::new().nest("/agents", router);
        tokio::spawn(async move { serving.serve(listener, app).await });
        Self { env, server, address }
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/agents{path}", self.address)
    }

    async fn token(&self) -> String {
        self.tenant.tokens().create(UserRole::Admin, None).await.unwrap().0
    }

    async fn revoke(&self, token: &str) {
        let id = self.runtime.authenticate(token).await.unwrap().unwrap().id;
        self.tenant.tokens().revoke(&id).await.unwrap();
    }

    async fn socket(&self, headers: &[(&'static str, &str)]) -> Result<Socket, u16> {
        Socket::open(&format!("ws://{}/agents/acp", self.address), headers).await
    }

    async fn socket_with_token(&self, token: &str) -> Result<Socket, u16> {
        self.socket(&[("authorization", &format!("Bearer {token}"))]).await
    }

    async fn connect(&self, token: &str) -> AcpClient {
        AcpClient::over(self.socket_with_token(token).await.unwrap(), self.files.project()).await
    }

    pub async fn admin(&self) -> AcpClient {
        self.connect(&self.token().await).await
    }

    pub async fn user(&self, name: &str) -> AcpClient {
        self.connect(&self.tenant.tokens().create(UserRole::User, Some(name)).await.unwrap().0)
            .await
    }

    /// An admin's client of the HTTP API.
    pub async fn api(&self) -> ApiClient {
        ApiClient::new(&format!("{}/agents", self.address), &self.token().await)
    }

    async fn http(&self) -> HttpClient {
        HttpClient::connect(self.url("/acp"), self.token().await).await
    }

    /// Waits until the server has this many connections.
    async fn wait_for_connections(&self, connections: usize) {
        let line = format!("onbook_connections {connections}\n");
        wait_until(async || get(&self.url("/metrics"), &[]).await.1.contains(&line)).await;
    }
}

impl Deref for MountedServer {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.env
    }
}

pub async fn get(url: &str, headers: &[(&str, &str)]) -> (u16, String) {
    let request = client().build().unwrap().get(url);
    let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
    let response = with_timeout(request.send()).await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// Polls until `condition` is true.
pub async fn wait_until(condition: impl AsyncFn() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    with_timeout(async {
        while !condition().await {
            ticks.tick().await;
        }
    })
    .await;
}
