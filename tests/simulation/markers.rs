//! A marker, such as `[[acme/p1=3]]`, gives the tenant, name and version of the text that holds it.
//! The checks use markers to learn where each part of a request came from.

use std::collections::BTreeMap;

use crate::world::{TENANTS, TenantName};

/// Stands in place of a tenant in the host's texts, which every tenant gets.
pub const HOST: &str = "host";

/// Versions by name.
pub type Markers = BTreeMap<String, u32>;

pub fn marker(tenant: TenantName, name: &str, version: u32) -> String {
    format!("[[{tenant}/{name}={version}]]")
}

/// The markers in `text`, whatever their tenant.
pub fn markers(text: &str) -> Markers {
    parse(text).map(|(_, name, version)| (name.to_owned(), version)).collect()
}

/// The first marker in `text` that belongs to another tenant than `own`.
pub fn foreign_marker(text: &str, own: TenantName) -> Option<String> {
    let (tenant, name, version) = parse(text).find(|(tenant, ..)| ![own, HOST].contains(tenant))?;
    Some(marker(tenant, name, version))
}

fn parse(text: &str) -> impl Iterator<Item = (TenantName, &str, u32)> {
    text.split('[').skip(1).filter_map(|rest| {
        let (tenant, rest) = rest.split_once(']')?.0.split_once('/')?;
        let (name, version) = rest.split_once('=')?;
        let tenant = TENANTS.into_iter().chain([HOST]).find(|known| *known == tenant)?;
        Some((tenant, name, version.parse().ok()?))
    })
}
