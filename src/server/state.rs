//! The options and the state that all of a server's handlers share.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{Error, ErrorCode, Identity, Result};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    authenticate::Authenticate,
    error::RefusedRequests,
    quotas::ConnectionQuotas,
    revocations::RevocationCounter,
    tenants::{HostTenants, TenantDirectory},
};
use crate::{
    api::{Runtime, Tenant},
    cluster::{ClusterWatcher, PeerConnections},
};

/// How long a connection that is closing has to receive its last messages.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How many heartbeats a quiet connection is sent within one client timeout.
pub const HEARTBEATS_PER_TIMEOUT: u32 = 3;

#[derive(Clone)]
pub struct ServerState {
    /// Each clone of a server can have its own.
    pub options: Arc<ServerOptions>,
    pub shared: Arc<SharedState>,
}

#[derive(Clone)]
pub struct ServerOptions {
    pub authenticate: Option<Arc<dyn Authenticate>>,
    #[cfg(feature = "jwt")]
    pub jwt: Option<super::jwt::Jwt>,
    pub tenants: Arc<dyn TenantDirectory>,
    pub allowed_origins: Vec<String>,
    pub max_connections: usize,
    pub client_timeout: Duration,
    pub metrics_secret_hash: Option<blake3::Hash>,
}

/// The state that all clones of a server share.
pub struct SharedState {
    pub runtime: Runtime,
    /// `None` outside a cluster.
    pub cluster_watcher: Option<Arc<ClusterWatcher>>,
    /// The address that this node has given the other nodes.
    pub advertised_address: Mutex<Option<String>>,
    pub peer_connections: PeerConnections,
    pub revocations: Arc<RevocationCounter>,
    pub quotas: Arc<ConnectionQuotas>,
    pub refused_requests: RefusedRequests,
    /// One task or token for each open ACP connection, and for each request or stream of the HTTP API.
    pub connection_tasks: TaskTracker,
    /// The first stage of a drain: new clients are refused.
    pub stop_accepting: CancellationToken,
    /// The second stage: messages from clients are ignored.
    pub stop_reading: CancellationToken,
    /// The last stage: all connections close.
    pub stop_writing: CancellationToken,
}

impl ServerState {
    pub fn new(runtime: Runtime) -> Self {
        let options = ServerOptions {
            authenticate: None,
            #[cfg(feature = "jwt")]
            jwt: None,
            tenants: Arc::new(HostTenants(runtime.clone())),
            allowed_origins: Vec::new(),
            max_connections: 50_000,
            client_timeout: Duration::from_secs(60),
            metrics_secret_hash: None,
        };
        let shared = SharedState {
            cluster_watcher: ClusterWatcher::new(&runtime),
            advertised_address: Mutex::default(),
            peer_connections: PeerConnections::default(),
            revocations: Arc::new(RevocationCounter::new(runtime.clone())),
            quotas: Arc::default(),
            refused_requests: RefusedRequests::default(),
            connection_tasks: TaskTracker::new(),
            stop_accepting: CancellationToken::new(),
            stop_reading: CancellationToken::new(),
            stop_writing: CancellationToken::new(),
            runtime,
        };
        Self { options: Arc::new(options), shared: Arc::new(shared) }
    }

    /// How often a quiet connection is sent a ping or a keep-alive.
    pub fn heartbeat_interval(&self) -> Duration {
        self.options.client_timeout / HEARTBEATS_PER_TIMEOUT
    }

    /// A user is told why only if the resolver has refused it. Any other cause may be about the host's settings.
    pub async fn open_tenant(&self, identity: &Identity) -> Result<Tenant> {
        self.shared.runtime.tenant(identity.tenant()).open().await.map_err(|error| {
        let code = error.code();
        if identity.confined_to().is_none()
            || matches!(code, ErrorCode::Forbidden | ErrorCode::LimitExceeded)
        {
            return error;
        }
        tracing::warn!(tenant = %identity.tenant(), "a user's tenant cannot be opened: {error}");
        error.with_message(format!("the server cannot serve this tenant now (error {code})"))
    })
    }

    /// Fails once a drain has started.
    pub fn check_accepting(&self) -> Result<()> {
        if self.shared.stop_accepting.is_cancelled() {
            let message = "the server is shutting down; connect again later";
            return Err(Error::new(ErrorCode::ShutDown, message));
        }
        Ok(())
    }
}
