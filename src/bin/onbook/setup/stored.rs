//! Tenants' settings in the store, which every process on it shares.

use onbook::{
    Error, ErrorCode, Result, Runtime, TenantId,
    internal::{self, SettingsVersion},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::Tenant;

const MAX_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Shelf(pub Runtime);

/// Keys of a `[tenants.ID]` table, and their values.
#[derive(Clone, Default, PartialEq, serde::Serialize)]
pub struct Stored(pub Map<String, Value>);

impl Shelf {
    pub async fn read(&self, id: &TenantId) -> Result<Stored> {
        internal::read_settings(&self.0, id).await.map(Stored).map_err(|error| match error.code() {
            ErrorCode::Damaged => {
                let advice = format!("clear them with `onbook tenant unset {id} --all`");
                Error::new(ErrorCode::Damaged, format!("the stored settings are damaged; {advice}"))
            }
            _ => error,
        })
    }

    pub async fn write(&self, id: &TenantId, settings: &Stored) -> Result<()> {
        if Value::from(settings.0.clone()).to_string().len() > MAX_BYTES {
            let message = format!("a tenant's settings may have {MAX_BYTES} bytes");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        internal::write_settings(&self.0, id, settings.0.clone()).await?;
        self.announce().await
    }

    /// Has every process read its tenants' settings again.
    pub async fn announce(&self) -> Result<()> {
        internal::change_settings_version(&self.0).await
    }

    /// It costs one small read. One that is damaged counts as none, until the next change.
    pub async fn stamp(&self) -> Result<Option<SettingsVersion>> {
        match internal::read_settings_version(&self.0).await {
            Err(error) if error.code() == ErrorCode::Damaged => Ok(None),
            version => version,
        }
    }
}

impl Stored {
    /// Takes `KEY=VALUE` as a line of TOML. A value that is no TOML is text.
    pub fn set(&mut self, line: &str) -> Result<()> {
        let odd = || Error::invalid("write each setting as KEY=VALUE, such as max_sessions=100");
        let (key, value) = line.split_once('=').ok_or_else(odd)?;
        let value = match toml::from_str::<Map<_, _>>(&format!("value = {value}")) {
            Ok(mut table) if table.len() == 1 => table.remove("value").ok_or_else(odd)?,
            _ if value.trim_start().starts_with(['[', '{', '"', '\'']) => {
                let key = Error::quote(key);
                return Err(Error::invalid(format!("{key} needs TOML, such as [\"a\", \"b\"]")));
            }
            _ => value.trim().into(),
        };
        let (table, name) = self.table_of(key).ok_or_else(odd)?;
        table.insert(name.to_owned(), value);
        Ok(())
    }

    pub fn unset(&mut self, key: &str) -> Result<()> {
        let removed = self.table_of(key).and_then(|(table, name)| table.remove(name));
        removed.map(drop).ok_or_else(|| {
            let key = Error::quote(key);
            Error::invalid(format!("{key} is not stored; `onbook tenant show` says what is"))
        })
    }

    /// The table that a dotted key lies in, and its name there.
    fn table_of<'a>(&mut self, key: &'a str) -> Option<(&mut Map<String, Value>, &'a str)> {
        let mut names = key.split('.').map(str::trim);
        let last = names.next_back()?;
        let table = names.try_fold(&mut self.0, |table, name| {
            table.entry(name).or_insert_with(|| Map::new().into()).as_object_mut()
        });
        Some((table?, last))
    }

    /// The file's settings, with each stored key, and each stored server, in place of its own.
    pub fn over(&self, file: Tenant) -> Result<Tenant> {
        let mut own = Tenant::deserialize(&self.0)
            .map_err(|error| Error::invalid(format!("stored settings: {error}")))?;
        let lacks = |key| !self.0.contains_key(key);
        if lacks("other_models") {
            own.other_models = file.other_models;
        }
        if lacks("plugin_env") {
            own.plugin_env = file.plugin_env;
        }
        Ok(Tenant {
            model: own.model.or(file.model),
            other_models: own.other_models,
            api_key_env: own.api_key_env.or(file.api_key_env),
            workspace: own.workspace.or(file.workspace),
            plugin_updates: own.plugin_updates.or(file.plugin_updates),
            max_concurrent_turns: own.max_concurrent_turns.or(file.max_concurrent_turns),
            max_connections: own.max_connections.or(file.max_connections),
            max_sessions: own.max_sessions.or(file.max_sessions),
            token_quota: own.token_quota.or(file.token_quota),
            allow_commands: own.allow_commands.or(file.allow_commands),
            allowed_hosts: own.allowed_hosts.or(file.allowed_hosts),
            plugin_env: own.plugin_env,
            mcp_servers: file.mcp_servers.into_iter().chain(own.mcp_servers).collect(),
        })
    }

    /// Refuses what looks like a secret where a variable's name belongs, and does not repeat it.
    pub fn check_names(&self) -> Result<()> {
        let servers = self.0.get("mcp_servers").and_then(Value::as_object).into_iter().flatten();
        let tables = servers.filter_map(|(_, server)| server.as_object()).chain([&self.0]);
        let names_variables = |key: &str| key.ends_with("_env") || key.ends_with("_from");
        match tables.flatten().find(|(key, value)| names_variables(key) && !are_names(value)) {
            Some((key, _)) => Err(Error::invalid(format!(
                "{key} takes the name of an environment variable, and never the secret itself"
            ))),
            None => Ok(()),
        }
    }
}

fn are_names(value: &Value) -> bool {
    match value {
        Value::String(name) => name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_'),
        Value::Array(all) => all.iter().all(are_names),
        Value::Object(all) => all.values().all(are_names),
        _ => true,
    }
}
