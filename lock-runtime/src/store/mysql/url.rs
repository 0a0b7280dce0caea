//! A `mysql://` URL, with the parameters that MySQL's many clients put into one.

use std::time::Duration;

use mysql_async::{Opts, OptsBuilder};

use super::survey::IDLE_LIMIT;
use crate::store::database_url::{self, MUST_ENCODE, PemFiles, truth};

/// What a shared `DATABASE_URL` often carries, and means nothing for locks. Each is in lower case,
/// without `-` and `_`. Parameters that would make a connection safer are not here, so they are refused.
const IGNORED: &str = "\
allownativepasswords allowpublickeyretrieval autocommit autoreconnect cacheprepstmts characterencoding \
charset collation compress compression connectionlimit connectiontimezone connecttimeout connttl encoding \
interpolateparams loc maxallowedpacket multiplestatements multistatements parsetime prefersocket \
readtimeout reconnect rewritebatchedstatements servertimezone sockettimeout sqlmode statementcachecapacity \
statementcachesize stmtcachesize tcpkeepalive tcpnodelay timeout timezone useunicode waittimeout \
writetimeout zerodatetimebehavior";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SslMode {
    Disabled,
    Preferred,
    Required,
    Verified,
}

pub(super) struct Url {
    /// For messages.
    pub address: String,
    pub options: OptsBuilder,
    pub is_socket: bool,
    pub ssl_mode: Option<SslMode>,
    pub files: PemFiles,
}

impl Url {
    /// `schema` replaces the URL's database. No error quotes the password.
    pub fn parse(text: &str, schema: Option<String>) -> Result<Self, String> {
        let (address, query) = database_url::split(text)?;
        let (login, place) = address.rsplit_once('@').unwrap_or(("", address));
        if login.contains('/') || query.contains('@') && login.is_empty() && place.contains(':') {
            return Err(MUST_ENCODE.into());
        }
        if place
            .split('/')
            .next()
            .is_some_and(|host| host.contains(','))
        {
            return Err("it must name one host, whose address follows the primary".into());
        }
        let login = login.replace('?', "%3F").replace('#', "%23");
        let given = Opts::from_url(&format!("mysql://{login}@{place}"))
            .map_err(|_| "write mysql://USER:PASSWORD@HOST:PORT/DATABASE")?;

        let (mut database, mut socket) = (given.db_name().map(str::to_owned), None);
        let (mut ssl_mode, mut files) = (None, PemFiles::default());
        let mut options = OptsBuilder::from_opts(given.clone());
        for parameter in database_url::parameters(query) {
            let (written, value, _) = parameter?;
            let name = written.to_ascii_lowercase().replace(['-', '_'], "");
            let text = Some(value.to_string());
            match &*name {
                _ if value.is_empty() => {}
                "user" => options = options.user(text),
                "password" => options = options.pass(text),
                "schema" => database = text,
                "socket" | "socketpath" | "unixsocket" => socket = text,
                "sslca" => files.ca = text,
                "sslcert" => files.certificate = text,
                "sslkey" => files.key = text,
                // Of several, the strictest counts.
                "sslmode" | "ssl" | "tls" | "usessl" | "requiressl" | "sslaccept" => {
                    ssl_mode = ssl_mode.max(Some(mode_of(&name, &value)?));
                }
                "sslverifyservercert"
                | "sslverifycert"
                | "sslverifyidentity"
                | "verifyca"
                | "verifyidentity"
                | "verifyservercertificate" => {
                    ssl_mode = ssl_mode.max(truth(&written, &value)?.then_some(SslMode::Verified));
                }
                _ if name.starts_with("pool") || IGNORED.split(' ').any(|it| it == name) => {}
                _ => return Err(format!("the parameter {written} is unknown")),
            }
        }
        // Prisma's `sslcert` is the authority's certificate.
        if files.ca.is_none() && files.key.is_none() {
            files.ca = files.certificate.take();
        }
        let database = schema.or(database).filter(|name| !name.is_empty());
        let database = database.ok_or("it names no database; add /DATABASE after the host")?;
        let (host, port) = (given.ip_or_hostname(), given.tcp_port());
        // The two limits are given to save the round trip that would ask for them.
        let options = (options.db_name(Some(database)).socket(socket.clone()))
            .prefer_socket(false)
            .tcp_keepalive(Some(Duration::from_secs(IDLE_LIMIT as u64)))
            .wait_timeout(Some(IDLE_LIMIT))
            .max_allowed_packet(Some(1 << 30))
            .connect_attribute("program_name", "lock-runtime");
        let is_socket = socket.is_some();
        let address = socket.unwrap_or(format!("{host}:{port}"));
        Ok(Self {
            address: address.escape_debug().to_string(),
            options,
            is_socket,
            ssl_mode,
            files,
        })
    }
}

