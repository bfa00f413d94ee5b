//! JSON Web Tokens: their claims, their keys and their expiry.

use std::time::SystemTime;

use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use serde_json::{Value, json};

use crate::support::{
    http_api::ApiClient,
    mock::{Mock, Reply},
    program::Program,
    server_process::ServerProcess,
};

const CLAIM_RULES: &str =
    "issuer = 'login'\naudience = 'onbook'\ntenant_claim = 'org'\nrole_claim = 'role'";
/// What PKCS #8 puts before an Ed25519 seed.
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// A key, by the byte that its seed repeats.
#[derive(Clone, Copy)]
pub struct JwtSigner(pub u8);

impl JwtSigner {
    fn key(self) -> EncodingKey {
        EncodingKey::from_ed_der(&[KEY_PREFIX, &[self.0; 32]].concat())
    }

    fn key_set(self) -> String {
        let mut key = json!(Jwk::from_encoding_key(&self.key(), Algorithm::EdDSA).unwrap());
        key["kid"] = self.0.to_string().into();
        json!({"keys": [{"kty": "unknown"}, {"kty": "oct", "k": "c2VjcmV0", "kid": "1"}, key]})
            .to_string()
    }

    /// A valid token of the user `ann` in `acme`, but for `changes`. Null removes a claim.
    pub fn sign(self, changes: Value) -> String {
        self.sign_as(self.0, changes)
    }

    pub fn sign_as(self, key_id: u8, changes: Value) -> String {
        let header = Header { kid: Some(key_id.to_string()), ..Header::new(Algorithm::EdDSA) };
        jsonwebtoken::encode(&header, &claims(changes), &self.key()).unwrap()
    }
}

fn claims(changes: Value) -> Value {
    let mut claims =
        json!({"iss": "login", "aud": "onbook", "sub": "ann", "org": "acme", "exp": now() + 3600});
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    claims
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// A server that trusts `Signer(1)`. Its key set is saved as Windows does it.
pub async fn start() -> ServerProcess {
    let program =
        Program::configured(&format!("[server.jwt]\njwks_file = 'keys.json'\n{CLAIM_RULES}")).await;
    program.files.write("home/keys.json", format!("\u{feff}{}\r\n", JwtSigner(1).key_set()));
    ServerProcess::with(program, |invocation| invocation).await
}

#[tokio::test]
async fn claims_give_the_tenant_the_user_and_the_role() {
    let server = start().await;
    let client = |changes| ApiClient::new(&server.address, &JwtSigner(1).sign(changes));
    let session = client(json!({"aud": ["other", "onbook"]})).ok("POST /sessions", json!({})).await;
    assert_eq!(session["user"], "ann");
    let line = format!("GET /sessions/{}", session["id"].as_str().unwrap());
    for (changes, status) in [
        (json!({"sub": 17, "role": "admin"}), 200),
        (json!({"sub": "bob", "role": "owner"}), 404),
        (json!({"org": "globex", "role": "admin"}), 404),
    ] {
        assert_eq!(client(changes).call(&line, Value::Null).await.0, status);
    }
    client(json!({"role": "operator", "org": null}))
        .with("onbook-tenant", "acme")
        .ok(&line, Value::Null)
        .await;
}

#[tokio::test]
async fn a_token_that_breaks_a_rule_is_refused_with_the_reason() {
    let server = start().await;
    let header = Header { kid: Some("1".into()), ..Header::new(Algorithm::HS256) };
    let shared_secret = EncodingKey::from_secret(b"secret").unwrap();
    let sign = |changes| JwtSigner(1).sign(changes);
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", sign(json!({})).split('.').nth(1).unwrap());
    for (token, reason) in [
        (sign(json!({"iss": "other"})), "issuer"),
        (sign(json!({"iss": null})), "iss"),
        (sign(json!({"aud": "other"})), "audience"),
        (sign(json!({"aud": null})), "aud"),
        (sign(json!({"exp": now() - 1})), "expired"),
        (sign(json!({"exp": null})), "exp"),
        (sign(json!({"nbf": now() + 600})), "not valid yet"),
        (sign(json!({"sub": null})), "sub"),
        (sign(json!({"org": null})), "org"),
        (sign(json!({"org": "../x"})), "tenant id"),
        (sign(json!({"role": "operator"})), "no tenant"),
        (sign(json!({"role": "admin", "org": "default"})), "default tenant"),
        (JwtSigner(2).sign_as(1, json!({})), "no key"),
        (JwtSigner(2).sign(json!({})), "no key"),
        (jsonwebtoken::encode(&header, &claims(json!({})), &shared_secret).unwrap(), "algorithm"),
        (unsigned, "wrong"),
    ] {
        let (status, body) =
            ApiClient::new(&server.address, &token).call("GET /sessions", Value::Null).await;
        assert!(status == 401 && body.to_string().contains(reason), "{reason}: {status} {body}");
    }
}

#[tokio::test]
async fn a_key_set_at_a_url_is_fetched_once_and_again_for_a_new_key() {
    // This is one of the paths at which the mock serves pages.
    let keys = Mock::start().await;
    let url = format!("{}/props", keys.url().trim_end_matches("/v1"));
    let server =
        ServerProcess::start(&format!("[server.jwt]\njwks_url = '{url}'\n{CLAIM_RULES}")).await;
    let status = async |key| {
        ApiClient::new(&server.address, &JwtSigner(key).sign(json!({})))
            .call("GET /sessions", Value::Null)
            .await
            .0
    };
    assert_eq!(status(1).await, 503);
    keys.serve("/props", Reply::status(200, JwtSigner(1).key_set()));
    assert_eq!([status(1).await, status(1).await], [200, 200]);
    assert_eq!(keys.lookups().len(), 2);
    keys.serve("/props", Reply::status(200, JwtSigner(2).key_set()));
    assert_eq!([status(2).await, status(1).await], [200, 401]);
}

#[tokio::test]
async fn a_stream_and_a_socket_end_when_their_token_expires() {
    let server = start().await;
    let id =
        ApiClient::new(&server.address, &JwtSigner(1).sign(json!({}))).session(json!({})).await;
    let token = JwtSigner(1).sign(json!({"exp": now() + 6}));
    let stream = ApiClient::new(&server.address, &token).events(&id).await;
    let mut socket = server.connect(&token).await;
    assert_eq!(stream.rest().await.len(), 1);
    assert_eq!(socket.closed().await, Some(1008));
}

#[tokio::test]
async fn unusable_settings_keep_the_server_from_starting() {
    for (keys, words) in [
        ("", "either `jwks_url` or `jwks_file`"),
        ("jwks_url = 'http://login.test/keys'", "must start with https://"),
        ("jwks_file = 'missing.json'", "missing.json cannot be read"),
        ("jwks_file = 'onbook.toml'", "is no JSON Web Key Set"),
        ("jwks_url = 'https://login.test'\nalgorithms = ['HS256']", "HS256"),
    ] {
        let program = Program::configured(&format!("[server.jwt]\n{keys}\n{CLAIM_RULES}")).await;
        program.run("serve --listen 127.0.0.1:0").await.expect_error(words);
    }
}
