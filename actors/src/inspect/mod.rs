//! The request inspector: past model requests, from a session's log alone.

mod change;
mod past_request;
mod prefix;
mod requests;

pub use requests::{list, rebuild};
