//! The tenant settings that `onbook tenant set` keeps in the store, for every process that uses it.

use std::path::PathBuf;

use onbook::{
    Error, ErrorCode, Result, Runtime, TenantId,
    internal::{self, SettingsVersion},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::{Config, TenantConfig, check_one_key_source};

const MAX_BYTES: usize = 1 << 20;

/// Reads and writes tenants' stored settings.
#[derive(Clone)]
pub struct SettingsStore(pub Runtime);

/// One tenant's stored settings, which have the keys of a `[tenants.ID]` table.
#[derive(Clone, Default, PartialEq, serde::Serialize)]
pub struct StoredSettings(pub Map<String, Value>);

impl SettingsStore {
    pub async fn read(&self, id: &TenantId) -> Result<StoredSettings> {
        match internal::read_settings(&self.0, id).await {
            Err(error) if error.code() == ErrorCode::Damaged => {
                let advice = format!("clear them with `onbook tenant unset {id} --all`");
                let message = format!("the stored settings are damaged; {advice}");
                Err(Error::new(ErrorCode::Damaged, message))
            }
            settings => settings.map(StoredSettings),
        }
    }

    pub async fn write(&self, id: &TenantId, settings: &StoredSettings) -> Result<()> {
        if Value::from(settings.0.clone()).to_string().len() > MAX_BYTES {
            let message = format!("a tenant's settings may have {MAX_BYTES} bytes");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        internal::write_key_file(&self.0, id, settings.key_file()).await?;
        internal::write_settings(&self.0, id, settings.0.clone()).await?;
        self.bump_version().await
    }

    /// Makes every process read its tenants' settings again.
    pub async fn bump_version(&self) -> Result<()> {
        internal::change_settings_version(&self.0).await
    }

    /// The version of all tenants' settings, which costs one small read. A damaged version counts
    /// as none until the next change replaces it.
    pub async fn version(&self) -> Result<Option<SettingsVersion>> {
        match internal::read_settings_version(&self.0).await {
            Err(error) if error.code() == ErrorCode::Damaged => Ok(None),
            version => version,
        }
    }
}

impl StoredSettings {
    /// Sets one `KEY=VALUE`. The value is parsed as TOML, except that a bare word is a string.
    pub fn set(&mut self, line: &str) -> Result<()> {
        let malformed =
            || Error::invalid("write each setting as KEY=VALUE, such as max_sessions=100");
        let (key, value) = line.split_once('=').ok_or_else(malformed)?;
        let value = match toml::from_str::<Map<_, _>>(&format!("value = {value}")) {
            Ok(mut table) if table.len() == 1 => table.remove("value").ok_or_else(malformed)?,
            _ if !value.trim_start().starts_with(['[', '{', '"', '\'']) => value.trim().into(),
            Ok(_) => return Err(malformed()),
            Err(error) => {
                let key = Error::quote(key);
                return Err(Error::invalid(format!("{key} needs TOML: {}", error.message())));
            }
        };
        let (table, name) = self.parent_table(key).ok_or_else(malformed)?;
        table.insert(name.to_owned(), value);
        Ok(())
    }

    pub fn unset(&mut self, key: &str) -> Result<()> {
        let removed = self.parent_table(key).and_then(|(table, name)| table.remove(name));
        removed.map(drop).ok_or_else(|| {
            let key = Error::quote(key);
            Error::invalid(format!("{key} is not stored; `onbook tenant show` says what is"))
        })
    }

    /// The `api_key_file`, as it was written.
    pub fn key_file(&self) -> Option<PathBuf> {
        self.0.get("api_key_file")?.as_str().map(PathBuf::from)
    }

    /// The table that holds a dotted key, and the key's last segment. Missing tables are created.
    fn parent_table<'a>(&mut self, key: &'a str) -> Option<(&mut Map<String, Value>, &'a str)> {
        let mut names = key.split('.').map(|name| name.trim().trim_matches(['"', '\'']));
        let last = names.next_back()?;
        let table = names.try_fold(&mut self.0, |table, name| {
            table.entry(name).or_insert_with(|| Map::new().into()).as_object_mut()
        });
        Some((table?, last))
    }

    /// A tenant's effective settings: these, over its table in the file, over the file's defaults.
    pub fn effective(&self, id: &TenantId, config: &Config) -> Result<TenantConfig> {
        let stored = TenantConfig::deserialize(&self.0)
            .map_err(|error| Error::invalid(format!("stored settings: {error}")))?;
        check_one_key_source("stored settings", &stored.api_key_env, &stored.api_key_file)?;
        let table = config.tenants.get(id).cloned().unwrap_or_default();
        Ok(config.with_tenant_defaults(id, stored.over(table)))
    }

    /// Checks that each key that names environment variables holds only valid names. Anything else
    /// may be a secret, so the error does not quote it.
    pub fn check_variable_names(&self) -> Result<()> {
        let servers = self.0.get("mcp_servers").and_then(Value::as_object).into_iter().flatten();
        let tables = servers.filter_map(|(_, server)| server.as_object()).chain([&self.0]);
        let names_variables = |key: &str| key.ends_with("_env") || key.ends_with("_from");
        match tables
            .flatten()
            .find(|(key, value)| names_variables(key) && !are_variable_names(value))
        {
            Some((key, _)) => Err(Error::invalid(format!(
                "{key} takes the name of an environment variable, and never the secret itself"
            ))),
            None => Ok(()),
        }
    }
}

fn are_variable_names(value: &Value) -> bool {
    match value {
        Value::String(name) => name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        Value::Array(all) => all.iter().all(are_variable_names),
        Value::Object(all) => all.values().all(are_variable_names),
        _ => true,
    }
}
