//! The key set that JWTs are checked against, and when it is read again.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::http::StatusCode;
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use onbook_adapters::{TrustedUrl, decode_text};
use onbook_protocol::{Error, ErrorCode, Result};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::server::error::HttpError;

/// A key that has been removed from the set works for at most this long, unless the set cannot be read.
const MAX_AGE: Duration = Duration::from_secs(60);
/// Tokens with unknown keys can make the server read the set no more often than this.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;

pub enum KeySource {
    Url(TrustedUrl),
    File(PathBuf),
}

pub struct KeyStore {
    source: KeySource,
    /// The last set that could be read.
    current: Mutex<Option<Arc<KeySet>>>,
    /// When the last read began. The lock is held during a read, so that callers share it.
    last_read: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

pub struct KeySet {
    keys: Vec<VerificationKey>,
    read_at: Instant,
}

struct VerificationKey {
    id: Option<String>,
    /// The only algorithm that it is for, if the set names one.
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

impl KeySource {
    pub fn url(url: &str) -> Result<Self> {
        TrustedUrl::parse(url)
            .map(Self::Url)
            .map_err(|problem| Error::invalid(format!("the key set's URL {problem}")))
    }

    pub fn file(path: PathBuf) -> Result<Self> {
        read_file(&path)
            .map_err(|problem| Error::invalid(format!("{} {problem}", path.display())))?;
        Ok(Self::File(path))
    }

    async fn read(&self) -> Result<KeySet, String> {
        match self {
            Self::Url(url) => KeySet::parse(&url.fetch(MAX_BYTES, FETCH_TIMEOUT).await?),
            Self::File(path) => {
                let path = path.clone();
                tokio::task::spawn_blocking(move || read_file(&path))
                    .await
                    .map_err(|error| error.to_string())?
            }
        }
    }
}

fn read_file(path: &Path) -> Result<KeySet, String> {
    KeySet::parse(&std::fs::read(path).map_err(|error| format!("cannot be read: {error}"))?)
}

impl KeyStore {
    pub fn new(source: KeySource) -> Self {
        Self { source, current: Mutex::default(), last_read: Arc::default() }
    }

    /// The key set, read again if it is old or lacks the key with this id.
    pub async fn with_key(self: &Arc<Self>, id: Option<&str>) -> Result<Arc<KeySet>, HttpError> {
        let asked = Instant::now();
        let known = self.current.lock().clone().filter(|keys| keys.has(id));
        if let Some(keys) = known.as_ref().filter(|keys| keys.read_at.elapsed() <= MAX_AGE) {
            return Ok(keys.clone());
        }
        let mut last_read = self.last_read.clone().lock_owned().await;
        // While the set cannot be read, the keys that are known stay in use.
        let is_due =
            |at: Instant| if known.is_some() { at.elapsed() > MAX_AGE } else { at < asked };
        if last_read.is_none_or(is_due) {
            let store = self.clone();
            // In a task of its own, so that a client cannot stop the read by going away.
            let reading = tokio::spawn(async move {
                sleep_until(last_read.map_or(asked, |at| at + MIN_PAUSE)).await;
                *last_read = Some(Instant::now());
                store.read().await;
            });
            let _ = reading.await;
        }
        self.current.lock().clone().ok_or_else(|| {
            let error = Error::new(
                ErrorCode::FileUnavailable,
                "the keys for JWTs cannot be read; try again later",
            );
            HttpError { status: StatusCode::SERVICE_UNAVAILABLE, error }
        })
    }

    async fn read(&self) {
        match self.source.read().await {
            Ok(keys) => *self.current.lock() = Some(keys.into()),
            Err(problem) => tracing::warn!("the key set for JWTs {problem}"),
        }
    }
}

impl KeySet {
    /// Leaves out keys that are secret, for encryption, or of an unknown kind. An error follows the set's name.
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct KeySetJson {
            keys: Vec<Value>,
        }

        let KeySetJson { keys } = serde_json::from_str(&decode_text(bytes)?)
            .map_err(|error| format!("is no JSON Web Key Set: {error}"))?;
        let keys = Vec::from_iter(keys.iter().filter_map(VerificationKey::parse));
        if keys.is_empty() {
            return Err("has no public key for signatures".to_owned());
        }
        Ok(Self { keys, read_at: Instant::now() })
    }

    fn has(&self, id: Option<&str>) -> bool {
        id.is_none() || self.keys.iter().any(|key| key.id.as_deref() == id)
    }

    /// The keys that may have signed a token whose header has this key id and algorithm.
    pub fn candidates(
        &self,
        id: Option<&str>,
        algorithm: Algorithm,
    ) -> impl Iterator<Item = &DecodingKey> {
        let fits = move |key: &&VerificationKey| {
            (id.is_none() || key.id.as_deref() == id)
                && key.algorithm.is_none_or(|own| own == algorithm)
                && key.key.family() == algorithm.family()
        };
        self.keys.iter().filter(fits).map(|key| &key.key)
    }
}

impl VerificationKey {
    fn parse(json: &Value) -> Option<Self> {
        let jwk = Jwk::deserialize(json).ok()?;
        let key =
            DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let algorithm = json["alg"].as_str().map(str::parse).transpose().ok()?;
        let is_for_signatures =
            jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
        is_for_signatures.then_some(Self { id: jwk.common.key_id, algorithm, key })
    }
}
