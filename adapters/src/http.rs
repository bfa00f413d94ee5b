//! HTTP clients, built on first use and shared by all their users.

use std::{
    cell::OnceCell,
    net::IpAddr,
    num::NonZeroUsize,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use reqwest::{Client, ClientBuilder, Url, redirect::Policy};
use rustls::{ClientConfig, RootCertStore, crypto::ring};
use rustls_platform_verifier::BuilderVerifierExt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// For a server that has never answered, since its address is probably wrong.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// The most idle connections that one thread keeps to one host.
const MAX_IDLE_CONNECTIONS: usize = 64;

/// How many threads make requests, each through its own clients.
static THREADS: AtomicUsize = AtomicUsize::new(1);

thread_local! {
    /// The clients, indexed by whether they are for https, for loopback and for a first contact. A
    /// connection is driven by the runtime that opened it, so one pool for all threads would have
    /// them wait on each other.
    static CLIENTS: [[[OnceCell<Client>; 2]; 2]; 2] = Default::default();
}

/// Root certificates take time and memory to load, so only https pays for them, and only once.
static TLS_WITH_ROOTS: LazyLock<Result<ClientConfig, rustls::Error>> = LazyLock::new(|| tls(true));

/// Says how many threads will make requests, so that they share the idle connections between them.
pub fn share_connections(threads: NonZeroUsize) {
    THREADS.fetch_max(threads.get(), Ordering::Relaxed);
}

/// Idle connections to one host may take a quarter of the process's file handles. After a burst of
/// requests, more would use up those that hooks and tools need.
fn idle_connections_per_thread() -> usize {
    #[cfg(unix)]
    let handles = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let handles: Option<u64> = None;
    let handles = handles.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    (handles / 4 / THREADS.load(Ordering::Relaxed)).clamp(1, MAX_IDLE_CONNECTIONS)
}

/// This thread's client for `url`.
pub fn for_url(url: &Url) -> Result<Client, String> {
    client(url, false)
}

/// Like [`for_url`], but it gives up on a connection sooner, and keeps none for later requests.
pub fn for_first_contact(url: &Url) -> Result<Client, String> {
    client(url, true)
}

fn client(url: &Url, is_first_contact: bool) -> Result<Client, String> {
    let https = url.scheme() == "https";
    let loopback = is_loopback(url);
    CLIENTS.with(|clients| {
        let slot =
            &clients[usize::from(https)][usize::from(loopback)][usize::from(is_first_contact)];
        if let Some(client) = slot.get() {
            return Ok(client.clone());
        }
        let mut builder = builder(url)?;
        if is_first_contact {
            builder = builder.connect_timeout(FIRST_CONNECT_TIMEOUT).pool_max_idle_per_host(0);
        }
        let client = builder.build().map_err(|error| error.to_string())?;
        Ok(slot.get_or_init(|| client).clone())
    })
}

/// The set-up of a client for `url`. The first for https blocks while certificates are loaded.
pub fn builder(url: &Url) -> Result<ClientBuilder, String> {
    let https = url.scheme() == "https";
    let loopback = is_loopback(url);
    let tls =
        if https || (!loopback && has_https_proxy()) { TLS_WITH_ROOTS.clone() } else { tls(false) };
    let tls = tls.map_err(|error| format!("{error}; install the system's root certificates"))?;
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("onbook/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_max_idle_per_host(idle_connections_per_thread())
        // A redirect would take the conversation to a server that nobody chose.
        .redirect(Policy::none());
    Ok(if loopback { builder.no_proxy() } else { builder })
}

/// Whether plain requests may go to a proxy that is itself reached over TLS.
fn has_https_proxy() -> bool {
    let proxies = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].map(std::env::var);
    proxies.into_iter().flatten().any(|url| url.to_lowercase().starts_with("https://"))
}

/// The provider is named here, since installing a default would change the host's process.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far lighter to build")]
fn tls(with_roots: bool) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()?;
    let builder = if with_roots {
        builder.with_platform_verifier()?
    } else {
        builder.with_root_certificates(RootCertStore::empty())
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}
