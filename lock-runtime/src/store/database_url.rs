//! What the URLs of PostgreSQL and MySQL have in common. No error quotes the password.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::TlsSettings;
use super::tls::pem;

pub(super) const MUST_ENCODE: &str = "write @, / and ? in a password as %40, %2F and %3F";

/// What follows the scheme, before and after the `?`.
pub(super) fn split(url: &str) -> Result<(&str, &str), String> {
    let (_scheme, rest) = url.trim().split_once("://").ok_or("it has no scheme")?;
    let (address, query) = split_off_query(rest);
    match address.matches('@').count() > 1 {
        true => Err(MUST_ENCODE.into()),
        false => Ok((address, query)),
    }
}

/// As in libpq, a `?` may stand in a password, which ends at an `@` before the first `/`.
fn split_off_query(rest: &str) -> (&str, &str) {
    let login_end = rest.find(['@', '/']).unwrap_or(0);
    let host_start = if rest[login_end..].starts_with('@') {
        login_end
    } else {
        0
    };
    match rest[host_start..].find('?') {
        Some(offset) => (
            &rest[..host_start + offset],
            &rest[host_start + offset + 1..],
        ),
        None => (rest, ""),
    }
}

/// Each parameter's name and value, decoded, and the whole of it as it was written.
///
/// A name with other signs than these is probably a part of a password, and must not be shown.
pub(super) fn parameters(
    query: &str,
) -> impl Iterator<Item = Result<(Cow<'_, str>, Cow<'_, str>, &str), String>> {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphabetic() || "_-".contains(c));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let written = query.split('&').filter(|parameter| !parameter.is_empty());
    written.map(move |parameter| {
        (parameter.split_once('='))
            .map(|(name, value)| (decode(name), decode(value), parameter))
            .filter(|(name, ..)| is_name(name) || name.starts_with("options["))
            .ok_or_else(|| format!("a parameter is not NAME=VALUE; {MUST_ENCODE}"))
    })
}

pub(super) fn truth(name: &str, value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(format!("{name} must be true or false")),
    }
}

/// The modes of libpq, from the laxest to the strictest. MySQL has all but `Allow`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// What a URL says of TLS. The texts are the paths of PEM files.
#[derive(Default)]
pub(super) struct TlsParameters {
    pub mode: Option<SslMode>,
    pub ca: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

impl TlsParameters {
    /// The builder's certificates come first. `names` are those of the four parameters.
    pub fn merged_with(
        &self,
        mut settings: TlsSettings,
        [mode_name, ca_name, certificate_name, key_name]: [&str; 4],
    ) -> Result<(SslMode, TlsSettings), String> {
        let in_builder = settings.ca.is_some() || settings.identity.is_some();
        let trusts_system = self.ca.as_deref() == Some("system");
        let mode = match self.mode {
            Some(SslMode::Disable) if in_builder => {
                return Err(format!(
                    "certificates are given, but the URL says {mode_name}=disable"
                ));
            }
            Some(SslMode::Disable) => return Ok((SslMode::Disable, settings)),
            Some(mode) => mode,
            None if in_builder || trusts_system => SslMode::VerifyFull,
            None => SslMode::Prefer,
        };
        let read = |name: &str, path: &str| {
            let text = std::fs::read(path);
            let text = text.map_err(|error| format!("{name}: can't read {path:?}: {error}"))?;
            let checked = match name == key_name {
                true => pem::private_key(&text).map(drop),
                false => pem::certificates(&text).map(drop),
            };
            checked.map_err(|why| format!("{name}: {path:?}: {why}"))?;
            Ok::<_, String>(text)
        };
        let ca = self.ca.as_deref().filter(|_| !trusts_system);
        if let (None, Some(path)) = (&settings.ca, ca) {
            settings.ca = Some(read(ca_name, path)?);
        }
        match (&settings.identity, &self.certificate, &self.key) {
            (Some(_), ..) | (None, None, None) => {}
            (None, Some(certificate), Some(key)) => {
                let certificate = read(certificate_name, certificate)?;
                settings.identity = Some((certificate, read(key_name, key)?));
            }
            (None, ..) => {
                return Err(format!(
                    "{certificate_name} and {key_name} must be given together"
                ));
            }
        }
        Ok((mode, settings))
    }
}
