//! The variables that a plugin's hooks and servers are written with.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{MAIN_SEPARATOR_STR, Path, PathBuf},
};

use onbook_actors::ports::TenantAccess;
use onbook_protocol::{Error, Plugin};

/// One plugin's variables in one project. Every format's names work in every plugin, since one
/// folder often serves several hosts. Our own environment is never read.
#[derive(Clone)]
pub struct PluginVariables {
    /// The plugin's files.
    pub root: PathBuf,
    /// Where the plugin may keep data that outlives an update. There is none without a home.
    pub data: Option<PathBuf>,
    pub project: PathBuf,
    /// What the host lets this plugin read, and its settings.
    granted: BTreeMap<String, String>,
    /// The variable of each setting, by its placeholder.
    pub settings: BTreeMap<String, String>,
}

impl PluginVariables {
    /// Without a `project`, the plugin's data folder stands in for one, or else its own.
    pub fn new(
        home: Option<&Path>,
        plugin: &Plugin,
        project: Option<&Path>,
        access: TenantAccess<'_>,
    ) -> Self {
        let tenant = home.map(|home| crate::folders::tenant(home, access.tenant));
        let copy = tenant.as_ref().zip(plugin.copy.as_ref());
        let copy = copy.map(|(tenant, copy)| tenant.join("plugins").join(copy));
        let root = copy.unwrap_or_else(|| plugin.source.clone());
        let data = tenant.map(|tenant| tenant.join("plugin-data").join(plugin.id.as_str()));
        let project = project.or(data.as_deref()).unwrap_or(&root).to_owned();
        let mut secrets = access.secrets.get(plugin.id.as_str()).cloned().unwrap_or_default();
        let mut granted = access.env.clone();
        for setting in &plugin.settings {
            // An optional setting is empty until it has a value.
            let value =
                secrets.remove(&setting.name).or(setting.value_or_default().map(str::to_owned));
            match value {
                Some(value) => _ = granted.insert(setting.variable.clone(), value),
                None if setting.required => {}
                None => _ = granted.entry(setting.variable.clone()).or_default(),
            }
        }
        granted.extend(secrets);
        let settings =
            plugin.settings.iter().map(|it| (it.placeholder(), it.variable.clone())).collect();
        Self { root, data, project, granted, settings }
    }

    /// Creates the data folder. This blocks.
    pub fn create_data_folder(&self) -> Result<(), String> {
        let Some(data) = &self.data else { return Ok(()) };
        fs::create_dir_all(data)
            .map_err(|cause| format!("cannot create {}: {cause}", data.display()))
    }

    /// The environment of the plugin's programs. A shell that has these variables expands all but
    /// `${/}` itself, and so never reads a path as code.
    pub fn environment(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        let granted = self.granted.iter().map(|(name, value)| (name.as_str(), value.as_ref()));
        granted.chain(self.paths())
    }

    /// Those of the variables that hold the plugin's and the project's folders.
    pub fn paths(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        let paths: [(&[&str], _); 3] = [
            (
                &["CLAUDE_PLUGIN_ROOT", "KIMI_PLUGIN_ROOT", "PLUGIN_ROOT", "extensionPath"],
                Some(&self.root),
            ),
            (&["CLAUDE_PLUGIN_DATA", "PLUGIN_DATA"], self.data.as_ref()),
            (&["CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR", "workspacePath"], Some(&self.project)),
        ];
        paths.into_iter().flat_map(|(names, path)| {
            names.iter().filter_map(move |name| Some((*name, path?.as_os_str())))
        })
    }

    /// Fills in each `${NAME}` and `${NAME:-default}`. What is filled in is not read again.
    #[cfg_attr(not(feature = "mcp"), allow(dead_code, reason = "only MCP servers use it"))]
    pub fn expand(&self, text: &str) -> Result<String, String> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inside, after)) = after.split_once('}')
        {
            let (name, default) = match inside.split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (inside, None),
            };
            let value = self.get(name).map(OsStr::to_string_lossy);
            let value = value.as_deref().filter(|value| !value.is_empty() || default.is_none());
            filled.extend([before, value.or(default).ok_or_else(|| unset(name))?]);
            rest = after;
        }
        Ok(filled + rest)
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        if matches!(name, "/" | "pathSeparator") {
            return Some(MAIN_SEPARATOR_STR.as_ref());
        }
        let name = self.settings.get(name).map_or(name, String::as_str);
        // The last value wins, as it does in a program's environment.
        self.environment().filter(|(known, _)| *known == name).last().map(|(_, value)| value)
    }
}

fn unset(name: &str) -> String {
    let advice = match name {
        "CLAUDE_PLUGIN_DATA" | "PLUGIN_DATA" => "give the runtime a home",
        _ if name.starts_with("user_config.") => "configure it, or give a secret in plugin_secrets",
        _ => "set it and list it in the tenant's plugin_env",
    };
    format!("it needs the variable {}; {advice}", Error::quote(name))
}
