//! Checks where a request comes from: which web origin, and whether from this machine.

use std::net::{IpAddr, SocketAddr};

use axum::{
    extract::{ConnectInfo, Request, State},
    http::{HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use onbook_protocol::{Error, ErrorCode};

use super::{error::HttpError, http::CONNECTION_ID_HEADER, state::ServerState, v1};

const FORWARDING_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

/// Middleware that adds CORS headers for the allowed origins, and refuses every other origin except
/// the server's own.
pub async fn check(State(state): State<ServerState>, request: Request, next: Next) -> Response {
    let Some(origin_header) = request.headers().get(header::ORIGIN).cloned() else {
        return next.run(request).await;
    };
    let origin = normalize(&String::from_utf8_lossy(origin_header.as_bytes()));
    if !state.options.allowed_origins.contains(&origin) {
        if is_same_origin(&origin, &request) {
            return next.run(request).await;
        }
        let message = format!("the origin {} is not in allowed_origins", Error::quote(&origin));
        let error = HttpError::from(Error::new(ErrorCode::Forbidden, message));
        state.shared.refused_requests.record(&error);
        let is_api = request.uri().path().starts_with(v1::PREFIX);
        return if is_api { v1::error_response(&error) } else { error.into_response() };
    }

    let mut response = if request.method() == Method::OPTIONS {
        preflight_response(&request)
    } else {
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin_header);
    headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, CONNECTION_ID_HEADER.into());
    headers.append(header::VARY, header::ORIGIN.into());
    response
}

/// Writes an origin as browsers do: in lower case, with no default port and no trailing slash.
pub fn normalize(origin: &str) -> String {
    let origin = origin.trim().trim_end_matches('/').to_ascii_lowercase();
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(default_port).unwrap_or(&origin).to_owned()
}

/// Whether a request was made on this machine. That excludes requests through a local proxy, and
/// those of a web page that uses DNS rebinding.
pub fn is_local(request: &Request) -> bool {
    let is_forwarded = FORWARDING_HEADERS.iter().any(|name| request.headers().contains_key(*name));
    is_from_loopback(request) && !is_forwarded && host(request).is_none_or(is_ip_or_localhost)
}

/// Anyone can point a DNS name at loopback, so for a loopback peer, a matching name is not enough.
fn is_same_origin(origin: &str, request: &Request) -> bool {
    let (Some((scheme, _)), Some(host)) = (origin.split_once("://"), host(request)) else {
        return false;
    };
    origin == normalize(&format!("{scheme}://{host}"))
        && (is_ip_or_localhost(host) || !is_from_loopback(request))
}

fn preflight_response(request: &Request) -> Response {
    let fixed_headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, PATCH, DELETE"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    let mut response = (StatusCode::NO_CONTENT, fixed_headers).into_response();
    if let Some(names) = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    response
}

fn host(request: &Request) -> Option<&str> {
    let header = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    header.or(request.uri().authority().map(Authority::as_str))
}

fn is_ip_or_localhost(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

fn is_from_loopback(request: &Request) -> bool {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
}
