//! Which server certificates are trusted.
//!
//! rustls makes every check. Its own verifier refuses two cases that this one accepts: a cluster
//! whose nodes announce addresses but carry the certificate of the URL's host, and a self-signed
//! certificate that is itself given as `tls_ca`. A database's URL can also ask for fewer checks.

use std::error::Error as StdError;
use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use tokio_rustls::rustls::pki_types::{
    CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use webpki::RawPublicKeyEntity;
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

use super::config::crypto_provider;
use super::pem;
use crate::store::TlsSettings;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Checks {
    /// Only that the server has the key of its certificate.
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Debug)]
struct Verifier {
    checks: Checks,
    roots: RootCertStore,
    /// The certificates of `tls_ca`. A server may present one of them as its own.
    given: Vec<CertificateDer<'static>>,
    url_hosts: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// A certificate must be for the host that is dialled, or for one of `url_hosts`.
pub(crate) fn verifier(
    settings: &TlsSettings,
    checks: Checks,
    url_hosts: &[&str],
) -> Result<Arc<dyn ServerCertVerifier>, String> {
    let (roots, given) = match checks {
        Checks::Nothing => (RootCertStore::empty(), Vec::new()),
        _ => trusted(settings.ca.as_deref()).map_err(|why| format!("tls_ca: {why}"))?,
    };
    let name = |host: &&str| host.to_string().try_into().ok();
    Ok(Arc::new(Verifier {
        checks,
        roots,
        given,
        url_hosts: url_hosts.iter().filter_map(name).collect(),
        algorithms: crypto_provider().signature_verification_algorithms,
    }))
}

fn trusted(
    ca: Option<&[u8]>,
) -> Result<(RootCertStore, Vec<CertificateDer<'static>>), Box<dyn StdError>> {
    let mut roots = RootCertStore::empty();
    let Some(ca) = ca else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok((roots, Vec::new()));
    };
    let given = pem::certificates(ca).map_err(|why| pem::with_advice(why, ca))?;
    for certificate in &given {
        roots.add(certificate.clone())?;
    }
    Ok((roots, given))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForNameContext, Other, UnknownIssuer};
        if self.checks == Checks::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let is_given = self.given.contains(certificate);
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            // `Other` is for a certificate marked as an authority's. Its dates were checked first.
            Err(Error::InvalidCertificate(Other(_) | UnknownIssuer)) if is_given => {}
            outcome => outcome?,
        }

        let is_named = |host| verify_server_name(&parsed, host).is_ok();
        match verify_server_name(&parsed, dialled) {
            Err(_) if self.checks == Checks::Issuer || self.url_hosts.iter().any(is_named) => {}
            // `openssl req -x509` writes no names unless it is asked to.
            Err(Error::InvalidCertificate(NotValidForNameContext { presented, .. }))
                if is_given && presented.is_empty() => {}
            outcome => outcome?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(key) = version_1_key(certificate) else {
            return verify_tls12_signature(message, certificate, signature, &self.algorithms);
        };
        match has_signed(
            self.algorithms,
            &key,
            message,
            signature.scheme,
            signature.signature(),
        ) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match version_1_key(certificate) {
            Some(key) => {
                verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
            }
            None => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The key of an X.509 version 1 certificate, which rustls can't read. OpenSSL before 3.2 makes
/// those by default. Without this, `sslmode=require` would fail there, and `prefer` would use plain text.
fn version_1_key(certificate: &[u8]) -> Option<SubjectPublicKeyInfoDer<'static>> {
    let fields = Certificate::from_der(certificate).ok()?.tbs_certificate;
    let key = fields.subject_public_key_info.to_der().ok()?;
    (fields.version == Version::V1).then(|| key.into())
}

/// rustls checks a bare key only for TLS 1.3. In 1.2, a scheme stands for several algorithms.
fn has_signed(
    supported: WebPkiSupportedAlgorithms,
    key: &SubjectPublicKeyInfoDer<'_>,
    message: &[u8],
    scheme: SignatureScheme,
    signature: &[u8],
) -> bool {
    let schemes = supported.mapping.iter().filter(|it| it.0 == scheme);
    let mut algorithms = schemes.flat_map(|it| it.1);
    RawPublicKeyEntity::try_from(key)
        .is_ok_and(|key| algorithms.any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

#[cfg(test)]
mod tests {
    use rcgen::{KeyPair, PublicKeyData, SigningKey};

    use super::*;

    #[test]
    fn a_bare_key_vouches_only_for_its_own_signature() {
        let generate = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let (own, other) = (generate(), generate());
        let key = own.subject_public_key_info().into();
        let supported = crypto_provider().signature_verification_algorithms;
        for (signer, scheme, is_valid) in [
            (&own, SignatureScheme::ECDSA_NISTP256_SHA256, true),
            (&other, SignatureScheme::ECDSA_NISTP256_SHA256, false),
            (&own, SignatureScheme::RSA_PSS_SHA256, false),
        ] {
            let signature = signer.sign(b"hello").unwrap();
            assert_eq!(
                has_signed(supported, &key, b"hello", scheme, &signature),
                is_valid
            );
        }
    }
}
