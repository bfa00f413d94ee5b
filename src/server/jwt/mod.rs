//! Accepts the JSON Web Tokens of a host's own sign-in service.

mod keys;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jsonwebtoken::{Algorithm, AlgorithmFamily, Validation, errors::ErrorKind};
use onbook_protocol::{Error, Identity, Result, TenantId, UserRole};
use serde_json::{Map, Value};

use self::keys::{KeySet, KeySource, KeyStore};
use super::error::HttpError;

/// How far the issuer's clock may be ahead of this one. An expiry gets no such allowance.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// How a [`Server`](super::Server) checks JSON Web Tokens, and what their claims mean.
///
/// A token must be signed by a key in the key set, and must have the issuer, the audience and an expiry.
/// The key set is read again after a minute, and whenever a token names a key that it lacks.
///
/// ```
/// use onbook::server::Jwt;
///
/// # fn main() -> onbook::Result<()> {
/// let keys = "https://login.example.com/jwks.json";
/// let jwt = Jwt::with_key_url(keys, "https://login.example.com", "onbook")?.tenant_claim("org");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Jwt {
    keys: Arc<KeyStore>,
    issuer: String,
    audience: String,
    algorithms: Vec<Algorithm>,
    user_claim: String,
    tenant_claim: Option<String>,
    role_claim: Option<String>,
}

/// What a valid token says.
#[derive(Clone)]
pub(super) struct VerifiedToken {
    pub identity: Identity,
    pub expires: SystemTime,
}

type Claims = Map<String, Value>;

impl Jwt {
    /// Gets the key set from a URL, which must be `https` or on loopback. Nothing is fetched yet.
    pub fn with_key_url(
        url: &str,
        issuer: impl Into<String>,
        audience: impl Into<String>,
    ) -> Result<Self> {
        Self::new(KeySource::url(url)?, issuer.into(), audience.into())
    }

    /// Reads the key set from a file. Fails unless that has a usable key now.
    pub fn with_key_file(
        path: impl Into<PathBuf>,
        issuer: impl Into<String>,
        audience: impl Into<String>,
    ) -> Result<Self> {
        Self::new(KeySource::file(path.into())?, issuer.into(), audience.into())
    }

    fn new(source: KeySource, issuer: String, audience: String) -> Result<Self> {
        if issuer.is_empty() || audience.is_empty() {
            return Err(Error::invalid("give the issuer and the audience that JWTs must have"));
        }
        let families = [AlgorithmFamily::Rsa, AlgorithmFamily::Ec, AlgorithmFamily::Ed];
        Ok(Self {
            keys: Arc::new(KeyStore::new(source)),
            issuer,
            audience,
            algorithms: families.iter().flat_map(AlgorithmFamily::algorithms).copied().collect(),
            user_claim: "sub".to_owned(),
            tenant_claim: None,
            role_claim: None,
        })
    }

    /// Allows only these algorithms, such as `RS256`. By default, all that use a public key are allowed. Those
    /// that use a shared secret never are.
    pub fn algorithms(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let parse = |name: &str| {
            let algorithm =
                name.parse().ok().filter(|it: &Algorithm| it.family() != AlgorithmFamily::Hmac);
            algorithm.ok_or_else(|| {
                let name = Error::quote(name);
                Error::invalid(format!(
                    "{name} is no algorithm with a public key, such as RS256, ES256 or EdDSA"
                ))
            })
        };
        let algorithms =
            names.into_iter().map(|name| parse(name.as_ref())).collect::<Result<Vec<_>>>()?;
        if algorithms.is_empty() {
            return Err(Error::invalid("allow at least one algorithm"));
        }
        Ok(Self { algorithms, ..self })
    }

    /// Names the claim with the user's name. The default is `sub`.
    pub fn user_claim(self, name: impl Into<String>) -> Self {
        Self { user_claim: name.into(), ..self }
    }

    /// Names the claim with the tenant's id. Without one, every client is in the `default` tenant.
    pub fn tenant_claim(self, name: impl Into<String>) -> Self {
        Self { tenant_claim: Some(name.into()), ..self }
    }

