//! Admits a client's requests, keeps those for one session in order, and runs them concurrently.
//!
//! Most requests start at once. A request is blocked while its session is being looked up (is the
//! client authorized, and which node owns the session?), while it is being confined to its
//! user's folder, or while an earlier one runs that must not be overtaken. Later requests for that
//! session then queue behind it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    future::poll_fn,
    task::{Poll, ready},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use onbook_protocol::{Error, ErrorCode, SessionId};
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    client::Client,
    handlers,
    methods::{Method, MethodScope},
    relay::{Location, LookupPurpose, PeerRequest, Relay},
    request::AcpRequest,
    rpc::{IncomingCall, Params, Reply, RpcError, RpcResult},
    wire::SessionParams,
};
use crate::api::Session;

/// How many requests one client may have open at once.
const MAX_OPEN_REQUESTS: usize = 16_384;
/// The open requests together may be as large as this many messages of the maximum size.
const MAX_OPEN_FULL_MESSAGES: usize = 8;
/// How many times a request is routed again because its session has just moved to another node.
const MAX_REROUTES: u8 = 3;

/// The open requests of one connection.
pub struct Dispatcher<'a> {
    client: &'a Client,
    relay: Option<&'a Relay<'a>>,
    tasks: FuturesUnordered<BoxFuture<'a, TaskOutput>>,
    /// The blocked requests of each session, in order of arrival. A session has an entry, even an
    /// empty one, for as long as its lookup, confinement or blocking request runs.
    blocked: BTreeMap<SessionId, Vec<OpenRequest>>,
    /// The sessions that may have moved again while they were blocked.
    moved_while_blocked: BTreeSet<SessionId>,
    finished: VecDeque<FinishedCall>,
    /// The cancellation tokens of open requests, by request id as JSON.
    cancel_tokens: BTreeMap<String, CancellationToken>,
    last_sequence: u64,
    open_count: usize,
    open_bytes: usize,
}

/// A call that is ready for its response.
pub struct FinishedCall {
    /// `None` for a notification.
    pub id: Option<Value>,
    pub outcome: RpcResult,
}

/// A request that has been admitted and has not finished.
struct OpenRequest {
    id: Option<Value>,
    request: AcpRequest,
    /// What the request adds to [`Dispatcher::open_bytes`].
    bytes: usize,
    /// The request's position in the order of arrival.
    sequence: u64,
    reroutes: u8,
}

