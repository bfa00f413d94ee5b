//! A server that speaks streamable HTTP.

use std::{
    collections::{BTreeMap, HashMap},
    error::Error as _,
    io,
    sync::Arc,
    time::Duration,
};

use futures_util::TryFutureExt;
use onbook_actors::ports::TenantAccess;
use onbook_protocol::{Error, TenantId};
use reqwest::{
    StatusCode, Url,
    header::{HeaderName, HeaderValue},
    redirect::{Attempt, Policy},
};
use rmcp::{
    model::ClientJsonRpcMessage,
    transport::{
        common::client_side_sse::{BoxedSseResponse, ExponentialBackoff},
        streamable_http_client::{
            StreamableHttpClient, StreamableHttpClientTransport,
            StreamableHttpClientTransportConfig, StreamableHttpError, StreamableHttpPostResponse,
        },
    },
};

use super::redactor::Redactor;
use crate::{http, secrets};

const MAX_REDIRECTS: usize = 5;
/// A server that answers with plain JSON holds a request open for the whole of each call.
const MAX_OPEN_REQUESTS: usize = 1024;
const MAX_RECONNECT_PAUSE: Duration = Duration::from_secs(60);

type RequestHeaders = HashMap<HeaderName, HeaderValue>;
type HttpTransportError = StreamableHttpError<io::Error>;

#[derive(Clone)]
pub struct HttpServer {
    pub url: Url,
    headers: RequestHeaders,
    tenant: TenantId,
    hosts: Option<Vec<String>>,
}

impl HttpServer {
    pub fn new(
        url: &str,
        headers: &BTreeMap<String, String>,
        access: TenantAccess<'_>,
    ) -> Result<Self, String> {
        let url =
            Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("its URL is not valid; write it like https://example.com/mcp")?;
        let header = |(name, value): (&String, &String)| {
            let parsed = name.parse().ok().zip(HeaderValue::from_str(value.trim()).ok());
            let (name, mut value) = parsed.ok_or_else(|| {
                format!("its header {} holds a character that cannot be sent", Error::quote(name))
            })?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        let headers = headers.iter().map(header).collect::<Result<_, String>>()?;
        let tenant = access.tenant.clone();
        let hosts = access.hosts.map(<[_]>::to_vec);
        let remote = Self { url, headers, tenant, hosts };
        remote.check_host(&remote.url)?;
        Ok(remote)
    }

    /// This may block, to load certificates.
    pub fn transport(
        &self,
        redactor: Redactor,
    ) -> Result<StreamableHttpClientTransport<RedactingClient>, String> {
        let remote = self.clone();
        let redirects = Policy::custom(move |attempt| match remote.may_follow(&attempt) {
            Ok(()) => attempt.follow(),
            Err(why) => attempt.error(why),
        });
        let client = http::builder(&self.url)?.redirect(redirects).referer(false).build();
        let client = client.map_err(|error| error.to_string())?;
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str())
            .custom_headers(self.headers.clone())
            .max_concurrent_requests(MAX_OPEN_REQUESTS);
        let mut backoff = ExponentialBackoff::default();
        backoff.max_delay = Some(MAX_RECONNECT_PAUSE);
        config.retry_config = Arc::new(backoff);
        Ok(StreamableHttpClientTransport::with_client(RedactingClient { client, redactor }, config))
    }

    fn check_host(&self, url: &Url) -> Result<(), String> {
        let access = TenantAccess {
            tenant: &self.tenant,
            hosts: self.hosts.as_deref(),
            env: &BTreeMap::new(),
            secrets: &BTreeMap::new(),
            workspace: None,
            commands: false,
        };
        let host = url.host_str().unwrap_or_default();
        match access.allows_host(host, url.port_or_known_default()) {
            true => Ok(()),
            false => Err(format!("{} is not among the tenant's allowed_hosts", origin(url))),
        }
    }

    fn may_follow(&self, attempt: &Attempt<'_>) -> Result<(), String> {
        let to = attempt.url();
        self.check_host(to).map_err(|why| format!("it redirects, and {why}"))?;
        let keeps_body = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT];
        let has_keys = !self.headers.is_empty() || secrets::login(&self.url).is_some();
        let problem = if attempt.previous().len() > MAX_REDIRECTS {
            "too many times"
        } else if !keeps_body.contains(&attempt.status()) {
            "with a status that would lose the request"
        } else if to.scheme() != self.url.scheme() {
            "with another scheme"
        } else if has_keys && to.origin() != self.url.origin() {
            "where its headers may not go"
        } else {
            return Ok(());
        };
        Err(format!("it redirects to {}, {problem}; give its final URL", origin(to)))
    }
}

/// The part of a URL that is safe to show. Even its path may hold a key.
fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// An HTTP client whose errors hold no secret. They are redacted here because rmcp logs them.
#[derive(Clone)]
pub struct RedactingClient {
    client: reqwest::Client,
    redactor: Redactor,
}

impl RedactingClient {
    fn redact(&self, error: StreamableHttpError<reqwest::Error>) -> HttpTransportError {
        use StreamableHttpError::*;
        let message = match error {
            // The transport acts on these.
            SessionExpired => return SessionExpired,
            ServerDoesNotSupportSse => return ServerDoesNotSupportSse,
            ServerDoesNotSupportDeleteSession => return ServerDoesNotSupportDeleteSession,
            HttpStatus(status) => return HttpStatus(status),
            AuthRequired(_) | InsufficientScope(_) => {
                "it refused the credentials; give it a token in an Authorization header".to_owned()
            }
            Client(error) => {
                let server = error.url().map(origin).filter(|_| !error.is_redirect());
                let error = error.without_url();
                let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
                let cause = cause.map_or_else(|| error.to_string(), ToString::to_string);
                server.map(|server| format!("{server}: {cause}")).unwrap_or(cause)
            }
            other => other.to_string(),
        };
        Client(io::Error::other(self.redactor.quote(&message)))
    }
}

/// What went wrong in a transport, without the layers that rmcp wraps around it.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    match error.downcast_ref() {
        Some(HttpTransportError::Client(error)) => error.to_string(),
        _ => error.to_string(),
    }
}

impl StreamableHttpClient for RedactingClient {
    type Error = io::Error;

    fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: RequestHeaders,
    ) -> impl Future<Output = Result<StreamableHttpPostResponse, HttpTransportError>> + Send + '_
    {
        self.client.post_message(uri, message, session, auth, headers).map_err(|it| self.redact(it))
    }

    fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: RequestHeaders,
    ) -> impl Future<Output = Result<BoxedSseResponse, HttpTransportError>> + Send + '_ {
        self.client
            .get_stream(uri, session, last_event, auth, headers)
            .map_err(|it| self.redact(it))
    }

    fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: RequestHeaders,
    ) -> impl Future<Output = Result<(), HttpTransportError>> + Send + '_ {
        let deleting = self.client.delete_session(uri, session, auth, headers);
        deleting.map_err(|it| self.redact(it))
    }
}
