//! The trait through which a host authenticates clients itself.

use async_trait::async_trait;
use axum::http::request::Parts;
use onbook_protocol::{Identity, Result};

/// A host's own authentication of clients.
///
/// It is called once for a WebSocket, and for every request of streamable HTTP. It can read what
/// your middleware has put in the request's extensions.
///
/// ```
/// use axum::http::request::Parts;
/// use onbook::{Identity, Result, async_trait, server::Authenticate};
///
/// struct SignedIn;
///
/// #[async_trait]
/// impl Authenticate for SignedIn {
///     async fn authenticate(&self, request: &Parts) -> Result<Option<Identity>> {
///         Ok(request.extensions.get::<Identity>().cloned())
///     }
/// }
/// ```
#[async_trait]
pub trait Authenticate: Send + Sync + 'static {
    /// Returns who sent the request. For `None`, the client gets a 401. An error is shown to the
    /// client.
    async fn authenticate(&self, request: &Parts) -> Result<Option<Identity>>;
}
