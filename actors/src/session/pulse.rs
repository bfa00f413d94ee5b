//! What a listing says of a session that is in memory.

use actix::Context;
use onbook_protocol::{AgentId, Generation, SessionId};

use super::{
    actor::{Activity, Op, Reply, Session},
    router::Sessions,
};
use crate::agent::GetFooting;

#[derive(Clone, Copy, Debug)]
pub struct LiveStatus {
    pub is_running: bool,
    /// The newest catalog that its main agent has caught up with.
    pub generation: Generation,
}

impl Sessions {
    /// `None` if the session is not in this process's memory. This reads nothing from the store.
    pub async fn pulse(&self, id: &SessionId) -> Option<LiveStatus> {
        self.call_if_live(id, TakePulse).await?.ok()
    }
}

#[derive(Clone)]
struct TakePulse;

impl Op for TakePulse {
    type Output = LiveStatus;

    const IS_USE: bool = false;

    fn run(self, session: &mut Session, reply: Reply<LiveStatus>, ctx: &mut Context<Session>) {
        let (scope, main) = (session.scope.clone(), session.agent(AgentId::MAIN));
        let is_running = matches!(session.activity, Activity::Turn(_));
        session.answer(ctx, reply, async move {
            let footing = scope.delivered(main?.send(GetFooting).await)?;
            let catalog = scope.realm.catalog();
            let stamp = scope.journal.read(|state| footing.stamp(&state.main, &catalog));
            Ok(LiveStatus { is_running, generation: stamp.generation })
        });
    }
}
