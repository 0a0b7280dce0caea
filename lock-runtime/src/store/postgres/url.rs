//! A `postgres://` URL. tokio-postgres reads most of it; this adds the parts of libpq that it lacks.

use std::error::Error;
use std::net::IpAddr;

use tokio_postgres::Config;
use tokio_postgres::config;

use super::hosts::Host;
use crate::store::database_url::{self, SslMode, TlsParameters, truth};

/// What a shared `DATABASE_URL` often carries, and means nothing for locks. Parameters that would
/// make a connection safer are not here, so they are refused.
const IGNORED: &[&str] = &[
    // libpq. The request timeout and the manager's pings do the job of its timers.
    "client_encoding connect_timeout fallback_application_name gssdelegation gsslib krbsrvname",
    "keepalives keepalives_count keepalives_idle keepalives_interval keepalives_retries",
    "load_balance_hosts sslcompression sslsni tcp_user_timeout",
    // Prisma, sqlx and node-postgres
    "connection_limit max_connection_lifetime max_idle_connection_lifetime single_use_connections",
    "socket_timeout statement-cache-capacity statement_cache_size uselibpqcompat",
    // pgx and pq
    "binary_parameters default_query_exec_mode description_cache_capacity min_read_buffer_size",
    "prefer_simple_protocol statement_cache_capacity statement_cache_mode",
    // Rails, SQLAlchemy and hosted services
    "checkout_timeout encoding pool prepared_statement_cache_size prepared_statements reconnect",
    "supa workaround",
    // Settings for the application's own sessions
    "idle_in_transaction_session_timeout lock_timeout search_path statement_timeout timezone",
];
const IGNORED_PREFIXES: [&str; 2] = ["pool_", "options["];

const DEFAULT_PORT: u16 = 5432;
const NEEDS_PRIMARY: &str = "target_session_attrs must be any, read-write or primary: \
                             a lock is a write, which a read-only server refuses";

#[derive(Default)]
pub(super) struct Url {
    pub hosts: Vec<Host>,
    /// All else that tokio-postgres needs.
    pub config: Config,
    pub schema: Option<String>,
    /// Whether a pooler in transaction mode is in the way, where the URL says.
    pub pooled: Option<bool>,
    pub tls: TlsParameters,
}

/// The lists `host`, `hostaddr` and `port`. A parameter replaces a list, where tokio-postgres would
/// add to it.
struct HostLists {
    names: Vec<String>,
    addresses: Vec<IpAddr>,
    ports: Vec<u16>,
}

impl Url {
    /// No error quotes the password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (address, query) = database_url::split(text)?;
        let before_query = read_by_library(address, "")?;
        let (mut url, mut lists) = (Self::default(), HostLists::of(&before_query));
        let mut for_library = Vec::new();
        for parameter in database_url::parameters(query) {
            let (name, value, parameter) = parameter?;
            if !lists.take(&name, &value)? && !url.take(&name, &value)? {
                // tokio-postgres would take an @ here for the end of the password.
                for_library.push(parameter.replace('@', "%40"));
            }
        }
        url.config = read_by_library(&without_hosts(address), &for_library.join("&"))?;
        url.hosts = lists.into_hosts()?;
        Ok(url)
    }

    /// False for a parameter that is for tokio-postgres to read.
    fn take(&mut self, name: &str, value: &str) -> Result<bool, String> {
        let given = (!value.is_empty()).then(|| value.to_owned());
        match name {
            "sslmode" | "ssl-mode" => self.tls.mode = Some(ssl_mode(value)?),
            // asyncpg's name for it.
            "ssl" if ssl_mode(value).is_ok() => {
                self.tls.mode = self.tls.mode.or(ssl_mode(value).ok())
            }
            "ssl" if truth(name, value)? => drop(self.tls.mode.get_or_insert(SslMode::Require)),
            "ssl" => drop(self.tls.mode.get_or_insert(SslMode::Disable)),
            "sslrootcert" | "ssl-root-cert" | "ssl-ca" => self.tls.ca = given,
            "sslcert" | "ssl-cert" => self.tls.certificate = given,
            "sslkey" | "ssl-key" => self.tls.key = given,
            "schema" => self.schema = Some(value.to_owned()),
            "pgbouncer" => self.pooled = Some(truth(name, value)?),
            "gssencmode" if value != "require" => {}
            // A dial takes only a primary.
            "target_session_attrs" => match value {
                "any" | "read-write" | "primary" | "prefer-standby" => {}
                _ => return Err(NEEDS_PRIMARY.into()),
            },
            // These ask for no more than we do anyway.
            "sslcertmode" if value == "allow" => {}
            "ssl_min_protocol_version" if ["TLSv1", "TLSv1.1", "TLSv1.2"].contains(&value) => {}
            "ssl_max_protocol_version" if value == "TLSv1.3" => {}
            _ => return Ok(given.is_none() || is_ignored(name)),
        }
        Ok(true)
    }

    /// The hosts and ports, for messages.
    pub fn addresses(&self) -> Vec<String> {
        self.hosts.iter().map(Host::to_string).collect()
    }
}

