//! `sslmode` and `sslrootcert`, with the meanings that libpq gives them.

use std::sync::Arc;

use onbook_protocol::{Error, Result};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms, ring},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

/// The `sslrootcert` that stands for the operating system's roots.
const SYSTEM: &str = "system";

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far lighter to build")]
pub fn connector(mode: Option<&str>, roots: Option<&str>) -> Result<(SslMode, MakeRustlsConnect)> {
    let mode = mode.unwrap_or(if roots == Some(SYSTEM) { "verify-full" } else { "prefer" });
    let refuse = |problem: &str| Err(Error::invalid(format!("the PostgreSQL URL {problem}")));
    let ssl_mode = match (mode, roots) {
        ("verify-full", Some(_)) => SslMode::Require,
        (_, Some(SYSTEM)) => return refuse("needs sslmode=verify-full with sslrootcert=system"),
        ("disable", _) => SslMode::Disable,
        ("prefer", _) => SslMode::Prefer,
        ("require", _) | ("verify-ca", Some(_)) => SslMode::Require,
        ("verify-ca" | "verify-full", None) => {
            return refuse("needs sslrootcert=FILE or sslrootcert=system to verify the server");
        }
        _ => {
            return refuse(
                "needs an sslmode of disable, prefer, require, verify-ca or verify-full",
            );
        }
    };

    let failed = |error| Error::invalid(format!("cannot set up TLS for PostgreSQL: {error}"));
    let provider = Arc::new(ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(failed)?;
    let builder = match roots.filter(|_| ssl_mode != SslMode::Disable) {
        Some(SYSTEM) => builder.with_platform_verifier().map_err(failed)?,
        file => {
            let roots = file.map(TrustedRoots::read).transpose()?;
            let verifier =
                CertificateVerifier { roots, checks_name: mode == "verify-full", algorithms };
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok((ssl_mode, MakeRustlsConnect::new(config)))
}

#[derive(Debug)]
struct CertificateVerifier {
    /// With none, the connection is encrypted but the server may be anyone.
    roots: Option<TrustedRoots>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct TrustedRoots {
    certificates: Vec<CertificateDer<'static>>,
    anchors: RootCertStore,
}

impl TrustedRoots {
    fn read(file: &str) -> Result<Self> {
        let unusable = |cause: String| {
            Error::invalid(format!(
                "sslrootcert {file} must be a PEM file of certificates: {cause}"
            ))
        };
        let certificates: Vec<_> = CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| unusable(error.to_string()))?;
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        if anchors.is_empty() {
            return Err(unusable("it has none".to_owned()));
        }
        Ok(Self { certificates, anchors })
    }
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(TrustedRoots { certificates, anchors }) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed certificate is its own root, which a chain may not start with.
        if !certificates.contains(certificate) {
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, anchors, intermediates, now, all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
