//! Drives Onbook for the scenarios, through the embedding API, over ACP or over the HTTP API.

mod acp_client;
mod harness;
mod http_client;
mod pool;
mod remote;
mod session;
mod tenant;

pub use self::{
    harness::{Harness, spawn_server},
    pool::SessionPool,
    session::BenchSession,
};
