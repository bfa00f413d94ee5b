//! Mutual authentication of two nodes: each proves that it knows the cluster's secret, and neither
//! sends it.
//!
//! The header's name and the key-derivation contexts must not change, or the old and new nodes of a
//! rolling upgrade would refuse each other.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use blake3::Hash;
use onbook_protocol::{Identity, TenantId, UserRole};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_tungstenite::tungstenite::http::HeaderName;
use uuid::Uuid;

/// Carries the token in the request, and the accepting node's proof in the response.
pub const PEER_TOKEN_HEADER: HeaderName = HeaderName::from_static("onbook-peer-token");
const SIGNATURE_CONTEXT: &str = "onbook 2 peer token";
const PROOF_CONTEXT: &str = "onbook 2 peer proof";

/// How far a token's time of issue may be from the clock of the node that verifies it.
const VALIDITY: Duration = Duration::from_secs(60);

/// A short-lived signed token that lets one node connect to another on behalf of one client.
pub struct PeerToken {
    /// [`PeerClaims`] as base64 of JSON.
    claims: String,
    signature: Hash,
    /// What the accepting node must send back to show that it knows the secret too.
    proof: Hash,
}

#[derive(Serialize, Deserialize)]
struct PeerClaims {
    tenant: TenantId,
    role: UserRole,
    user: Option<String>,
    /// The address of the only node that may accept the token.
    to: String,
    /// In Unix seconds.
    issued: u64,
    /// Makes each proof unique, so that an old one cannot be replayed.
    nonce: String,
}

impl PeerToken {
    /// Issues a token for connecting to the node at `address` as `identity`.
    pub fn issue(secret: &str, identity: &Identity, address: &str) -> Self {
        let claims = PeerClaims {
            tenant: identity.tenant().clone(),
            role: identity.role(),
            user: identity.name().map(Into::into),
            to: address.to_owned(),
            issued: unix_seconds(),
            nonce: Uuid::new_v4().to_string(),
        };
        Self::sign(secret, BASE64.encode(json!(claims).to_string()))
    }

    /// Verifies a token that the node at `own_address` has received. Returns the client's identity
    /// and the proof to send back, or the reason for refusing the token.
    pub fn verify(
        secret: &str,
        encoded: &str,
        own_address: &str,
    ) -> Result<(Identity, String), &'static str> {
        const FORGED: &str = "it was not made with this cluster's secret";

        let (claims, signature) = encoded.split_once('.').ok_or(FORGED)?;
        let expected = Self::sign(secret, claims.to_owned());
        // Hashes are compared in constant time.
        if !Hash::from_hex(signature).is_ok_and(|signature| signature == expected.signature) {
            return Err(FORGED);
        }
        let claims = BASE64.decode(claims).map_err(|_| FORGED)?;
        let claims: PeerClaims = serde_json::from_slice(&claims).map_err(|_| FORGED)?;
        if claims.to != own_address {
            return Err("it is meant for a node with another address");
        }
        if unix_seconds().abs_diff(claims.issued) > VALIDITY.as_secs() {
            return Err("it has expired, or the nodes' clocks are over a minute apart");
        }
        let identity = match claims.role {
            UserRole::Admin => Identity::admin(claims.tenant, claims.user),
            UserRole::Operator => {
                Identity::operator(claims.user).acting_in(claims.tenant).map_err(|_| FORGED)?
            }
            _ => Identity::user(claims.tenant, claims.user.ok_or(FORGED)?),
        };
        Ok((identity, expected.proof.to_string()))
    }

    pub fn encode(&self) -> String {
        format!("{}.{}", self.claims, self.signature)
    }

    pub fn is_valid_proof(&self, proof: &[u8]) -> bool {
        Hash::from_hex(proof).is_ok_and(|proof| proof == self.proof)
    }

    fn sign(secret: &str, claims: String) -> Self {
        let mac = |context| {
            let key = blake3::derive_key(context, secret.as_bytes());
            blake3::keyed_hash(&key, claims.as_bytes())
        };
        Self { signature: mac(SIGNATURE_CONTEXT), proof: mac(PROOF_CONTEXT), claims }
    }
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
