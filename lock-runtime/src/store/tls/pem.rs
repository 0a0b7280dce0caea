//! Reads certificates and keys from PEM text, as editors and shells leave it.

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = tidied(pem)?;
    if text.contains("BEGIN TRUSTED CERTIFICATE") {
        // It may also say what the certificate must not be trusted for.
        let advice = "convert it with `openssl x509 -in FILE`";
        return Err(format!(
            "a TRUSTED CERTIFICATE has settings that only OpenSSL reads; {advice}"
        ));
    }
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    // The parser skips a certificate whose first line it doesn't recognise.
    match (parsed, text.matches("BEGIN CERTIFICATE-").count()) {
        (_, 0) => Err("no certificate in PEM".into()),
        (Ok(parsed), count) if parsed.len() == count => Ok(parsed),
        _ => Err("a certificate in the PEM is damaged or cut short".into()),
    }
}

pub(crate) fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    let text = tidied(pem)?;
    if text.contains("BEGIN ENCRYPTED") || text.contains(",ENCRYPTED") {
        return Err("the private key is encrypted; decrypt it with `openssl pkey -in FILE`".into());
    }
    // The parser's own message may quote the key.
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| "no private key in PEM".into())
}

/// Adds the likely cause, for text that the builder was given.
pub(super) fn with_advice(why: String, pem: &[u8]) -> String {
    let may_be_path = !pem.trim_ascii().is_empty() && !pem.trim_ascii().contains(&b'\n');
    match may_be_path {
        true => format!("{why}; give the file's contents, not its path"),
        false => why,
    }
}

/// Without indentation and byte-order marks. A bundle has one of those for each file that was joined.
pub(crate) fn tidied(pem: &[u8]) -> Result<String, String> {
    let text = String::from_utf8_lossy(pem).replace('\u{feff}', "\n");
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    Ok(Vec::from_iter(text.lines().map(str::trim)).join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_certificate_is_read_or_the_cause_is_named() {
        let made = rcgen::generate_simple_self_signed(["db".to_owned()]).unwrap();
        let (one, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let count = |text: &str| certificates(text.as_bytes()).map(|all| all.len());
        for bundle in [
            format!("\u{feff}{one}\u{feff}{one}"),
            format!("{one}{one}").replace('\n', "\r\n"),
            format!("subject=db\n  {one}{key}{one}").replace('\n', "\n  "),
        ] {
            assert_eq!(count(&bundle), Ok(2), "{bundle}");
        }
        for (text, cause) in [
            ("\u{feff}\n".into(), "empty"),
            (key.clone(), "no certificate"),
            (one.replace(" CERT", " TRUSTED CERT") + &one, "TRUSTED"),
            (format!("{}{one}", one.trim()), "damaged"),
            (format!("{one}{}", &one[..100]), "damaged"),
        ] {
            assert!(count(&text).unwrap_err().contains(cause), "{text}");
        }
        assert!(private_key(format!("\u{feff}{key}").as_bytes()).is_ok());
    }
}
