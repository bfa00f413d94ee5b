//! The event loop of one connection, independent of its transport.

use std::{future::pending, sync::Arc};

use onbook_protocol::InputAnswer;
use onbook_protocol::{Identity, SessionId};
use tokio::sync::mpsc;

use super::{
    client::Client,
    client_files::ClientFiles,
    dispatcher::Dispatcher,
    forwarded,
    relay::{AcceptedTurn, Relay, RelayEvent},
    rpc::{self, IncomingMessage, InvalidMessage},
    writer::ConnectionWriter,
};
use crate::{access::ClientTransport, api::Tenant, cluster::ClusterWatcher};

/// The part that a connection plays in a cluster.
pub enum ClusterRole {
    /// There is no cluster.
    Standalone,
    /// A client's connection to a node. Requests for other nodes' sessions are forwarded to them.
    Forwarder(Arc<ClusterWatcher>),
    /// Another node's connection on behalf of a client. Its requests are never forwarded again.
    Peer,
}

impl ClusterRole {
    /// How far a message may exceed the size limit. Forwarding gives a message a new id, which can
    /// make it longer.
    pub fn extra_message_bytes(&self) -> usize {
        if matches!(self, Self::Peer) { 256 } else { 0 }
    }
}

/// Serves a client until `outgoing` closes, or until `incoming` has closed and all its requests are
/// answered. Each item of `incoming` is one message, and each of `outgoing` is one or more lines.
///
/// Dropping the future ends the connection, but does not cancel turns.
pub fn serve(
    tenant: &Tenant,
    identity: Identity,
    transport: ClientTransport,
    incoming: mpsc::Receiver<Vec<u8>>,
    outgoing: mpsc::Sender<Vec<u8>>,
) -> impl Future<Output = ()> {
    serve_in_cluster(tenant, identity, transport, ClusterRole::Standalone, incoming, outgoing)
}

/// Like [`serve`], for a connection that may be part of a cluster.
pub async fn serve_in_cluster(
    tenant: &Tenant,
    identity: Identity,
    transport: ClientTransport,
    role: ClusterRole,
    mut incoming: mpsc::Receiver<Vec<u8>>,
    outgoing: mpsc::Sender<Vec<u8>>,
) {
    let limits = tenant.limits();
    let (files, mut file_requests) = ClientFiles::new();
    let is_peer = matches!(role, ClusterRole::Peer);
    let (accepted_sender, mut accepted_turns) = mpsc::unbounded_channel();
    let (client, updates) =
        Client::new(tenant, identity, transport, is_peer, Arc::new(files), accepted_sender);
    // Boxed, so that connections outside a cluster do not pay for its size.
    let relay = match &role {
        ClusterRole::Forwarder(watcher) => Some(Box::new(Relay::new(&client, watcher))),
        ClusterRole::Standalone | ClusterRole::Peer => None,
    };
    let relay = relay.as_deref();
    let mut dispatcher = Dispatcher::new(&client, relay);
    let mut writer = ConnectionWriter::new(&client, relay, updates);
    let mut is_reading = true;
    loop {
        while let Some(input) = writer.requests.take_abandoned_tool_input() {
            let why = "The client went away. The call may or may not have taken effect.";
            // It fails if another process has answered first.
            let _ = Box::pin(tenant.inputs().answer(&input, InputAnswer::error(why))).await;
        }
        writer.encode_ready_responses();
        let has_room = writer.has_room();
        let unsent_bytes = writer.unsent_bytes();
        if !is_reading && dispatcher.is_idle() && unsent_bytes == 0 {
            return;
        }
        // Sending comes last, so that everything that is ready goes out together. Reading continues
        // while the client is slow to read, so that its cancels get through.
        tokio::select! {
            biased;
            Some(finished) = dispatcher.next_finished(), if has_room => {
                writer.queue_response(finished.id, finished.outcome);
            }
            // One at a time, so that a response is written before the message that follows it.
            (relay, event) = next_relay_event(relay), if has_room => {
                forwarded::handle_event(event, relay, &client, &mut writer);
            }
            session = next_moved_session(relay) => dispatcher.relocate(session),
            Some(accepted) = accepted_turns.recv(), if is_peer => {
                writer.outbox.notify(AcceptedTurn::METHOD, &accepted);
            }
            Some(()) = writer.encode_next_update(), if has_room => {}
            Some(request) = file_requests.recv(), if has_room => {
                writer.requests.send_file_request(request, &mut writer.outbox);
            }
            line = incoming.recv(), if is_reading && unsent_bytes <= limits.unsent_bytes => {
                if let Some(line) = line {
                    let message = rpc::parse(&line, limits, role.extra_message_bytes());
                    // The line may be large, and its params have been copied.
                    drop(line);
                    handle_message(message, &mut dispatcher, &mut writer);
                } else {
                    is_reading = false;
                    writer.requests.close();
                }
            }
            permit = outgoing.reserve(), if unsent_bytes > 0 => match permit {
                Ok(permit) => permit.send(std::mem::take(&mut writer.outbox.bytes)),
                Err(_) => return,
            },
        }
    }
}

fn handle_message(
    message: Result<IncomingMessage, InvalidMessage>,
    dispatcher: &mut Dispatcher,
    writer: &mut ConnectionWriter,
) {
    match message {
        Ok(IncomingMessage::Call(call)) => {
            if let Some(finished) = dispatcher.receive(call) {
                writer.queue_response(finished.id, finished.outcome);
            }
        }
        Ok(IncomingMessage::Response { id, response }) => {
            writer.handle_response(&id, response);
        }
        Err(InvalidMessage { id, error, responds_to }) => {
            writer.outbox.respond(&id, Err(&error));
            if let Some(our_id) = responds_to {
                let message = format!("the client's answer was refused: {}", error.message());
                writer.handle_response(&our_id.into(), Err(message));
            }
        }
    }
}

/// Never completes outside a cluster.
async fn next_relay_event<'a, 'b>(relay: Option<&'a Relay<'b>>) -> (&'a Relay<'b>, RelayEvent) {
    if let Some(relay) = relay
        && let Some(event) = relay.next_event().await
    {
        return (relay, event);
    }
    pending().await
}

/// Never completes outside a cluster.
async fn next_moved_session(relay: Option<&Relay<'_>>) -> SessionId {
    match relay {
        Some(relay) => relay.subscriptions.next_moved().await,
        None => pending().await,
    }
}