impl HostLists {
    fn of(config: &Config) -> Self {
        let name = |host: &config::Host| match host {
            config::Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            config::Host::Unix(path) => path.display().to_string(),
        };
        Self {
            names: config.get_hosts().iter().map(name).collect(),
            addresses: Vec::new(),
            ports: config.get_ports().to_vec(),
        }
    }

    /// False for any other parameter.
    fn take(&mut self, name: &str, value: &str) -> Result<bool, String> {
        let items = value.split(',').filter(|_| !value.is_empty());
        let port = |item: &str| match item {
            "" => Ok(DEFAULT_PORT),
            _ => item
                .parse()
                .map_err(|_| "port must be a number up to 65535"),
        };
        let address = |item: &str| item.parse().map_err(|_| "hostaddr must be an IP address");
        match name {
            "host" => self.names = items.map(str::to_owned).collect(),
            "hostaddr" => self.addresses = items.map(address).collect::<Result<_, _>>()?,
            "port" => self.ports = items.map(port).collect::<Result<_, _>>()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn into_hosts(self) -> Result<Vec<Host>, String> {
        const NO_HOST: &str = "it names no host; write postgres://user@host/database, \
                               or postgres:///database?host=/run/postgresql for a socket";
        let Self {
            names,
            addresses,
            ports,
        } = self;
        let count = names.len().max(addresses.len());
        if count == 0 {
            return Err(NO_HOST.into());
        }
        if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
            return Err("host and hostaddr must list the same number of hosts".into());
        }
        if ![0, 1, count].contains(&ports.len()) {
            return Err("it must give one port, or one for each host".into());
        }
        let host = |index| {
            let address: Option<IpAddr> = addresses.get(index).copied();
            let name = names.get(index).filter(|name: &&String| !name.is_empty());
            // tokio-postgres starts no TLS without a name.
            let name = name.cloned().or(address.map(|address| address.to_string()));
            Ok(Host {
                name: name.ok_or(NO_HOST)?,
                address,
                port: *ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT),
            })
        };
        (0..count).map(host).collect()
    }
}

fn is_ignored(name: &str) -> bool {
    let mut ignored = IGNORED.iter().flat_map(|names| names.split(' '));
    ignored.any(|it| it.eq_ignore_ascii_case(name))
        || IGNORED_PREFIXES.iter().any(|it| name.starts_with(it))
}

fn read_by_library(address: &str, query: &str) -> Result<Config, String> {
    let config = format!("postgres://{address}?{query}").parse();
    config.map_err(|error: tokio_postgres::Error| error.source().unwrap_or(&error).to_string())
}

/// Keeps the login and the database.
fn without_hosts(address: &str) -> String {
    let (login, rest) = address.split_at(address.find('@').map_or(0, |at| at + 1));
    format!("{login}{}", rest.find('/').map_or("", |path| &rest[path..]))
}