    /// Names the claim with the role: `user`, `admin` or `operator`. Without one, and for any other value,
    /// the role is `user`.
    pub fn role_claim(self, name: impl Into<String>) -> Self {
        Self { role_claim: Some(name.into()), ..self }
    }

    /// `None` if the text is no JWT.
    pub(super) async fn verify(&self, token: &str) -> Result<Option<VerifiedToken>, HttpError> {
        let Ok(header) = jsonwebtoken::decode_header(token) else { return Ok(None) };
        if !self.algorithms.contains(&header.alg) {
            return Err(refuse("its algorithm is not allowed"));
        }
        let keys = self.keys.with_key(header.kid.as_deref()).await?;
        let claims = self.check_signature(token, &header, &keys).map_err(refuse)?;
        let expiry = claims.get("exp").and_then(Value::as_f64);
        let expiry = expiry.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let expires =
            expiry.and_then(|since_epoch| SystemTime::UNIX_EPOCH.checked_add(since_epoch));
        let expires =
            expires.filter(|at| *at > SystemTime::now()).ok_or_else(|| refuse("it has expired"))?;
        Ok(Some(VerifiedToken { identity: self.identity(&claims).map_err(refuse)?, expires }))
    }

    fn check_signature(
        &self,
        token: &str,
        header: &jsonwebtoken::Header,
        keys: &KeySet,
    ) -> Result<Claims, String> {
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[&self.audience]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW.as_secs();
        for key in keys.candidates(header.kid.as_deref(), header.alg) {
            let problem = match jsonwebtoken::decode(token, key, &validation) {
                Ok(data) => return Ok(data.claims),
                Err(error) => error.into_kind(),
            };
            return Err(match problem {
                ErrorKind::ExpiredSignature => "it has expired".to_owned(),
                ErrorKind::ImmatureSignature => "it is not valid yet".to_owned(),
                ErrorKind::InvalidIssuer => "it has another issuer".to_owned(),
                ErrorKind::InvalidAudience => "it has another audience".to_owned(),
                ErrorKind::MissingRequiredClaim(name) => format!("it lacks the claim {name}"),
                _ => continue,
            });
        }
        Err("no key in the key set has signed it".to_owned())
    }

    fn identity(&self, claims: &Claims) -> Result<Identity, String> {
        let name = text_claim(claims, &self.user_claim)?;
        Identity::check_name(&name).map_err(|error| error.to_string())?;
        let role = self.role_claim.as_ref().and_then(|claim| claims.get(claim));
        let role = role
            .and_then(|role| serde_json::from_value(role.clone()).ok())
            .unwrap_or(UserRole::User);
        let tenant_claim = self.tenant_claim.as_ref();
        // Whoever can name an organisation or a role in one must not get rights beyond it.
        if role == UserRole::Operator {
            if tenant_claim.is_some_and(|claim| claims.get(claim).is_some_and(|it| !it.is_null())) {
                return Err("an operator's token must name no tenant".to_owned());
            }
            return Ok(Identity::operator(Some(name)));
        }
        let tenant = match tenant_claim {
            Some(claim) => {
                text_claim(claims, claim)?.parse().map_err(|error: Error| error.to_string())?
            }
            None => TenantId::default(),
        };
        match role {
            UserRole::Admin if tenant_claim.is_some() && tenant.is_default() => {
                Err("a claim cannot make an admin of the default tenant".to_owned())
            }
            UserRole::Admin => Ok(Identity::admin(tenant, Some(name))),
            _ => Ok(Identity::user(tenant, name)),
        }
    }
}

impl std::fmt::Debug for Jwt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Jwt").field("issuer", &self.issuer).finish_non_exhaustive()
    }
}

/// Some services give ids as numbers.
fn text_claim(claims: &Claims, name: &str) -> Result<String, String> {
    match claims.get(name) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(Value::Number(number)) => Ok(number.to_string()),
        _ => Err(format!("it lacks the claim {name}")),
    }
}

fn refuse(reason: impl AsRef<str>) -> HttpError {
    let mut refusal = HttpError::unauthorized();
    refusal.error = refusal.error.with_message(format!("the JWT is refused: {}", reason.as_ref()));
    refusal
}
