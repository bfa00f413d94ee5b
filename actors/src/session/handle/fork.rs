//! How a fork differs from its source.

use std::{path::PathBuf, sync::Arc};

use onbook_protocol::{Confinement, Entry, FORMAT_VERSION, Moment, Record, Usage};

use crate::{session::relocation::confining_settings, state::SessionState};

/// What is `None` stays as in the source.
#[derive(Default)]
pub struct ForkOptions {
    /// A session that has no folder gets none.
    pub cwd: Option<PathBuf>,
    pub folders: Option<Vec<PathBuf>>,
    /// The user whom it belongs to, if any, and whether it is confined.
    pub owner: Option<(Option<String>, Confinement)>,
}

impl ForkOptions {
    /// Turns the source's state into the fork's.
    pub(super) fn apply(self, state: &mut SessionState, now: Moment) {
        if let Some((user, confinement)) = self.owner {
            if user != state.info.header.user {
                state.grants.clear();
            }
            if confinement == Confinement::Always {
                for setting in confining_settings(state) {
                    let data = Record::Configured(setting);
                    state.info.apply(&Entry { v: FORMAT_VERSION, at: now.unix_ms(), data });
                }
            }
            let header = Arc::make_mut(&mut state.info.header);
            if let Some(earlier) =
                header.user.take().filter(|earlier| Some(earlier) != user.as_ref())
            {
                header.earlier_users.push(earlier);
            }
            header.user = user;
            header.confinement = confinement;
        }
        let header = Arc::make_mut(&mut state.info.header);
        header.created = now;
        header.alias = None;
        if header.cwd.is_some() && self.cwd.is_some() {
            header.cwd = self.cwd;
        }
        if let Some(folders) = self.folders {
            state.info.folders = folders.into();
        }
        state.info.updated = now;
        state.usage = Usage::default();
    }
}