fn ssl_mode(value: &str) -> Result<SslMode, String> {
    Ok(match value {
        "disable" => SslMode::Disable,
        "allow" => SslMode::Allow,
        "prefer" => SslMode::Prefer,
        "require" => SslMode::Require,
        "verify-ca" => SslMode::VerifyCa,
        "verify-full" => SslMode::VerifyFull,
        _ => {
            return Err(
                "sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into(),
            );
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_forms_that_libpq_does() {
        let url = Url::parse(" postgresql://app:p?w@a:1,[::1]/shop?sslmode=verify-ca&ssl=allow&\n")
            .unwrap();
        assert_eq!(url.config.get_password(), Some(&b"p?w"[..]));
        assert_eq!(url.addresses(), ["a:1", "[::1]:5432"]);
        assert_eq!(url.tls.mode, Some(SslMode::VerifyCa));

        let url = Url::parse("postgres:///shop?host=db&user=me@corp&schema=a%20b").unwrap();
        assert_eq!(url.config.get_user(), Some("me@corp"));
        assert_eq!(url.schema.as_deref(), Some("a b"));
    }

    #[test]
    fn a_parameter_replaces_the_hosts_or_ports_before_it() {
        for (rest, expected) in [
            ("a:1/shop?host=b", "b:1"),
            ("a:1,b:2/shop?port=3", "a:3,b:3"),
            (":1/shop?host=a&host=b,::1", "b:1,[::1]:1"),
            (
                "/shop?hostaddr=127.0.0.1,::1&port=,2",
                "127.0.0.1:5432,[::1]:2",
            ),
        ] {
            let url = Url::parse(&format!("postgres://app@{rest}")).unwrap();
            assert_eq!(url.addresses().join(","), expected);
            assert_eq!(url.config.get_dbname(), Some("shop"));
        }
    }

    #[test]
    fn ignores_pool_settings_and_names_what_it_refuses() {
        for query in [
            "connection_limit=5&pool_max_conns=9&pool_max_conn_lifetime_jitter=1s",
            "target_session_attrs=primary&keepalives_count=3&tcp_user_timeout=9000",
            "sslrootcert=&sslcert=&sslkey=&sslcrl=&ssl_min_protocol_version=TLSv1.2",
            "supa=base-pooler.x&options[search_path]=a&options%5Bwork_mem%5D=4MB&TimeZone=UTC",
            "max_idle_connection_lifetime=300&default_query_exec_mode=exec&ssl=prefer",
        ] {
            let url = Url::parse(&format!("postgres://db/shop?{query}")).expect(query);
            assert!(url.tls.ca.is_none() && url.config.get_options().is_none());
        }
        for (query, named) in [
            ("currentSchema=x", "currentSchema"),
            ("sslmode=on", "sslmode"),
            ("gssencmode=require", "gssencmode"),
            ("pgbouncer=maybe", "pgbouncer"),
            ("sslcrl=revoked.pem", "sslcrl"),
            ("sslmod=verify-full", "sslmod"),
            (
                "ssl_min_protocol_version=tlsv1.3",
                "ssl_min_protocol_version",
            ),
            ("host=", "no host"),
            ("port=65536", "port"),
            ("port=1,2", "one port"),
            ("hostaddr=db", "IP address"),
            ("hostaddr=::1,::2", "same number"),
            ("target_session_attrs=read-only", "read-only"),
        ] {
            let error = Url::parse(&format!("postgres://db/shop?{query}")).err();
            assert!(error.unwrap().contains(named), "{query}");
        }
    }

    #[test]
    fn no_part_of_a_password_shows_in_an_error_or_an_address() {
        for password in [
            "a@hunter2",
            "a@hunter2/b",
            "a/b?hunter2",
            "1/?hunter2=",
            "a@b?hunter2",
        ] {
            let shown = Url::parse(&format!("postgres://app:{password}@db/shop"))
                .map_or_else(|error| error, |url| url.addresses().concat());
            assert!(!shown.contains("hunter2"), "{password}: {shown}");
        }
    }
}
