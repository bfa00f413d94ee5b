//! The HTTP API, and ACP over WebSocket and streamable HTTP, as an [`axum`] router.
//!
//! The types are those of axum 0.8. Support for a later axum will be added as new methods.

mod authenticate;
mod connection;
mod console;
mod credentials;
mod error;
mod http;
#[cfg(feature = "jwt")]
mod jwt;
mod listener;
mod metrics;
mod origin;
mod peers;
mod quotas;
mod revocations;
mod state;
mod tenants;
mod v1;
mod websocket;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    middleware::from_fn_with_state,
    response::Response,
    routing::{any, get},
};
use onbook_protocol::Result;
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};

pub use self::authenticate::Authenticate;
#[cfg(feature = "jwt")]
pub use self::jwt::Jwt;
#[doc(hidden)] // Public only for the `onbook` program.
pub use self::tenants::TenantDirectory;
use self::{
    error::HttpError,
    http::HttpConnections,
    state::{CLOSE_TIMEOUT, ServerOptions, ServerState},
};
use crate::{api::Runtime, cluster::parse_advertised_address};

/// How long `/readyz` waits for the store.
const READINESS_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves a runtime's tenants to remote clients. Clones share the same connections.
///
/// Clients present one of the runtime's access tokens, unless you
/// [`authenticate`](Self::authenticate) them yourself.
///
/// ```
/// use std::time::Duration;
///
/// use onbook::{Runtime, server::Server};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let runtime = Runtime::builder().start().await?;
/// let server = Server::new(runtime).allowed_origins(["https://app.example.com"]);
/// let app: axum::Router = axum::Router::new().nest("/agents", server.router());
/// // Serve `app`, and when it is time to stop:
/// server.drain(Duration::from_secs(30)).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Server {
    state: ServerState,
    http_connections: Arc<HttpConnections>,
}

impl Server {
    /// Creates a server with the default options. It does nothing until its router is served.
    pub fn new(runtime: Runtime) -> Self {
        Self { state: ServerState::new(runtime), http_connections: Arc::default() }
    }

    /// Uses your own authentication in place of the runtime's tokens.
    pub fn authenticate(mut self, authenticate: impl Authenticate) -> Self {
        self.options_mut().authenticate = Some(Arc::new(authenticate));
        self
    }

    /// Accepts these JSON Web Tokens beside the runtime's own tokens.
    #[cfg(feature = "jwt")]
    pub fn jwt(mut self, jwt: Jwt) -> Self {
        self.options_mut().jwt = Some(jwt);
        self
    }

    #[doc(hidden)]
    pub fn tenant_directory(mut self, tenants: impl TenantDirectory) -> Self {
        self.options_mut().tenants = Arc::new(tenants);
        self
    }

    /// Sets the origins, such as `https://app.example.com`, whose web pages may connect. The
    /// server's own origin always may.
    pub fn allowed_origins(mut self, origins: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let origins = origins.into_iter().map(|origin| origin::normalize(origin.as_ref()));
        self.options_mut().allowed_origins = origins.collect();
        self
    }

