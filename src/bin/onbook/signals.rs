//! The signals that a server follows. On Unix, none is missed from the moment that its receiver is created.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Receives SIGTERM and Ctrl-C.
pub struct StopSignals(#[cfg(unix)] [Signal; 2]);

/// Receives SIGHUP.
pub struct ReloadSignal(#[cfg(unix)] Signal);

#[cfg(unix)]
impl StopSignals {
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(not(unix))]
impl StopSignals {
    pub fn new() -> io::Result<Self> {
        Ok(Self())
    }

    pub async fn next(&mut self) {
        let _ = tokio::signal::ctrl_c().await;
    }
}

#[cfg(unix)]
impl ReloadSignal {
    pub fn new() -> io::Result<Self> {
        signal(SignalKind::hangup()).map(Self)
    }

    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}

#[cfg(not(unix))]
impl ReloadSignal {
    pub fn new() -> io::Result<Self> {
        Ok(Self())
    }

    pub async fn next(&mut self) {
        std::future::pending().await
    }
}
