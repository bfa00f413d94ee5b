//! The requests that Onbook sends to a client: for permission, and for the client's open files.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use agent_client_protocol_schema::v1::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse,
};
use onbook_protocol::{Approval, CallId, InputAnswer, InputId, Permission, SessionId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::oneshot;

use super::{
    client::Client,
    client_files::FileRequest,
    convert::calls,
    methods::Method,
    relay::Peer,
    rpc::{ClientResponse, Outbox},
    wire::{RequestMeta, response_meta},
};

const REQUEST_PERMISSION: &str = "session/request_permission";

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
    /// The inputs that the client has been asked about. One stays after the client's answer, until
    /// it has closed, since its session may send it again before it has read that answer.
    asked: BTreeMap<SessionId, Vec<AskedInput>>,
    /// The open calls of client tools, for a client that cannot reconnect to answer them.
    tool_inputs: Vec<InputId>,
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

struct AskedInput {
    input: InputId,
    call: CallId,
    request_id: u64,
    /// The client's result and its name. Whoever asked may lose the answer, and ask again.
    answer: Option<(Value, String)>,
}

impl PendingRequest {
    fn respond(self, response: ClientResponse, answerer: &str) {
        match self {
            Self::File(sender) => _ = sender.send(response),
            Self::Forwarded { peer, peer_id } => peer.respond(peer_id, response),
            Self::Permission(permission) => {
                // An error is not a rejection, since another subscriber may still answer.
                if let Ok(result) = response {
                    permission.answer(InputAnswer::from(parse_approval(result)).by(answerer));
                }
            }
        }
    }
}

/// Which of a session's inputs need no answer any more.
#[derive(Clone, Copy)]
pub enum ClosedInputs<'a> {
    One(&'a InputId),
    /// Those of a call that has started or ended. A slow client may miss that they have closed.
    OfCall(&'a CallId),
    All,
}

/// The fields that this node reads from another node's request for permission.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PermissionFields {
    tool_call: CallFields,
    #[serde(rename = "_meta")]
    meta: RequestMeta<PermissionMeta>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallFields {
    tool_call_id: CallId,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PermissionMeta {
    input_id: InputId,
}

impl OutgoingRequests {
    /// Asks the client for permission, unless it has been asked about the same input.
    pub fn send_permission_request(&mut self, permission: Permission, outbox: &mut Outbox) {
        let input = permission.input().id().clone();
        let options = PERMISSION_OPTIONS
            .iter()
            .filter(|(approval, ..)| permission.choices().contains(approval))
            .map(|(_, id, label, kind)| PermissionOption::new(*id, *label, *kind))
            .collect();
        let call = permission.call().id.clone();
        let shown_call = calls::to_acp(permission.call()).into();
        let params =
            RequestPermissionRequest::new(input.session().to_string(), shown_call, options)
                .meta(response_meta(json!(PermissionMeta { input_id: input.clone() })));
        self.ask_once(input, call, PendingRequest::Permission(permission), &params, outbox);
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
        if method == REQUEST_PERMISSION
            && let Ok(fields) = serde_json::from_str::<PermissionFields>(params.get())
            && let Some(PermissionMeta { input_id }) = fields.meta.onbook
        {
            self.ask_once(input_id, fields.tool_call.tool_call_id, pending, &params, outbox);
        } else {
            self.send(pending, method, &params, outbox);
        }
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

    /// Cancels the permission requests for inputs that have closed without this client's answer.
    pub fn withdraw(&mut self, session: &SessionId, closed: ClosedInputs, outbox: &mut Outbox) {
        if let ClosedInputs::One(closed) = closed {
            self.tool_inputs.retain(|input| input != closed);
        }
        let Some(asked) = self.asked.get_mut(session) else { return };
        let has_closed = |asked: &mut AskedInput| match closed {
            ClosedInputs::One(input) => asked.input == *input,
            ClosedInputs::OfCall(call) => asked.call == *call,
            ClosedInputs::All => true,
        };
        for AskedInput { request_id, .. } in asked.extract_if(.., has_closed) {
            if self.pending.remove(&request_id).is_some() {
                send_cancel(request_id, outbox);
            }
        }
        if asked.is_empty() {
            self.asked.remove(session);
        }
    }

    pub fn handle_response(&mut self, id: &Value, response: ClientResponse, client: &Client) {
        let Some((id, pending)) = id.as_u64().and_then(|id| self.pending.remove_entry(&id)) else {
            return;
        };
        let answerer = client.access.answerer_name();
        match &response {
            Ok(result) => {
                if let Some(asked) =
                    self.asked.values_mut().flatten().find(|it| it.request_id == id)
                {
                    asked.answer = Some((result.clone(), answerer.clone()));
                }
            }
            Err(_) => self.allow_asking_again(&BTreeSet::from([id])),
        }
        pending.respond(response, &answerer);
    }

    /// Drops all pending requests, and sends no more.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.pending.clear();
    }

    pub fn note_tool_input(&mut self, input: InputId) {
        self.tool_inputs.push(input);
    }

    /// Takes a call of a client tool that the client can no longer answer.
    pub fn take_abandoned_tool_input(&mut self) -> Option<InputId> {
        self.tool_inputs.pop_if(|_| self.is_closed)
    }

    fn ask_once(
        &mut self,
        input: InputId,
        call: CallId,
        pending: PendingRequest,
        params: &impl Serialize,
        outbox: &mut Outbox,
    ) {
        if self.is_closed {
            return;
        }
        let asked = self.asked.entry(input.session().clone()).or_default();
        if let Some(earlier) = asked.iter().find(|earlier| earlier.input == input) {
            // The session may have moved, so the answer goes to whoever has asked last.
            if let Some(destination) = self.pending.get_mut(&earlier.request_id) {
                *destination = pending;
            } else if let Some((result, answerer)) = &earlier.answer {
                pending.respond(Ok(result.clone()), answerer);
            }
            return;
        }
        asked.push(AskedInput { input, call, request_id: self.last_id + 1, answer: None });
        self.send(pending, REQUEST_PERMISSION, params, outbox);
    }

    /// Forgets requests that have ended with no answer, although their inputs may still be open.
    fn allow_asking_again(&mut self, request_ids: &BTreeSet<u64>) {
        self.asked.retain(|_, asked| {
            asked.retain(|asked| !request_ids.contains(&asked.request_id));
            !asked.is_empty()
        });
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
        let mut cancelled = BTreeSet::new();
        for (id, _) in self.pending.extract_if(.., |_, pending| matches(pending)) {
            send_cancel(id, outbox);
            cancelled.insert(id);
        }
        if !cancelled.is_empty() {
            self.allow_asking_again(&cancelled);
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
