//! How listed sessions stand, on whichever node they are.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use onbook_actors::LiveStatus;
use onbook_protocol::{Generation, Result, SessionId};

use crate::acp::client::Client;

#[derive(Clone, Copy)]
pub enum State {
    Live(LiveStatus),
    /// Another node has it, and has not said more.
    Elsewhere,
    Dormant,
}

/// One for each of `ids`. This wakes nothing.
pub async fn of(client: &Client, ids: &[SessionId]) -> Result<Vec<State>> {
    let tenant = &client.tenant.0;
    let owners: BTreeMap<_, _> = match tenant.host().store.cluster() {
        Some(cluster) => cluster.owners(tenant.id(), ids).await?.into_iter().collect(),
        None => BTreeMap::new(),
    };
    Ok(join_all(ids.iter().map(|id| state(client, id, owners.get(id)))).await)
}

async fn state(client: &Client, id: &SessionId, owner: Option<&Option<String>>) -> State {
    match (owner, client.relay()) {
        (None, _) => client.tenant.0.pulse(id).await.map_or(State::Dormant, State::Live),
        (Some(Some(address)), Some(relay)) => {
            relay.pulse(client, id, address).await.map_or(State::Elsewhere, State::Live)
        }
        (Some(_), _) => State::Elsewhere,
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Live(LiveStatus { is_running: true, .. }) => "running",
            Self::Live(_) => "idle",
            Self::Elsewhere => "elsewhere",
            Self::Dormant => "dormant",
        }
    }

    pub fn generation(self) -> Option<Generation> {
        if let Self::Live(pulse) = self { Some(pulse.generation) } else { None }
    }
}