/// How one of the dispatcher's tasks has ended.
enum TaskOutput {
    Finished { call: FinishedCall, bytes: usize },
    Located { session: SessionId, purpose: LookupPurpose, location: RpcResult<Location> },
    Confined { session: SessionId, open: Box<OpenRequest>, outcome: RpcResult<()> },
    Misrouted(Box<OpenRequest>),
    BlockingRequestEnded { session: SessionId, output: Box<TaskOutput> },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CancelRequestParams {
    request_id: Value,
}

impl OpenRequest {
    fn finish(self, outcome: RpcResult) -> TaskOutput {
        TaskOutput::Finished { call: FinishedCall { id: self.id, outcome }, bytes: self.bytes }
    }
}

impl<'a> Dispatcher<'a> {
    pub fn new(client: &'a Client, relay: Option<&'a Relay<'a>>) -> Self {
        Self {
            client,
            relay,
            tasks: FuturesUnordered::new(),
            blocked: BTreeMap::new(),
            moved_while_blocked: BTreeSet::new(),
            finished: VecDeque::new(),
            cancel_tokens: BTreeMap::new(),
            last_sequence: 0,
            open_count: 0,
            open_bytes: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.open_count == 0 && self.finished.is_empty()
    }

    /// Accepts a call from the client. Returns a finished call if there is one at once.
    pub fn receive(&mut self, call: IncomingCall) -> Option<FinishedCall> {
        let IncomingCall { id, method, params } = call;
        if self.client.is_peer && method == PeerRequest::METHOD {
            self.start_peer_request(id, params);
            return self.finished.pop_front();
        }
        let method = match self.allowed_method(&method) {
            Ok(Method::CancelRequest) => {
                return Some(FinishedCall { id, outcome: self.cancel_request(&params) });
            }
            Ok(method) => method,
            Err(error) => return Some(FinishedCall { id, outcome: Err(error) }),
        };
        let bytes = params.bytes() + id.as_ref().and_then(Value::as_str).map_or(0, str::len);
        match self.admit(id.as_ref(), method, params, bytes) {
            Ok(request) => self.open(id, request, bytes),
            Err(error) => return Some(FinishedCall { id, outcome: Err(error) }),
        }
        self.finished.pop_front()
    }

    /// Looks up a session that the client is subscribed to and that may have moved to another node.
    pub fn relocate(&mut self, id: SessionId) {
        if self.blocked.contains_key(&id) {
            self.moved_while_blocked.insert(id);
        } else if let Ok(session) = self.client.session(id.as_str()) {
            self.start_lookup(session, LookupPurpose::FollowMove);
        }
    }

    /// Waits for the next call to finish. Returns `None` if no request is open.
    pub async fn next_finished(&mut self) -> Option<FinishedCall> {
        poll_fn(|cx| {
            while self.finished.is_empty() {
                let Some(output) = ready!(self.tasks.poll_next_unpin(cx)) else { break };
                self.handle_output(output);
            }
            Poll::Ready(self.finished.pop_front())
        })
        .await
    }

    fn allowed_method(&self, name: &str) -> RpcResult<Method> {
        let method = Method::from_name(name).ok_or_else(|| RpcError::method_not_found(name))?;
        if !self.client.access.identity.role().includes(method.role()) {
            let message = format!("{name} needs the {} role", method.role());
            return Err(Error::new(ErrorCode::Forbidden, message).into());
        }
        Ok(method)
    }

    fn cancel_request(&self, params: &Params) -> RpcResult {
        let id = params.parse::<CancelRequestParams>()?.request_id;
        if let Some(token) = self.cancel_tokens.get(&id.to_string()) {
            token.cancel();
        }
        Reply::empty()
    }

    /// Checks the limits on open requests, and reads which session the request is for.
    fn admit(
        &self,
        id: Option<&Value>,
        method: Method,
        params: Params,
        bytes: usize,
    ) -> RpcResult<AcpRequest> {
        // Cancels have higher limits, so that a client that is at its limit can still stop turns.
        let factor = if matches!(method, Method::Cancel | Method::CancelTurn) { 2 } else { 1 };
        let Self { open_count, open_bytes, .. } = *self;
        let message_bytes = self.client.access.tenant.limits().message_bytes;
        if open_count >= MAX_OPEN_REQUESTS * factor
            || (open_bytes + bytes) / (MAX_OPEN_FULL_MESSAGES * factor) > message_bytes
        {
            let message =
                format!("{open_count} requests of {open_bytes} bytes are open; wait for an answer");
            return Err(Error::new(ErrorCode::LimitExceeded, message).into());
        }
        let session = match method.scope() {
            MethodScope::Tenant => None,
            MethodScope::Session => {
                Some(self.client.session(&params.parse::<SessionParams>()?.session_id)?)
            }
        };
        let cancel = method.is_cancellable().then(CancellationToken::new);
        let peer_call_id = id.filter(|_| self.client.is_peer).and_then(Value::as_u64);
        Ok(AcpRequest { method, params, session, cancel, peer_call_id })
    }

    fn open(&mut self, id: Option<Value>, request: AcpRequest, bytes: usize) {
        self.last_sequence += 1;
        self.open_count += 1;
        self.open_bytes += bytes;
        if let (Some(id), Some(token)) = (&id, &request.cancel) {
            self.cancel_tokens.insert(id.to_string(), token.clone());
        }
        let open = OpenRequest { id, request, bytes, sequence: self.last_sequence, reroutes: 0 };
        match self.known_location(&open.request) {
            Some(location) => self.start(open, location),
            None => self.block(open),
        }
    }

    /// Where a request can run right now, or `None` if it must wait.
    fn known_location(&self, request: &AcpRequest) -> Option<Location> {
        let Some(session) = &request.session else { return Some(Location::Local) };
        if self.blocked.contains_key(session.id())
            || !self.client.access.is_authorized(session.id())
        {
            return None;
        }
        match self.relay {
            Some(relay) => relay.locator().known_location(session),
            None => Some(Location::Local),
        }
    }

    /// Queues a request behind its session's lookup, and starts a lookup if none is running.
    fn block(&mut self, open: OpenRequest) {
        let Some(session) = &open.request.session else { return };
        if !self.blocked.contains_key(session.id()) {
            self.start_lookup(session.clone(), LookupPurpose::for_method(open.request.method));
        }
        // A request that was misrouted goes back to its original position.
        let queue = self.blocked.entry(session.id().clone()).or_default();
        let position = queue.partition_point(|earlier| earlier.sequence < open.sequence);
        queue.insert(position, open);
    }

    fn start_lookup(&mut self, session: Session, purpose: LookupPurpose) {
        let Self { client, relay, .. } = *self;
        self.blocked.insert(session.id().clone(), Vec::new());
        self.tasks.push(Box::pin(async move {
            let location = look_up(client, relay, &session, purpose).await;
            TaskOutput::Located { session: session.id().clone(), purpose, location }
        }));
    }

    /// Runs a request, after confining its session if this is a user's first use of it. The session is
    /// blocked meanwhile, so that later requests do not overtake this one.
    fn start(&mut self, open: OpenRequest, location: Location) {
        let client = self.client;
        // A request that ended meanwhile may have closed the session, so that it must be looked up again.
        if open
            .request
            .session
            .as_ref()
            .is_some_and(|session| !client.access.is_authorized(session.id()))
        {
            self.block(open);
        } else if location == Location::Local
            && LookupPurpose::for_method(open.request.method).loads()
            && let Some(session) = &open.request.session
            && client.access.must_confine(session.id())
        {
            let session = session.clone();
            self.blocked.insert(session.id().clone(), Vec::new());
            self.tasks.push(Box::pin(async move {
                let outcome = client.access.confine(&session).await.map_err(RpcError::from);
                let session = session.id().clone();
                TaskOutput::Confined { session, open: Box::new(open), outcome }
            }));
        } else {
            self.execute(open, location);
        }
    }

    fn execute(&mut self, mut open: OpenRequest, location: Location) {
        let client = self.client;
        // A request that is forwarded blocks its session on the other node.
        let blocks = location == Location::Local && open.request.method.blocks_session();
        let blocked = open.request.session.as_ref().filter(|_| blocks).map(|it| it.id().clone());
        let Some(relay) = self.relay else {
            return self.spawn_request(blocked, async move {
                let outcome = handlers::handle(client, None, &open.request).await;
                open.finish(outcome)
            });
        };
        self.spawn_request(blocked, async move {
            let handle_locally = || handlers::handle(client, Some(relay), &open.request);
            let outcome = relay.execute(&open.request, location, handle_locally).await;
            let is_misrouted = outcome.as_ref().is_err_and(RpcError::is_misrouted);
            if is_misrouted && open.request.session.is_some() && open.reroutes < MAX_REROUTES {
                open.reroutes += 1;
                return TaskOutput::Misrouted(Box::new(open));
            }
            open.finish(outcome)
        });
    }

    /// Starts a request's task. Later requests for the session `blocked` wait until it has ended.
    fn spawn_request(
        &mut self,
        blocked: Option<SessionId>,
        task: impl Future<Output = TaskOutput> + Send + 'a,
    ) {
        let Some(session) = blocked else { return self.spawn(task) };
        self.blocked.insert(session.clone(), Vec::new());
        self.spawn(
            task.map(|output| TaskOutput::BlockingRequestEnded { session, output: output.into() }),
        );
    }

    fn start_peer_request(&mut self, id: Option<Value>, params: Params) {
        let client = self.client;
        self.open_count += 1;
        self.spawn(async move {
            let outcome = PeerRequest::handle(client, params).await;
            TaskOutput::Finished { call: FinishedCall { id, outcome }, bytes: 0 }
        });
    }

    /// Starts a task and polls it once. That poll puts the call in its session's mailbox, ahead of
    /// the client's next call.
    fn spawn(&mut self, task: impl Future<Output = TaskOutput> + Send + 'a) {
        let mut task = task.boxed();
        match (&mut task).now_or_never() {
            Some(output) => self.handle_output(output),
            None => self.tasks.push(task),
        }
    }

    fn handle_output(&mut self, output: TaskOutput) {
        match output {
            TaskOutput::Finished { call, bytes } => {
                self.open_count -= 1;
                self.open_bytes -= bytes;
                if let Some(id) = &call.id {
                    self.cancel_tokens.remove(&id.to_string());
                }
                self.finished.push_back(call);
            }
            TaskOutput::Located { session, purpose, location } => {
                self.unblock(session, purpose, &location);
            }
            TaskOutput::Confined { session, open, outcome } => {
                match outcome {
                    Ok(()) => self.block(*open),
                    Err(error) => self.handle_output(open.finish(Err(error))),
                }
                self.unblock(session, LookupPurpose::Load, &Ok(Location::Local));
            }
            TaskOutput::Misrouted(open) => self.block(*open),
            TaskOutput::BlockingRequestEnded { session, output } => {
                self.handle_output(*output);
                self.unblock(session, LookupPurpose::Read, &Ok(Location::Local));
            }
        }
    }

    /// Starts a session's blocked requests, given the result of a lookup made for `purpose`.
    fn unblock(&mut self, id: SessionId, purpose: LookupPurpose, location: &RpcResult<Location>) {
        for open in self.blocked.remove(&id).unwrap_or_default() {
            // A lookup that did not load the session does not say which node will own it.
            let method = open.request.method;
            let needs_new_lookup = !purpose.loads() && LookupPurpose::for_method(method).loads();
            if needs_new_lookup || self.blocked.contains_key(&id) {
                self.block(open);
                continue;
            }
            match location {
                Ok(location) => self.start(open, location.clone()),
                // ACP requires that deleting a missing session succeeds.
                Err(error) if error.is_session_not_found() && method == Method::Delete => {
                    self.handle_output(open.finish(Reply::empty()));
                }
                Err(error) => self.handle_output(open.finish(Err(error.clone()))),
            }
        }
        if self.moved_while_blocked.remove(&id) {
            self.relocate(id);
        }
    }
}

/// Checks that the client may use a session, and finds the node that serves it.
async fn look_up(
    client: &Client,
    relay: Option<&Relay<'_>>,
    session: &Session,
    purpose: LookupPurpose,
) -> RpcResult<Location> {
    client.access.authorize(session.id()).await?;
    match relay {
        Some(relay) => Box::pin(relay.locator().locate(session, purpose)).await,
        None => Ok(Location::Local),
    }
}
