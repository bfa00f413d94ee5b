//! The network server: the built program, and the router as a host mounts it.

mod access;
mod admission;
mod console;
#[cfg(unix)]
mod draining;
mod events;
mod monitoring;
mod reconnecting;
mod revocation;
mod sockets;
mod streams;
#[cfg(all(feature = "otel", unix))]
mod traces;

use std::{ops::Deref, time::Duration};

use axum::Router;
use onbook::{UserRole, server::Server};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpListener;

use self::events::Http;
use crate::support::{editor::Editor, program::in_time, socket::Socket, world::World};

/// A server in this process, under the prefix `/agents`.
struct Mounted {
    world: World,
    server: Server,
    address: String,
}

impl Mounted {
    async fn start(adjust: impl FnOnce(Server) -> Server) -> Self {
        Self::on(World::start().await, adjust).await
    }

    async fn on(world: World, adjust: impl FnOnce(Server) -> Server) -> Self {
        let server = adjust(Server::new(world.runtime.clone()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let router = server.router().merge(server.console_router());
        let serving = server.clone();
        let app = Router::new().nest("/agents", router);
        tokio::spawn(async move { serving.serve(listener, app).await });
        Self { world, server, address }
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

    async fn bearing(&self, token: &str) -> Result<Socket, u16> {
        self.socket(&[("authorization", &format!("Bearer {token}"))]).await
    }

    async fn connect(&self, token: &str) -> Editor {
        Editor::over(self.bearing(token).await.unwrap(), self.files.project()).await
    }

    async fn http(&self) -> Http {
        Http::connect(self.url("/acp"), self.token().await).await
    }

    /// Waits until the server holds so many connections.
    async fn holds(&self, connections: usize) {
        let line = format!("onbook_connections {connections}\n");
        until(async || get(&self.url("/metrics"), &[]).await.1.contains(&line)).await;
    }
}

impl Deref for Mounted {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

pub fn client() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "no test here uses TLS")]
    let provider = rustls::crypto::ring::default_provider().into();
    let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy()
}

async fn get(url: &str, headers: &[(&str, &str)]) -> (u16, String) {
    let request = client().build().unwrap().get(url);
    let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
    let response = in_time(request.send()).await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// For what a server can be asked about, but does not announce.
async fn until(holds: impl AsyncFn() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    in_time(async {
        while !holds().await {
            ticks.tick().await;
        }
    })
    .await;
}
