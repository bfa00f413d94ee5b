//! Drives Onbook for the scenarios, through the embedding API or over ACP.

mod acp_client;
mod harness;
mod pool;
mod remote;
mod session;
mod tenant;

pub use self::{
    harness::{Harness, spawn_server},
    pool::SessionPool,
    session::BenchSession,
};
