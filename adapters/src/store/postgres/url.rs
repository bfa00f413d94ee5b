//! Parses a store's URL. No error here repeats the URL, since it may hold a password.

use std::time::Duration;

use onbook_protocol::{Error, Result};
use percent_encoding::percent_decode_str;
use tokio_postgres::{Config, config::TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;
use crate::secrets;

const DEFAULT_SCHEMA: &str = "onbook";
const DEFAULT_LEASE: Duration = Duration::from_secs(6);
/// How long a connection is silent before either end probes it. With the usual two hours, firewalls
/// forget idle connections, and those of a dead machine keep their places on the server.
pub const KEEPALIVE: Duration = Duration::from_secs(30);
const LEASES_MS: std::ops::RangeInclusive<u64> = 100..=600_000;

/// A parsed URL. It has no `Debug`, so that the password cannot be printed.
pub struct PostgresUrl {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// Safe to put in a statement between double quotes.
    pub schema: String,
    pub lease: Duration,
}

impl PostgresUrl {
    /// This blocks while it reads root certificates.
    pub fn parse(url: &str) -> Result<Self> {
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        // Parts of a password that is split in the wrong place would be taken for names, and shown.
        let is_unambiguous = |rest: &&str| {
            rest.rsplit_once('@').is_none_or(|(login, _)| !login.contains(['@', '/', '?']))
        };
        rest.filter(is_unambiguous).ok_or_else(malformed)?;
        let (base, query) = url.split_once('?').unwrap_or((url, ""));

        let mut schema = DEFAULT_SCHEMA.to_owned();
        let mut lease = DEFAULT_LEASE;
        let mut mode = None;
        let mut roots = None;
        let mut others = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
            let value = percent_decode_str(value).decode_utf8().map_err(|_| malformed())?;
            match name {
                "schema" => schema = parse_schema(&value)?,
                "lease_ms" => lease = parse_lease(&value)?,
                "sslmode" => mode = Some(value),
                "sslrootcert" => roots = Some(value),
                _ if format!("postgres://?{pair}").parse::<Config>().is_ok() => others.push(pair),
                _ if query.contains("password=") => return Err(malformed()),
                _ => {
                    let name = Error::quote(name);
                    return Err(invalid(&format!("has an unknown or invalid parameter {name}")));
                }
            }
        }

        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|_| malformed())?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(malformed());
        }
        if config.get_application_name().is_none() {
            config.application_name("onbook");
        }
        if config.get_password().is_none()
            && let Some(password) = std::env::var_os("PGPASSWORD").filter(|it| !it.is_empty())
        {
            config.password(password.as_encoded_bytes());
        }
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(KEEPALIVE);
        }
        // A standby is passed over, so a URL may name every server that could be the primary.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(lease / 3);
        }
        let (ssl_mode, tls) = tls::connector(mode.as_deref(), roots.as_deref())?;
        config.ssl_mode(ssl_mode);
        Ok(Self { config, tls, schema, lease })
    }

    /// Redacts the password in a server's error message.
    pub fn redact(&self, refusal: &str) -> String {
        let password =
            self.config.get_password().map(|it| String::from_utf8_lossy(it).into_owned());
        secrets::redact(refusal, &password)
    }
}

fn parse_schema(name: &str) -> Result<String> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if !is_plain || !(1..=63).contains(&name.len()) {
        return Err(invalid("needs a schema of 1 to 63 small letters, digits and `_`"));
    }
    Ok(name.to_owned())
}

fn parse_lease(ms: &str) -> Result<Duration> {
    let ms = ms.parse().ok().filter(|ms| LEASES_MS.contains(ms));
    let (least, most) = LEASES_MS.into_inner();
    ms.map(Duration::from_millis)
        .ok_or_else(|| invalid(&format!("needs a lease_ms from {least} to {most}")))
}

fn malformed() -> Error {
    invalid(
        "must read postgres://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE, with any `@`, `/`, `?` \
         or `&` inside a part percent-encoded",
    )
}

fn invalid(problem: &str) -> Error {
    Error::invalid(format!("the PostgreSQL URL {problem}"))
}
