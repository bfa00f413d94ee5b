//! A call that has passed the checks of role and limits.

use tokio_util::sync::CancellationToken;

use super::{methods::Method, rpc::Params};
use crate::api::Session;

pub struct AcpRequest {
    pub method: Method,
    pub params: Params,
    /// The session that the request names, if its method has session scope.
    pub session: Option<Session>,
    /// Triggered by `$/cancel_request`. Only a [cancellable](Method::is_cancellable) method has one.
    pub cancel: Option<CancellationToken>,
    /// The request's id, if another node has forwarded it.
    pub peer_call_id: Option<u64>,
}
