//! The Agent Client Protocol, version 1, over a JSON-RPC loop in which every queue is bounded.
//!
//! Requests run concurrently, but they reach each session in the order in which they arrived, and a
//! response never overtakes an update that came before it. ACP's types stay in this module.
//!
//! To follow a request, start at the loop in `connection`. `rpc` parses the line, `dispatcher`
//! checks and orders the request, `handlers` calls the embedding API, and `writer` sends the
//! response. In a cluster, `relay` forwards the request if another node owns its session.

mod client;
mod client_files;
mod connection;
mod convert;
mod dispatcher;
mod forwarded;
mod handlers;
mod methods;
mod notifications;
mod outgoing_requests;
mod relay;
mod request;
mod rpc;
mod stdio;
mod wire;
mod writer;

pub use self::{
    connection::serve,
    methods::{Method, MethodScope, schema},
    stdio::serve_stdio,
};
pub(crate) use self::{
    connection::{ClusterRole, serve_in_cluster},
    convert::content::to_prompt,
    notifications::VOID_MARK,
    rpc::check_limits,
};
pub use crate::access::ClientTransport;
