//! Passes on to a client what other nodes send about its sessions.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use agent_client_protocol_schema::v1::Error as WireError;
use onbook_protocol::{
    AgentId, Event, InputId, InputKind, Seq, SessionId, Update, Warning, WarningCode,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    client::Client,
    methods::Method,
    outgoing_requests::ClosedInputs,
    relay::{AcceptedTurn, Peer, Relay, RelayEvent},
    rpc::{Reply, RpcError},
    wire::{CursorMeta, EventNotification},
    writer::ConnectionWriter,
};

/// A JSON-RPC message from another node.
#[derive(Deserialize)]
struct PeerMessage<'a> {
    id: Option<u64>,
    method: Option<&'a str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    result: Option<Box<RawValue>>,
    error: Option<WireError>,
}

/// The fields that this node reads from the params of any notification that it passes on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NotificationFields<'a> {
    session_id: Option<SessionId>,
    /// In `$/cancel_request`.
    request_id: Option<u64>,
    /// In `_onbook/session/event`.
    seq: Option<Seq>,
    /// In `_onbook/session/event`.
    event: Option<&'a str>,
    /// In the event `input`.
    input: Option<InputTag>,
    /// In the event `input_closed`.
    input_id: Option<InputId>,
    /// In `session/update`.
    #[serde(borrow)]
    update: Option<UpdateTag<'a>>,
    /// In `session/update`.
    #[serde(rename = "_meta")]
    meta: Option<CursorMeta>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UpdateTag<'a> {
    session_update: &'a str,
}

#[derive(Deserialize)]
struct InputTag {
    kind: InputKind,
}

pub fn handle_event(
    event: RelayEvent,
    relay: &Relay,
    client: &Client,
    writer: &mut ConnectionWriter,
) {
    match event {
        RelayEvent::Message { peer, text } => {
            if let Err(error) = handle_message(&peer, &text, relay, client, writer) {
                tracing::error!(peer.address, "a node's message cannot be read: {error}");
            }
        }
        RelayEvent::Disconnected { peer, cause } => {
            tracing::info!(peer.address, "the connection to a node ended: {cause}");
            writer.requests.cancel_forwarded(&peer, None, &mut writer.outbox);
            relay.handle_disconnect(peer);
        }
        RelayEvent::MissedUpdates { session, cursor } => {
            let message = "updates may have been lost as the session changed nodes; \
                           catch up from this update's cursor, or load the session again";
            let event = Event::Warning(Warning::new(WarningCode::Lagged, message));
            writer.encode_update(Update::new(session, AgentId::MAIN, cursor, event));
        }
    }
}

fn handle_message(
    peer: &Arc<Peer>,
    text: &str,
    relay: &Relay,
    client: &Client,
    writer: &mut ConnectionWriter,
) -> serde_json::Result<()> {
    let message: PeerMessage = serde_json::from_str(text)?;
    let (Some(method), Some(params)) = (message.method, message.params) else {
        handle_response(peer, message);
        return Ok(());
    };
    if let Some(id) = message.id {
        writer.requests.forward(peer, id, method, params, &mut writer.outbox);
        return Ok(());
    }
    if method == AcceptedTurn::METHOD {
        peer.record_turn(serde_json::from_str(params.get())?);
        return Ok(());
    }
    let fields: NotificationFields = serde_json::from_str(params.get())?;
    if method == Method::CancelRequest.name() && fields.request_id.is_some() {
        writer.requests.cancel_forwarded(peer, fields.request_id, &mut writer.outbox);
        return Ok(());
    }
    if let Some(InputTag { kind: InputKind::Tool }) = fields.input {
        client.wants_events.store(true, Relaxed);
    }
    withdraw_closed_inputs(&fields, writer);
    record_progress(relay, fields);
    // A node always sends events, since they tell this node when a turn ends. The client gets them
    // only if it has asked for them.
    if method != EventNotification::METHOD || client.wants_events.load(Relaxed) {
        writer.outbox.push_line(text);
    }
    Ok(())
}

fn handle_response(peer: &Peer, message: PeerMessage) {
    let Some(id) = message.id else { return };
    if let Some(error) = message.error {
        peer.complete(id, Err(RpcError::from_peer(error)));
    } else if let Some(result) = message.result {
        peer.complete(id, Ok(Reply::from_raw(result)));
    }
}

/// A request for permission may have come from a node that the session has since left.
fn withdraw_closed_inputs(fields: &NotificationFields, writer: &mut ConnectionWriter) {
    let Some(session) = &fields.session_id else { return };
    let closed = match (&fields.input_id, fields.event) {
        (Some(input), _) => ClosedInputs::One(input),
        (None, Some("ended" | "failed")) => ClosedInputs::All,
        _ => return,
    };
    writer.requests.withdraw(session, closed, &mut writer.outbox);
}

/// Records how far the client has been updated, so that its subscription can resume on another node.
fn record_progress(relay: &Relay, fields: NotificationFields) {
    let cursor = fields.seq.or(fields.meta.map(|CursorMeta::Onbook { seq }| seq));
    let kind = fields.event.or(fields.update.map(|update| update.session_update));
    let (Some(session), Some(cursor), Some(kind)) = (fields.session_id, cursor, kind) else {
        return;
    };
    let is_mid_turn = match kind {
        "notice" => return,
        "started" => Some(true),
        "ended" | "failed" => Some(false),
        _ if kind.ends_with("_chunk") => Some(true),
        _ => None,
    };
    relay.subscriptions.advance(&session, cursor, is_mid_turn);
}
