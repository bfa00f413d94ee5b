//! `onbook serve`: the network server.

use std::{convert::Infallible, io, net::SocketAddr, time::Duration};

use futures_util::future::OptionFuture;
use onbook::{Error, ErrorCode, Runtime, UserRole};
use tokio::net::{TcpListener, TcpSocket, lookup_host};

use crate::{
    error::CliResult,
    global::GlobalOptions,
    output::Output,
    setup::{self, StartedRuntime},
    signals::{ReloadSignal, StopSignals},
};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
/// The listen backlog, which the system reduces to its own limit.
const BACKLOG: u32 = 65_535;

#[derive(clap::Args)]
pub struct ServeArgs {
    /// HOST:PORT, or a port on loopback; port 0 picks one [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Where other nodes on the same PostgreSQL reach this one [default: where it listens]
    #[arg(long, env = "ONBOOK_ADVERTISE", value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    /// How long running turns may take to finish their step after SIGTERM [default: 25000]
    #[arg(long, value_name = "MS")]
    pub drain_timeout_ms: Option<u64>,
}

pub async fn run(global: &GlobalOptions, args: &ServeArgs, output: Output) -> CliResult {
    raise_file_limit();
    let signals = StopSignals::new()?;
    let reloads = ReloadSignal::new()?;
    let started = setup::start_server_runtime(global).await?;
    let result = tokio::select! {
        result = serve(&started, signals, global, args, output) => result,
        never = reload_on_signal(&started, reloads, global, output) => match never {},
    };
    if result.is_err() {
        // Hands back any turns that it has resumed. To them, a plain exit would count as a crash.
        let _ = started.runtime.shutdown().await;
    }
    result
}

async fn serve(
    started: &StartedRuntime,
    mut signals: StopSignals,
    global: &GlobalOptions,
    args: &ServeArgs,
    output: Output,
) -> CliResult {
    let StartedRuntime { runtime, config, .. } = started;
    let settings = &config.server;
    let server =
        settings.build(runtime.clone(), &config.folder)?.tenant_directory(started.tenants());
    let address = args.listen.as_ref().or(settings.listen.as_ref());
    let listener = bind(address.map_or(DEFAULT_ADDRESS, String::as_str)).await?;
    let metrics = OptionFuture::from(settings.metrics_listen.as_deref().map(bind));
    let metrics = metrics.await.transpose()?;
    let advertised = args.advertise.as_ref().or(settings.advertise.as_ref());
    let advertised = advertised.cloned().unwrap_or(listener.local_addr()?.to_string());
    server.advertise(&advertised).await.map_err(|error| match error.code() {
        ErrorCode::InvalidInput => Error::invalid(format!("{error}, with --advertise HOST:PORT")),
        _ => error,
    })?;

    let address = listener.local_addr()?;
    let token =
        create_first_token(runtime, global, address, output).await.unwrap_or_else(|error| {
            tracing::warn!(
                "tenant {} cannot be used, and has no token yet: {error}",
                global.tenant
            );
            None
        });
    let link = token.map(|token| format!("sign in at http://{address}/#token={token}\n"));
    output.raw(&format!("listening on http://{address}\n{}", link.unwrap_or_default()))?;
    if let Some(metrics) = &metrics {
        output.raw(&format!("metrics on http://{}/metrics\n", metrics.local_addr()?))?;
    }

    let deadline = args.drain_timeout_ms.or(settings.drain_timeout_ms);
    let deadline = deadline.map_or(DRAIN_TIMEOUT, Duration::from_millis);
    let stop = async {
        signals.next().await;
        tracing::info!(
            "draining for up to {deadline:?}; a second signal hands running turns over at once"
        );
        tokio::select! {
            drained = server.drain(deadline) => drained,
            () = signals.next() => server.drain(Duration::ZERO).await,
        }
    };
    let metrics =
        OptionFuture::from(metrics.map(|listener| server.serve(listener, server.metrics_router())));
    let router = server.router().merge(server.console_router());
    let (stopped, ..) = tokio::join!(stop, server.serve(listener, router), metrics);
    Ok(stopped?)
}

async fn reload_on_signal(
    started: &StartedRuntime,
    mut signal: ReloadSignal,
    global: &GlobalOptions,
    output: Output,
) -> Infallible {
    loop {
        signal.next().await;
        match started.reload(global).await {
            Ok(need_restart) => {
                if !need_restart.is_empty() {
                    tracing::warn!(
                        "these changed keys need a restart: {}",
                        need_restart.join(", ")
                    );
                }
                // The terminal or the pipe may have gone, and that must not stop the server.
                let _ = output.raw("reloaded the configuration\n");
            }
            Err(error) => tracing::error!("the configuration cannot be reloaded: {error}"),
        }
    }
}

/// Creates an admin token if the store has never had a token, but only for a terminal and on loopback.
/// Any other output tends to end up in shared logs.
async fn create_first_token(
    runtime: &Runtime,
    global: &GlobalOptions,
    address: SocketAddr,
    output: Output,
) -> onbook::Result<Option<String>> {
    if onbook::internal::has_tokens(runtime).await? {
        return Ok(None);
    }
    if !output.to_terminal || !address.ip().to_canonical().is_loopback() {
        tracing::warn!("clients need a token; make one with `onbook token create --role admin`");
        return Ok(None);
    }
    let tenant = runtime.tenant(global.tenant.as_str()).open().await?;
    Ok(Some(tenant.tokens().create(UserRole::Admin, None).await?.0))
}

async fn bind(address: &str) -> onbook::Result<TcpListener> {
    let listen = async {
        let address = match address.parse() {
            Ok(port) => SocketAddr::from(([127, 0, 0, 1], port)),
            Err(_) => lookup_host(address).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?,
        };
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows this would let another program take the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen.await.map_err(|error| {
        let address = Error::quote(address);
        Error::invalid(format!("cannot listen on {address} ({error}); give a free HOST:PORT"))
    })
}

/// Raises the limit on open files. Each connection needs one, and the usual soft limit is 1,024.
fn raise_file_limit() {
    #[cfg(unix)]
    {
        use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

        // macOS refuses a soft limit near its hard one.
        let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) else { return };
        for limit in [hard.min(1 << 20), hard.min(10_240)] {
            if limit > soft && setrlimit(RLIMIT_NOFILE, limit, hard).is_ok() {
                break;
            }
        }
    }
}
