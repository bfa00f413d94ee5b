//! The changes that a caller can ask of a catalog.

use std::fmt;

use onbook_protocol::{Error, ErrorCode, Generation, Plugin, Result};

use crate::ports::PluginSource;

const MAX_EDITS: usize = 1000;

/// Changes that commit as one generation, or not at all.
#[derive(Clone, Debug, Default)]
pub struct EditList {
    pub edits: Vec<CatalogEdit>,
    /// The generation that must be in force.
    pub if_generation: Option<Generation>,
    /// The digest of the plan that the result must match.
    pub if_digest: Option<String>,
}

#[derive(Clone, Debug)]
pub enum CatalogEdit {
    Install(PluginSource),
    InstallFromMemory(InMemoryPlugin),
    /// Installs a plugin again from its source. Without an id, each one that has a source.
    Update(Option<String>),
    Enable(String),
    Disable(String),
    Remove(String),
    SetMcp {
        id: String,
        server: String,
        enabled: bool,
    },
    Configure(String, SettingValues),
    /// With `replaces_files`, this node's tenant files take the place of all that are stored.
    Reload {
        replaces_files: bool,
    },
    ReloadOne(String),
    /// Without a generation, to the one before the newest.
    Rollback {
        generation: Option<Generation>,
        force: bool,
    },
}

#[derive(Clone)]
pub struct InMemoryPlugin(pub Box<Plugin>);

/// Each setting's new value, or `None` for its default.
#[derive(Clone)]
pub struct SettingValues(pub Vec<(String, Option<String>)>);

impl EditList {
    pub(super) fn check_shape(&self) -> Result<()> {
        let is_rollback = |edit: &CatalogEdit| matches!(edit, CatalogEdit::Rollback { .. });
        if self.edits.len() > MAX_EDITS {
            return Err(Error::too_large(format!("a list may have {MAX_EDITS} changes")));
        }
        if self.edits.len() > 1 && self.edits.iter().any(is_rollback) {
            return Err(Error::invalid(
                "a rollback replaces every plugin, so it must be the only change",
            ));
        }
        Ok(())
    }

    pub(super) fn check_generation(&self, newest: Generation) -> Result<()> {
        match self.if_generation {
            Some(expected) if expected != newest => Err(Error::new(
                ErrorCode::Conflict,
                format!(
                    "the catalog is at generation {newest}, not {expected}; plan the change again"
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Whether preparing it needs the newest catalog.
    pub(super) fn reads_catalog(&self) -> bool {
        use CatalogEdit::{Configure, Disable, Enable, Remove, SetMcp};
        let is_switch = |edit: &_| {
            matches!(edit, Enable(_) | Disable(_) | Remove(_) | SetMcp { .. } | Configure(..))
        };
        self.if_generation.is_some() || !self.edits.iter().all(is_switch)
    }

    /// Makes an error say which change of several has failed.
    pub(super) fn name_failure(&self, index: usize, error: Error) -> Error {
        match &self.edits[..] {
            [_] => error,
            edits => error.context(format_args!("change {} ({})", index + 1, edits[index])),
        }
    }
}

impl fmt::Display for CatalogEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, id) = match self {
            Self::Install(source) => return write!(f, "install {source}"),
            Self::Update(None) => return f.write_str("update"),
            Self::Reload { .. } => return f.write_str("reload"),
            Self::Rollback { .. } => return f.write_str("rollback"),
            Self::InstallFromMemory(plugin) => ("install", plugin.0.id.as_str()),
            Self::Update(Some(id)) => ("update", id.as_str()),
            Self::Enable(id) => ("enable", id.as_str()),
            Self::Disable(id) => ("disable", id.as_str()),
            Self::Remove(id) => ("remove", id.as_str()),
            Self::SetMcp { id, .. } => ("switch a server of", id.as_str()),
            Self::Configure(id, _) => ("configure", id.as_str()),
            Self::ReloadOne(id) => ("reload", id.as_str()),
        };
        write!(f, "{verb} {}", Error::quote(id))
    }
}

/// Shows only the id, because mutations are logged and a plugin's text must not be.
impl fmt::Debug for InMemoryPlugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.id.as_str())
    }
}

/// Shows only the names, because a secret may have been given by mistake.
impl fmt::Debug for SettingValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

/// For logs: one change as it is, or else how many there are.
impl fmt::Display for EditList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.edits[..] {
            [only] => write!(f, "{only:?}"),
            all => write!(f, "{} changes", all.len()),
        }
    }
}
