//! Validates the address that a node advertises to the others.

use std::net::IpAddr;

use axum::http::Uri;
use onbook_protocol::{Error, Result};

/// Returns `address` as `HOST:PORT` and an optional path, with no scheme and no trailing slash.
pub fn parse_advertised_address(address: &str) -> Result<&str> {
    let invalid = |problem: &str| {
        Error::invalid(format!(
            "{} {problem}; advertise an address at which the other nodes can reach this one",
            Error::quote(address)
        ))
    };
    let trimmed = address.trim();
    let bare = trimmed.strip_prefix("http://").unwrap_or(trimmed).trim_end_matches('/');
    let host = host_of(bare).ok_or_else(|| invalid("is not HOST:PORT"))?;
    if host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified()) {
        return Err(invalid("is a wildcard"));
    }
    Ok(bare)
}

/// `None` unless `address` has a host and a port, and no query, fragment or user name.
fn host_of(address: &str) -> Option<String> {
    let uri: Uri = format!("ws://{address}").parse().ok()?;
    if uri.port_u16()? == 0 || address.contains(['?', '#', '@']) {
        return None;
    }
    let host = uri.host()?.trim_matches(['[', ']']);
    (!host.is_empty()).then(|| host.to_owned())
}
