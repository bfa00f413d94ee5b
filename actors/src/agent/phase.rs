//! An agent actor skips refreshes while it replays, and refreshes once afterwards if it missed one.
//!
//! An agent starts before its session's log has been read. Until then it has no binding, so there is
//! nothing that it could refresh, and a slow replay delays no plugin change.

use std::mem;

use super::{binding::AgentBinding, turn::Turn};

pub enum Phase {
    Replaying { missed_refresh: bool },
    Idle(AgentBinding),
    InTurn(AgentBinding, Box<Turn>),
}

impl Phase {
    pub const START: Self = Self::Replaying { missed_refresh: false };

    /// The binding to refresh. While replaying there is none, and the refresh is noted as missed.
    pub fn begin_refresh(&mut self) -> Option<&mut AgentBinding> {
        if let Self::Replaying { missed_refresh } = self {
            *missed_refresh = true;
        }
        self.binding()
    }

    /// Ends the replay. Returns whether the agent must now ask for a refresh.
    pub fn finish_replay(&mut self, binding: AgentBinding) -> bool {
        matches!(mem::replace(self, Self::Idle(binding)), Self::Replaying { missed_refresh: true })
    }

    pub fn binding(&mut self) -> Option<&mut AgentBinding> {
        match self {
            Self::Replaying { .. } => None,
            Self::Idle(binding) | Self::InTurn(binding, _) => Some(binding),
        }
    }

    pub fn turn(&mut self) -> Option<&mut Turn> {
        if let Self::InTurn(_, turn) = self { Some(turn) } else { None }
    }

    /// Starts a turn, or ends it with `None`. A replaying agent is never given one.
    pub fn set_turn(&mut self, turn: Option<Turn>) {
        *self = match (mem::replace(self, Self::START), turn) {
            (replaying @ Self::Replaying { .. }, _) => replaying,
            (Self::Idle(binding) | Self::InTurn(binding, _), Some(turn)) => {
                Self::InTurn(binding, turn.into())
            }
            (Self::Idle(binding) | Self::InTurn(binding, _), None) => Self::Idle(binding),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Settings, fixtures::TestSession, mailbox::TurnKind, prompt::BindingCache};

    fn binding() -> AgentBinding {
        AgentBinding {
            stored: TestSession::new().state.main.binding,
            cache: BindingCache::default(),
        }
    }

    fn turn() -> Option<Turn> {
        Some(Turn::new(&TurnKind::Wake, None, &Settings::default()))
    }

    #[test]
    fn refreshes_are_skipped_while_replaying_and_one_follows_if_any_was_missed() {
        for (missed, must_refresh) in [(0, false), (1, true), (3, true)] {
            let mut phase = Phase::START;
            for _ in 0..missed {
                assert!(phase.begin_refresh().is_none());
            }
            assert_eq!(phase.finish_replay(binding()), must_refresh, "{missed} missed");
            assert!(phase.begin_refresh().is_some());
        }
    }

    #[test]
    fn a_refresh_gets_through_during_a_turn_and_outlasts_it() {
        let mut phase = Phase::Idle(binding());
        phase.set_turn(turn());
        phase.begin_refresh().unwrap().cache.checked = Some(Default::default());
        assert!(phase.turn().is_some());
        phase.set_turn(None);
        assert!(matches!(phase, Phase::Idle(binding) if binding.cache.checked.is_some()));
    }

    #[test]
    fn a_replaying_agent_starts_no_turn_and_remembers_what_it_missed() {
        let mut phase = Phase::START;
        phase.begin_refresh();
        phase.set_turn(turn());
        assert!(phase.turn().is_none());
        assert!(phase.finish_replay(binding()));
    }
}
