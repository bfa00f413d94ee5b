//! JSON-RPC 2.0 messages, one per line.
//!
//! The property tests and the fuzzer compile this module on its own, so it must not use the rest of
//! the crate.

mod error;
mod incoming;
mod outgoing;

pub use self::{
    error::RpcError,
    incoming::{
        ClientResponse, IncomingCall, IncomingMessage, InvalidMessage, Params, check_limits, parse,
        read_line,
    },
    outgoing::{Outbox, Reply, RpcResult},
};
