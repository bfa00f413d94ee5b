use std::{collections::BTreeMap, path::Path};

use onbook_protocol::{PluginId, TenantId};

/// What a tenant's plugins, servers and sources may use: folders, commands and hosts.
#[derive(Clone, Copy, PartialEq)]
pub struct TenantAccess<'a> {
    pub tenant: &'a TenantId,
    /// The folder that its sources and working directories must lie inside.
    pub workspace: Option<&'a Path>,
    pub commands: bool,
    /// `None` allows every host.
    pub hosts: Option<&'a [String]>,
    /// The variables that every plugin's `${NAME}` can read, and that its programs get.
    pub env: &'a BTreeMap<String, String>,
    /// By plugin and then by name, the values that only that plugin gets.
    pub secrets: &'a BTreeMap<String, BTreeMap<String, String>>,
}

impl TenantAccess<'_> {
    /// The values of one plugin's own secrets.
    pub fn secrets_of(&self, plugin: &PluginId) -> impl Iterator<Item = &String> {
        self.secrets.get(plugin.as_str()).into_iter().flat_map(BTreeMap::values)
    }

    /// An entry is a host, `host:port`, or `*.domain` for every host below a domain.
    pub fn allows_host(&self, host: &str, port: Option<u16>) -> bool {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let spellings = [Some(host.clone()), port.map(|port| format!("{host}:{port}"))];
        let allows = |entry: &String| {
            let entry = entry.to_ascii_lowercase();
            spellings.iter().flatten().any(|host| match entry.strip_prefix('*') {
                Some(domain) if domain.starts_with('.') => host.ends_with(domain),
                _ => *host == entry,
            })
        };
        self.hosts.is_none_or(|hosts| hosts.iter().any(allows))
    }
}
