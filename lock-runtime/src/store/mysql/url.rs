//! A `mysql://` URL, with the parameters that MySQL's many clients put into one.

use std::time::Duration;

use mysql_async::{Opts, OptsBuilder};

use crate::store::database_url::SslMode::{self, Disable, Prefer, Require, VerifyFull};
use crate::store::database_url::{self, MUST_ENCODE, TlsParameters, truth};

/// What a shared `DATABASE_URL` often carries, and means nothing for locks. Names here are in lower
/// case, without `-` and `_`. One that would make a connection safer is not ignored, but refused.
const IGNORED: &str = "\
    allownativepasswords allowpublickeyretrieval autocommit autoreconnect cacheprepstmts characterencoding \
    charset collation compress compression connectionlimit connectiontimezone connecttimeout connttl encoding \
    interpolateparams loc maxallowedpacket multiplestatements multistatements parsetime prefersocket \
    readtimeout reconnect rewritebatchedstatements servertimezone sockettimeout sqlmode statementcachecapacity \
    statementcachesize stmtcachesize tcpkeepalive tcpnodelay timeout timezone useunicode waittimeout \
    writetimeout zerodatetimebehavior";
const NAMES_OF_MODE: &str = "sslmode ssl tls usessl requiressl sslaccept";
const NAMES_OF_CHECK: &str = "\
    sslverifyservercert sslverifycert sslverifyidentity verifyca verifyidentity verifyservercertificate";
/// For Java's driver, `useSSL=true` checks no certificate, and `requireSSL=false` forbids nothing.
const MODES: [(SslMode, &str); 4] = [
    (Prefer, "preferred prefer requiressl=false"),
    (Disable, "disabled disable false 0"),
    (
        Require,
        "required require trust skipverify acceptinvalidcerts {rejectunauthorized:false} usessl=true",
    ),
    (
        VerifyFull,
        "verifyca verifyidentity verifyfull strict true 1 {rejectunauthorized:true}",
    ),
];

pub(super) struct Url {
    /// For messages.
    pub address: String,
    pub options: OptsBuilder,
    pub tls: TlsParameters,
}

impl Url {
    /// `schema` replaces the URL's database. No error quotes the password.
    pub fn parse(text: &str, schema: Option<String>) -> Result<Self, String> {
        let (address, query) = database_url::split(text)?;
        let (login, place) = address.rsplit_once('@').unwrap_or(("", address));
        if login.contains('/') || query.contains('@') && login.is_empty() && place.contains(':') {
            return Err(MUST_ENCODE.into());
        }
        let login = login.replace('?', "%3F").replace('#', "%23");
        let given = Opts::from_url(&format!("mysql://{login}@{place}")).ok();
        let given = (given.filter(|it| !it.ip_or_hostname().contains(',')))
            .ok_or("write mysql://USER:PASSWORD@HOST:PORT/DATABASE, with one host")?;

        let (mut database, mut socket) = (given.db_name().map(str::to_owned), None);
        let (mut options, mut tls) = (
            OptsBuilder::from_opts(given.clone()),
            TlsParameters::default(),
        );
        for parameter in database_url::parameters(query) {
            let (written, value, _) = parameter?;
            let (name, text) = (simplified(&written), Some(value.to_string()));
            match &*name {
                _ if value.is_empty() || name.starts_with("pool") || has(IGNORED, &name) => {}
                "user" => options = options.user(text),
                "password" => options = options.pass(text),
                "schema" => database = text,
                "socket" | "socketpath" | "unixsocket" => socket = text,
                "sslca" => tls.ca = text,
                "sslcert" => tls.certificate = text,
                "sslkey" => tls.key = text,
                // Of several modes, the strictest counts.
                _ if has(NAMES_OF_MODE, &name) => {
                    tls.mode = tls.mode.max(Some(mode(&name, &value)?))
                }
                _ if has(NAMES_OF_CHECK, &name) => {
                    tls.mode = tls.mode.max(truth(&written, &value)?.then_some(VerifyFull));
                }
                _ => return Err(format!("the parameter {written} is unknown")),
            }
        }
        // Prisma's `sslcert` is the authority's certificate.
        if tls.ca.is_none() && tls.key.is_none() {
            tls.ca = tls.certificate.take();
        }
        // A Unix socket is never encrypted, and an authority is given to be checked.
        tls.mode = (socket.as_ref().map(|_| Disable)).or(tls.mode);
        tls.mode = tls.mode.or(tls.ca.as_ref().map(|_| VerifyFull));
        let database = schema.or(database).filter(|name| !name.is_empty());
        let database = database.ok_or("it names no database; add /DATABASE after the host")?;
        // The two limits are given to save the round trip that would ask for them.
        let options = (options.db_name(Some(database)).socket(socket.clone()))
            .ip_or_hostname(given.ip_or_hostname().trim_matches(['[', ']']))
            .prefer_socket(false)
            .tcp_keepalive(Some(Duration::from_secs(15)))
            .wait_timeout(Some(15))
            .max_allowed_packet(Some(1 << 30));
        let (host, port) = (given.ip_or_hostname(), given.tcp_port());
        let address = socket.map_or(format!("{host}:{port}"), |it| it.escape_debug().to_string());
        Ok(Self {
            address,
            options,
            tls,
        })
    }
}

fn simplified(text: &str) -> String {
    text.to_ascii_lowercase().replace(['-', '_', ' ', '"'], "")
}

fn has(words: &str, word: &str) -> bool {
    words.split(' ').any(|it| it == word)
}

fn mode(name: &str, value: &str) -> Result<SslMode, String> {
    let value = simplified(value);
    let found =
        (MODES.iter()).find(|it| has(it.1, &value) || has(it.1, &format!("{name}={value}")));
    let advice = "write ssl-mode=DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY";
    (found.map(|it| it.0)).ok_or(format!("the value of {name} is unknown; {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(Url, Opts), String> {
        let url = Url::parse(text, None)?;
        let options = url.options.clone().into();
        Ok((url, options))
    }

    #[test]
    fn reads_the_urls_of_other_clients() {
        let (url, options) = parse(" mariadb://app:p?w#%40@[::1]/sh%20op?pool_size=9&\n").unwrap();
        assert_eq!(
            (options.pass(), options.db_name()),
            (Some("p?w#@"), Some("sh op"))
        );
        assert_eq!((&*url.address, url.tls.mode), ("[::1]:3306", None));
        assert_eq!(options.ip_or_hostname(), "::1");

        let (url, options) = parse("mysql://h/a?user=me@corp&schema=b&unix_socket=/s").unwrap();
        assert_eq!(
            (options.user(), options.db_name()),
            (Some("me@corp"), Some("b"))
        );
        assert_eq!(url.address, "/s");

        for (query, mode) in [
            (
                "charset=utf8mb4&parseTime=True&loc=Local&tls=skip-verify",
                Require,
            ),
            (
                "useSSL=false&serverTimezone=UTC&allowPublicKeyRetrieval=true",
                Disable,
            ),
            ("verifyServerCertificate=true&useSSL=true", VerifyFull),
            (r#"ssl={"rejectUnauthorized":true}"#, VerifyFull),
            (
                "connection_limit=5&sslaccept=strict&sslcert=ca.pem",
                VerifyFull,
            ),
            ("requireSSL=false", Prefer),
            ("require_ssl=true", VerifyFull),
            ("ssl-mode=PREFERRED&statement-cache-capacity=0", Prefer),
        ] {
            let (url, _) = parse(&format!("mysql://db/shop?{query}")).expect(query);
            assert_eq!(url.tls.mode, Some(mode), "{query}");
            assert!(url.tls.certificate.is_none());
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
