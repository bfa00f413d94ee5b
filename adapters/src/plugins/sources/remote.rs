//! Which servers git may connect to.

use onbook_actors::ports::TenantAccess;
use onbook_protocol::{ErrorCode, Result};
use reqwest::{Url, header::LOCATION};

use super::staging::SourceStaging;
use crate::http;

const REFS: &str = "/info/refs";

pub(super) fn check_host(
    url: &Url,
    access: TenantAccess<'_>,
    staging: &SourceStaging,
) -> Result<()> {
    let default_port = if url.scheme() == "ssh" { 22 } else { 9418 };
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default();
    let port = port.unwrap_or(default_port);
    let problem = if !access.allows_host(host, Some(port)) {
        format!("{host}:{port} is not among the tenant's allowed_hosts; add it there")
    } else if url.scheme() == "ssh" && !access.commands {
        "ssh uses this machine's keys, so it needs allow_commands; use an https URL".to_owned()
    } else {
        return Ok(());
    };
    Err(staging.error(ErrorCode::Forbidden, problem))
}

/// Where a repository has moved, if its server says so. Git itself follows no redirect, since it
/// could not be told which hosts are allowed.
pub(super) async fn moved(url: &Url, authorization: Option<&str>) -> Option<Url> {
    let base = url.as_str().trim_end_matches('/');
    let asked = Url::parse(&format!("{base}{REFS}?service=git-upload-pack")).ok()?;
    let asked = Some(asked).filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let mut request = http::for_url(&asked).ok()?.get(asked.clone());
    if let Some(authorization) = authorization {
        request = request.header("authorization", authorization);
    }
    let response = request.send().await.ok().filter(|it| it.status().is_redirection())?;
    let mut new = asked.join(response.headers().get(LOCATION)?.to_str().ok()?).ok()?;
    let path = new.path().strip_suffix(REFS)?.to_owned();
    new.set_path(&path);
    new.set_query(None);
    new.set_fragment(None);
    new.set_password(None).and_then(|()| new.set_username("")).ok()?;
    (new.scheme() == "https" || new.scheme() == url.scheme()).then_some(new)
}