    /// Limits the connections of all tenants together. The default is 50,000.
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.options_mut().max_connections = limit;
        self
    }

    /// How long a client may leave a ping unanswered, its messages unread or a request unfinished
    /// before it is disconnected: from a millisecond to a day. The default is one minute.
    pub fn client_timeout(mut self, timeout: Duration) -> Self {
        self.options_mut().client_timeout =
            timeout.clamp(Duration::from_millis(1), Duration::from_secs(24 * 60 * 60));
        self
    }

    /// Requires this bearer token for `/metrics`. Without it, only loopback peers may read them.
    pub fn metrics_secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.options_mut().metrics_secret_hash = Some(blake3::hash(secret.as_ref()));
        self
    }

    /// A router with `/v1`, `/acp`, `/healthz`, `/readyz`, `/metrics` and `/node`. Serve it, merge it
    /// or nest it under a prefix.
    ///
    /// A peer counts as loopback only if you serve with
    /// [`ConnectInfo<SocketAddr>`](axum::extract::ConnectInfo).
    pub fn router<S>(&self) -> Router<S> {
        let check_origin = from_fn_with_state(self.state.clone(), origin::check);
        Router::new()
            .merge(v1::router().route_layer(check_origin.clone()))
            .merge(v1::peer_router())
            .route("/acp", any(acp).layer(check_origin).with_state(self.clone()))
            .route("/node", get(peers::accept))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics::protected))
            .with_state(self.state.clone())
    }

    /// A router with the web console, at `/` and under `/console/`. Merge it with
    /// [`router`](Self::router), since the console expects `/acp` under the same prefix.
    pub fn console_router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        console::router()
    }

    /// A router with only `/metrics` and no access check, for an address that only your monitoring
    /// can reach.
    pub fn metrics_router<S>(&self) -> Router<S> {
        Router::new().route("/metrics", get(metrics::unprotected)).with_state(self.state.clone())
    }

    /// Serves `app` over HTTP/1.1 and HTTP/2 until a [`drain`](Self::drain) has finished.
    ///
    /// Unlike [`axum::serve()`], this sets `TCP_NODELAY`, gives `app` the peer's address, and
    /// disconnects clients that do not finish sending their request's headers.
    pub async fn serve(&self, listener: TcpListener, app: Router) {
        listener::serve(&self.state, listener, app).await;
    }

    /// Tells the other nodes of a cluster where they can reach this one, so that they can forward
    /// the requests for its sessions. It does nothing unless the store is one that nodes share.
    ///
    /// `address` is `HOST:PORT`, followed by the prefix under which the [router](Self::router) is
    /// mounted, if it has one. Nodes speak plain HTTP to `/node` and the paths under it, and authenticate each other.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> onbook::Result<()> {
    /// # let server = onbook::server::Server::new(onbook::Runtime::builder().start().await?);
    /// server.advertise("10.0.0.7:8080/agents").await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn advertise(&self, address: &str) -> Result<()> {
        let shared = &self.state.shared;
        let Some(cluster) = shared.runtime.cluster() else { return Ok(()) };
        let address = parse_advertised_address(address)?;
        *shared.advertised_address.lock() = Some(address.to_owned());
        cluster.advertise(address).await
    }

    /// Shuts down the server and its runtime. Keep serving the router until this returns.
    ///
    /// New connections and new turns are refused at once, and `/readyz` fails. Running turns have
    /// until `deadline` to finish; the rest are cancelled and stored. Clients get their last
    /// responses, and are then disconnected. A turn that only waits for an input delays nothing.
    ///
    /// If the runtime [resumes turns](crate::RuntimeBuilder::resume_turns), none is cancelled. Each
    /// is left for another process at the end of its step or at `deadline`, whichever comes first,
    /// and its prompt fails with `owner-lost`.
    pub async fn drain(&self, deadline: Duration) -> Result<()> {
        let shared = &self.state.shared;
        shared.runtime.start_draining();
        shared.stop_accepting.cancel();
        let turns_finished = async {
            while shared.runtime.metrics().running_turns > 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(deadline, turns_finished).await;

        shared.stop_reading.cancel();
        let result = shared.runtime.shutdown().await;
        shared.connection_tasks.close();
        let _ = timeout(CLOSE_TIMEOUT, shared.connection_tasks.wait()).await;
        shared.stop_writing.cancel();
        result
    }

    fn options_mut(&mut self) -> &mut ServerOptions {
        Arc::make_mut(&mut self.state.options)
    }
}

/// `/acp`, for both transports.
async fn acp(State(server): State<Server>, request: Request) -> Result<Response, HttpError> {
    let (head, body) = request.into_parts();
    let response = if websocket::is_upgrade_request(&head) {
        websocket::accept_client(&server.state, head).await
    } else {
        http::handle(&server.state, &server.http_connections, head, body).await
    };
    if let Err(error) = &response {
        server.state.shared.refused_requests.record(error);
    }
    response
}

/// `/readyz`.
async fn readiness(State(state): State<ServerState>) -> Result<&'static str, HttpError> {
    state.check_accepting()?;
    match timeout(READINESS_TIMEOUT, state.shared.runtime.check_store()).await {
        Ok(Ok(())) => return Ok("ok\n"),
        Ok(Err(error)) => tracing::warn!("not ready: {error}"),
        Err(_) => {
            tracing::warn!("not ready: the store did not answer within {READINESS_TIMEOUT:?}");
        }
    }
    Err(error::store_unavailable().into())
}
