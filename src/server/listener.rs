//! Accepts TCP connections and serves HTTP on them, with a timeout for silent ones.

use std::{
    io::ErrorKind,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, extract::ConnectInfo, http::Request};
use hyper::{
    body::Incoming,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use super::state::{CLOSE_TIMEOUT, ServerState};

/// This is high because streamable HTTP keeps a stream open for each session of a connection.
const MAX_HTTP2_STREAMS: u32 = 8192;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Serves `app` until the last stage of a drain, and waits for its connections to close.
pub async fn serve(state: &ServerState, listener: TcpListener, app: Router) {
    let connections = TaskTracker::new();
    let stop = &state.shared.stop_writing;
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) => {
                connections.spawn(serve_connection(state.clone(), stream, peer, app.clone()));
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            // The likely cause is that no file descriptors are left, which only waiting can fix.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_connection(state: ServerState, stream: TcpStream, peer: SocketAddr, app: Router) {
    let _ = stream.set_nodelay(true);
    let client_timeout = state.options.client_timeout;
    let app = TowerToHyperService::new(app);
    let has_sent_request = Arc::new(AtomicBool::new(false));
    let service = service_fn({
        let has_sent_request = has_sent_request.clone();
        move |mut request: Request<Incoming>| {
            has_sent_request.store(true, Relaxed);
            request.extensions_mut().insert(ConnectInfo(peer));
            app.call(request)
        }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(client_timeout);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(state.heartbeat_interval())
        .keep_alive_timeout(client_timeout)
        .max_concurrent_streams(MAX_HTTP2_STREAMS)
        .enable_connect_protocol();
    let mut connection =
        pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    // Hyper's own timeout starts only once it knows the HTTP version.
    let is_silent = async {
        sleep(client_timeout).await;
        !has_sent_request.load(Relaxed)
    };
    tokio::select! {
        _ = &mut connection => {}
        true = is_silent => {}
        () = state.shared.stop_writing.cancelled() => {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(CLOSE_TIMEOUT, connection).await;
        }
    }
}
