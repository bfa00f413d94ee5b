//! The `[server.jwt]` table of the configuration file.

use std::path::{Path, PathBuf};

use onbook::{Error, Result, server::Jwt};
use serde::Deserialize;

use crate::builder_ext::BuilderExt;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JwtConfig {
    jwks_url: Option<String>,
    pub jwks_file: Option<PathBuf>,
    issuer: String,
    audience: String,
    algorithms: Option<Vec<String>>,
    user_claim: Option<String>,
    tenant_claim: Option<String>,
    role_claim: Option<String>,
}

impl JwtConfig {
    /// A relative `jwks_file` starts at `folder`.
    pub fn build(&self, folder: &Path) -> Result<Jwt> {
        let mut jwt = match (&self.jwks_url, &self.jwks_file) {
            (Some(url), None) => Jwt::with_key_url(url, &self.issuer, &self.audience)?,
            (None, Some(file)) => {
                Jwt::with_key_file(folder.join(file), &self.issuer, &self.audience)?
            }
            _ => return Err(Error::invalid("give either `jwks_url` or `jwks_file`")),
        };
        if let Some(names) = &self.algorithms {
            jwt = jwt.algorithms(names)?;
        }
        Ok(jwt
            .set_if_some(self.user_claim.clone(), Jwt::user_claim)
            .set_if_some(self.tenant_claim.clone(), Jwt::tenant_claim)
            .set_if_some(self.role_claim.clone(), Jwt::role_claim))
    }
}
