//! ACP on the process's standard input and output.

use std::{
    io::{self, Write},
    thread,
};

use onbook_protocol::Identity;
use tokio::sync::{mpsc, oneshot};

use super::{connection::serve, rpc::read_line};
use crate::{access::ClientTransport, api::Tenant};

/// Serves one client as an admin of `tenant`, until it has closed its input and been answered.
pub async fn serve_stdio(tenant: &Tenant) -> io::Result<()> {
    let max_line_bytes = tenant.limits().message_bytes;
    let (line_sender, incoming) = mpsc::channel(2);
    let (outgoing, chunk_receiver) = mpsc::channel(1);
    let (write_result_sender, write_result) = oneshot::channel();

    // A read of standard input cannot be cancelled, so this thread ends with the process.
    thread::Builder::new()
        .name("onbook-stdin".into())
        .spawn(move || read_stdin(&line_sender, max_line_bytes))?;
    thread::Builder::new()
        .name("onbook-stdout".into())
        .spawn(move || write_result_sender.send(write_stdout(chunk_receiver)))?;

    let identity = Identity::admin(tenant.id().clone(), None);
    serve(tenant, identity, ClientTransport::Stdio, incoming, outgoing).await;
    match write_result.await.map_err(io::Error::other)? {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

fn read_stdin(lines: &mpsc::Sender<Vec<u8>>, max_line_bytes: usize) {
    let mut input = io::stdin().lock();
    while let Ok(Some(line)) = read_line(&mut input, max_line_bytes) {
        if lines.blocking_send(line).is_err() {
            break;
        }
    }
}

fn write_stdout(mut chunks: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    let mut output = io::stdout().lock();
    while let Some(chunk) = chunks.blocking_recv() {
        output.write_all(&chunk)?;
    }
    Ok(())
}
