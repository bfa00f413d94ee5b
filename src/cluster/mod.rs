//! How the nodes of a cluster find, authenticate and watch each other.
//!
//! A cluster is the set of processes on one PostgreSQL store. This module knows nothing of ACP:
//! `acp::relay` and the HTTP API use it to forward a client's requests to the node that owns their session.

mod address;
mod connect;
mod connections;
mod token;
mod watcher;

pub use self::{
    address::parse_advertised_address,
    connect::connect_to_peer,
    connections::{PeerConnections, split_address},
    token::{PEER_TOKEN_HEADER, PeerToken},
    watcher::{ClusterWatcher, SessionWatch},
};
