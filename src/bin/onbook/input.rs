//! Standard input, small files and signals.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    thread,
};

use onbook::internal::decode_text;

/// Reads a text file of at most `limit` bytes. The error is written to follow the file's name.
pub fn read_text_file(path: &Path, limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? > limit {
        return Err(format!("may have {limit} bytes"));
    }
    decode_text(&bytes).map_err(|why| why.to_string())
}

/// Reads at most `limit` bytes of standard input.
pub async fn read_stdin(limit: u64) -> io::Result<Vec<u8>> {
    read_on_thread(move || {
        let mut bytes = Vec::new();
        io::stdin().lock().take(limit).read_to_end(&mut bytes).map(|_| bytes)
    })
    .await?
}

/// Runs a blocking read on a detached thread, so that signals are still handled.
///
/// `spawn_blocking` will not do: a read cannot be cancelled, and tokio would wait for it at exit.
pub async fn read_on_thread<T: Send + 'static>(
    read: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    thread::Builder::new().name("onbook-stdin".into()).spawn(move || _ = sender.send(read()))?;
    result.await.map_err(io::Error::other)
}

/// Waits for SIGTERM.
#[cfg(unix)]
pub async fn terminated() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}

#[cfg(not(unix))]
pub async fn terminated() -> io::Result<()> {
    std::future::pending().await
}

/// Waits for SIGTERM or Ctrl-C.
pub async fn stop_signal() -> io::Result<()> {
    tokio::select! {
        signal = terminated() => signal,
        signal = tokio::signal::ctrl_c() => signal,
    }
}
