//! A session's title and settings: the part of its state that listings show.

use std::{path::PathBuf, sync::Arc};

use onbook_protocol::{
    Body, ChosenSettings, Confinement, DeclaredTool, Entry, Error, Listing, ModeId, Moment, Part,
    PluginUpdates, Profile, Record, Result, SessionContext, SessionHeader, SessionId,
    SessionSummary, Setting, Text,
};

const TITLE_CHARS: usize = 80;

#[derive(Clone, Debug, PartialEq)]
pub struct SessionInfo {
    pub header: Arc<SessionHeader>,
    pub title: Option<Text>,
    /// When the session was last prompted, woken or configured, or first made a request under a new catalog.
    pub updated: Moment,
    pub mode: ModeId,
    pub plugin_updates: PluginUpdates,
    /// The model chosen for this session, if not the tenant's.
    pub model: Option<Text>,
    /// The profile chosen for the main agent.
    pub profile: Text,
    pub settings: Option<Arc<ChosenSettings>>,
    /// The folders that tools may use beside the working directory.
    pub folders: Arc<[PathBuf]>,
    pub client_tools: Arc<[DeclaredTool]>,
    pub context: Option<Arc<SessionContext>>,
}

impl SessionInfo {
    pub fn is_changed_by(record: &Record) -> bool {
        matches!(
            record,
            Record::Configured(_)
                | Record::RequestStarted { is_use: true, .. }
                | Record::MessageAppended { body: Body::User(_), .. }
                | Record::MessageAppended { body: Body::Synthetic(_), wakes: true, .. }
        )
    }

    pub fn apply(&mut self, entry: &Entry) {
        if Self::is_changed_by(&entry.data) {
            self.updated = Moment::new(entry.at, 0);
        }
        match &entry.data {
            Record::Configured(Setting::Mode(mode)) => self.mode = mode.clone(),
            Record::Configured(Setting::PluginUpdates(choice)) => self.plugin_updates = *choice,
            Record::Configured(Setting::Model(name)) => self.model = Some(name.clone()),
            Record::Configured(Setting::Folders(folders)) => self.folders = folders.clone(),
            Record::Configured(Setting::Profile(name)) => self.profile = name.clone(),
            Record::Configured(Setting::ModelSettings(chosen)) => {
                self.settings = Some(chosen.clone())
            }
            Record::Configured(Setting::ClientTools(tools)) => self.client_tools = tools.clone(),
            Record::Configured(Setting::Title(title)) => self.title = Some(title.clone()),
            Record::Configured(Setting::Cwd(cwd)) => {
                Arc::make_mut(&mut self.header).cwd = cwd.clone()
            }
            Record::Configured(Setting::Confined) => {
                Arc::make_mut(&mut self.header).confinement = Confinement::Always;
            }
            Record::Configured(Setting::Context(context)) => self.context = Some(context.clone()),
            Record::MessageAppended { body: Body::User(parts), .. } if self.title.is_none() => {
                self.title = title_of(parts);
            }
            _ => {}
        }
    }

    pub fn has(&self, setting: &Setting) -> bool {
        match setting {
            Setting::Mode(mode) => self.mode == *mode,
            Setting::PluginUpdates(choice) => self.plugin_updates == *choice,
            Setting::Model(name) => self.model.as_ref() == Some(name),
            Setting::Folders(folders) => self.folders == *folders,
            Setting::Profile(name) => self.profile == *name,
            Setting::ModelSettings(chosen) => self.chosen_settings() == **chosen,
            Setting::ClientTools(tools) => self.client_tools == *tools,
            Setting::Title(title) => self.title.as_ref() == Some(title),
            Setting::Cwd(cwd) => self.header.cwd == *cwd,
            Setting::Confined => self.header.confinement == Confinement::Always,
            Setting::Context(context) => match &self.context {
                Some(own) => own == context,
                None => context.is_empty(),
            },
        }
    }

    pub fn chosen_settings(&self) -> ChosenSettings {
        self.settings.as_deref().copied().unwrap_or_default()
    }

    pub fn listing(&self, id: &SessionId) -> Listing {
        Listing {
            id: id.clone(),
            title: self.title.as_ref().map(ToString::to_string),
            cwd: self.header.cwd_or_empty().to_owned(),
            folders: self.folders.to_vec(),
            mode: self.mode.clone(),
            plugin_updates: self.plugin_updates,
            model: self.model.as_ref().map(ToString::to_string),
            profile: Some(self.profile.to_string()).filter(|name| name != Profile::DEFAULT),
            settings: self.chosen_settings().resolve(Default::default()),
            user: self.header.user.clone(),
            confinement: self.header.confinement,
            earlier_users: self.header.earlier_users.clone(),
            alias: self.header.alias.clone(),
            metadata: self.header.metadata.clone(),
            created: self.header.created,
            updated: self.updated,
        }
    }

    pub fn summary(&self, id: &SessionId) -> SessionSummary {
        self.listing(id).into()
    }
}

/// A title that the host or a client has chosen, cut to the length of one that comes from a prompt.
pub fn chosen_title(title: &str) -> Result<Text> {
    title_of(&[Part::Text(title.into())])
        .ok_or_else(|| Error::invalid("the title is empty; give it some text"))
}

/// The start of a prompt, on one line.
pub fn title_of(parts: &[Part]) -> Option<Text> {
    let words = parts.iter().flat_map(|part| part.as_str().split_whitespace());
    let spaced = words.flat_map(|word| word.chars().chain([' ']));
    let title: String = spaced.filter(|c| !c.is_control()).take(TITLE_CHARS).collect();
    Some(title.trim()).filter(|title| !title.is_empty()).map(Text::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{MAIN, TestSession, entry_of, id, synthetic, user, waking};

    #[test]
    fn a_title_is_the_first_80_characters_on_one_line() {
        let cases = [
            ("  Fix\n\tthe   bug ".to_owned(), Some("Fix the bug".to_owned())),
            ("bell\u{7}".to_owned(), Some("bell".to_owned())),
            ("é".repeat(81), Some("é".repeat(80))),
            ("\u{7} \n".to_owned(), None),
        ];
        for (prompt, title) in cases {
            assert_eq!(title_of(&[Part::Text(prompt.into())]), title.map(Text::from));
        }
    }

    #[test]
    fn a_session_counts_as_used_when_it_is_prompted_woken_or_configured() {
        let cases = [
            (Record::message(MAIN, user("hi")), true),
            (waking(synthetic("hi")), true),
            (Record::Configured(Setting::Mode(id("plan"))), true),
            (Record::message(MAIN, synthetic("hi")), false),
            (Record::RevertCleared, false),
        ];
        for (record, is_use) in cases {
            let mut info = TestSession::new().state.info;
            info.apply(&Entry { at: 5, ..entry_of(record.clone()) });
            assert_eq!(info.updated.unix_ms() == 5, is_use, "{record:?}");
        }
    }
}
