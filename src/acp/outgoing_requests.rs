//! The requests that Onbook sends to a client: for permission, and for the client's open files.

use std::{collections::BTreeMap, sync::Arc};

use agent_client_protocol_schema::v1::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse,
};
use onbook_protocol::{Approval, CallId, Permission, SessionId};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::oneshot;

use super::{
    client_files::FileRequest,
    convert::calls,
    methods::Method,
    relay::Peer,
    rpc::{ClientResponse, Outbox},
};

/// Each approval, with the id, label and kind of its option in ACP.
const PERMISSION_OPTIONS: [(Approval, &str, &str, PermissionOptionKind); 3] = [
    (Approval::AllowOnce, "allow_once", "Allow", PermissionOptionKind::AllowOnce),
    (Approval::AllowAlways, "allow_always", "Always allow", PermissionOptionKind::AllowAlways),
    (Approval::Reject, "reject_once", "Reject", PermissionOptionKind::RejectOnce),
];

/// The requests that the client has not answered yet. A running tool call has at most one.
#[derive(Default)]
pub struct OutgoingRequests {
    last_id: u64,
    pending: BTreeMap<u64, PendingRequest>,
    /// The id of the permission request for each tool call, until the call starts or ends.
    permission_ids: BTreeMap<SessionId, BTreeMap<CallId, u64>>,
    /// Set once the client has closed its side of the connection, and so cannot answer.
    is_closed: bool,
}

/// Where the client's response to a request goes.
enum PendingRequest {
    Permission(Permission),
    File(oneshot::Sender<ClientResponse>),
    /// A request from another node, with the id that it has there.
    Forwarded {
        peer: Arc<Peer>,
        peer_id: u64,
    },
}

impl OutgoingRequests {
    /// Asks the client for permission, unless a request for the same tool call is pending.
    pub fn send_permission_request(
        &mut self,
        session: SessionId,
        permission: Permission,
        outbox: &mut Outbox,
    ) {
        let ids = self.permission_ids.entry(session.clone()).or_default();
        let id = ids.entry(permission.call().id.clone()).or_default();
        if self.pending.contains_key(id) {
            return;
        }
        *id = self.last_id + 1;
        let options = PERMISSION_OPTIONS
            .iter()
            .filter(|(approval, ..)| permission.choices().contains(approval))
            .map(|(_, id, label, kind)| PermissionOption::new(*id, *label, *kind))
            .collect();
        let call = calls::to_acp(permission.call()).into();
        let params = RequestPermissionRequest::new(session.to_string(), call, options);
        let pending = PendingRequest::Permission(permission);
        self.send(pending, "session/request_permission", &params, outbox);
    }

    /// Sends an `fs/*` request, and cancels earlier ones whose tools have stopped waiting.
    pub fn send_file_request(&mut self, request: FileRequest, outbox: &mut Outbox) {
        self.cancel_where(
            outbox,
            |pending| matches!(pending, PendingRequest::File(response) if response.is_closed()),
        );
        self.send(PendingRequest::File(request.response), request.method, &request.params, outbox);
    }

    /// Passes on a request that another node has sent for the client.
    pub fn forward(
        &mut self,
        peer: &Arc<Peer>,
        peer_id: u64,
        method: &str,
        params: &RawValue,
        outbox: &mut Outbox,
    ) {
        let pending = PendingRequest::Forwarded { peer: peer.clone(), peer_id };
        self.send(pending, method, &params, outbox);
    }

    /// Cancels the request that a node knows as `id`, or all of that node's requests.
    pub fn cancel_forwarded(&mut self, from: &Arc<Peer>, id: Option<u64>, outbox: &mut Outbox) {
        self.cancel_where(outbox, |pending| match pending {
            PendingRequest::Forwarded { peer, peer_id } => {
                peer == from && id.is_none_or(|id| id == *peer_id)
            }
            _ => false,
        });
    }

    /// Cancels the permission request for a tool call that has started or ended without this
    /// client's answer. With no `call`, it cancels all of the session's permission requests.
    pub fn cancel_permission_requests(
        &mut self,
        session: &SessionId,
        call: Option<&CallId>,
        outbox: &mut Outbox,
    ) {
        let Some(ids) = self.permission_ids.get_mut(session) else { return };
        for (_, id) in ids.extract_if(.., |other, _| call.is_none_or(|call| call == other)) {
            if self.pending.remove(&id).is_some() {
                send_cancel(id, outbox);
            }
        }
        if ids.is_empty() {
            self.permission_ids.remove(session);
        }
    }

    pub fn handle_response(&mut self, id: &Value, response: ClientResponse) {
        let Some(pending) = id.as_u64().and_then(|id| self.pending.remove(&id)) else { return };
        match pending {
            PendingRequest::File(sender) => {
                let _ = sender.send(response);
            }
            PendingRequest::Forwarded { peer, peer_id } => peer.respond(peer_id, response),
            PendingRequest::Permission(permission) => {
                // An error is not a rejection, since another subscriber may still answer.
                if let Ok(result) = response {
                    permission.answer(parse_approval(result));
                }
            }
        }
    }

    /// Drops all pending requests, and sends no more.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.pending.clear();
    }

    fn send(
        &mut self,
        pending: PendingRequest,
        method: &str,
        params: &impl Serialize,
        outbox: &mut Outbox,
    ) {
        if !self.is_closed {
            self.last_id += 1;
            self.pending.insert(self.last_id, pending);
            outbox.request(self.last_id, method, params);
        }
    }

    fn cancel_where(&mut self, outbox: &mut Outbox, matches: impl Fn(&PendingRequest) -> bool) {
        for (id, _) in self.pending.extract_if(.., |_, pending| matches(pending)) {
            send_cancel(id, outbox);
        }
    }
}

fn send_cancel(id: u64, outbox: &mut Outbox) {
    outbox.notify(Method::CancelRequest.name(), &json!({ "requestId": id }));
}

/// Any response that does not select a known option is a rejection.
fn parse_approval(result: Value) -> Approval {
    let Ok(response) = serde_json::from_value::<RequestPermissionResponse>(result) else {
        return Approval::Reject;
    };
    let RequestPermissionOutcome::Selected(selected) = response.outcome else {
        return Approval::Reject;
    };
    let option = PERMISSION_OPTIONS.iter().find(|(_, id, ..)| *id == &*selected.option_id.0);
    option.map_or(Approval::Reject, |(approval, ..)| *approval)
}