fn mode_of(name: &str, value: &str) -> Result<SslMode, String> {
    let value = value.to_ascii_lowercase().replace(['-', '_', ' ', '"'], "");
    Ok(match &*value {
        "disabled" | "disable" | "false" | "0" => SslMode::Disabled,
        "preferred" | "prefer" => SslMode::Preferred,
        // For Java's driver, this doesn't mean that the certificate is checked.
        "true" if name == "usessl" => SslMode::Required,
        "required"
        | "require"
        | "trust"
        | "skipverify"
        | "acceptinvalidcerts"
        | "{rejectunauthorized:false}" => SslMode::Required,
        "verifyca"
        | "verifyidentity"
        | "verifyfull"
        | "strict"
        | "true"
        | "1"
        | "{rejectunauthorized:true}" => SslMode::Verified,
        _ => {
            let modes = "DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY";
            return Err(format!(
                "the value of {name} is unknown; write ssl-mode={modes}"
            ));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(Url, Opts), String> {
        Url::parse(text, None)
            .map(|url| (url.options.clone().into(), url))
            .map(|(a, b)| (b, a))
    }

    #[test]
    fn reads_the_urls_of_other_clients() {
        let (url, options) = parse(" mariadb://app:p?w#%40@[::1]/sh%20op?pool_size=9&\n").unwrap();
        assert_eq!(
            (options.pass(), options.db_name()),
            (Some("p?w#@"), Some("sh op"))
        );
        assert_eq!((&*url.address, url.ssl_mode), ("[::1]:3306", None));

        let (url, options) = parse("mysql://h/a?user=me@corp&schema=b&unix_socket=/s").unwrap();
        assert_eq!(
            (options.user(), options.db_name()),
            (Some("me@corp"), Some("b"))
        );
        assert_eq!(url.address, "/s");

        for (query, mode) in [
            (
                "charset=utf8mb4&parseTime=True&loc=Local&tls=skip-verify",
                SslMode::Required,
            ),
            (
                "useSSL=false&serverTimezone=UTC&allowPublicKeyRetrieval=true",
                SslMode::Disabled,
            ),
            (
                "verifyServerCertificate=true&useSSL=true",
                SslMode::Verified,
            ),
            (r#"ssl={"rejectUnauthorized":true}"#, SslMode::Verified),
            (
                "connection_limit=5&sslaccept=strict&sslcert=ca.pem",
                SslMode::Verified,
            ),
            ("require_ssl=true", SslMode::Verified),
            (
                "ssl-mode=PREFERRED&statement-cache-capacity=0",
                SslMode::Preferred,
            ),
        ] {
            let (url, _) = parse(&format!("mysql://db/shop?{query}")).expect(query);
            assert_eq!(url.ssl_mode, Some(mode), "{query}");
            assert!(url.files.certificate.is_none());
        }
    }

    #[test]
    fn names_what_it_refuses() {
        for (rest, named) in [
            ("db", "no database"),
            ("a:1,b:2/shop", "one host"),
            ("db:65536/shop", "HOST:PORT"),
            ("db/shop?ssl-mod=REQUIRED", "ssl-mod"),
            ("db/shop?ssl-mode=on", "VERIFY_IDENTITY"),
            ("db/shop?ssl-crl=revoked.pem", "ssl-crl"),
        ] {
            let error = parse(&format!("mysql://{rest}")).err();
            assert!(error.expect(rest).contains(named), "{rest}");
        }
    }

    #[test]
    fn no_part_of_a_password_shows_in_an_error_or_an_address() {
        for password in [
            "a@hunter",
            "a@hunter/b",
            "1/hunter",
            "1/?hunter=",
            "1/b?hunter=",
            "a@b?hunter",
        ] {
            let shown = parse(&format!("mysql://app:{password}@db/shop")).err();
            assert!(!shown.expect(password).contains("hunter"), "{password}");
        }
    }
}
