//! Reads a URL. Any part may be a misplaced password, so no error repeats more than the name of a
//! parameter.

use std::fmt;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::parameters::{self, Parsed, decode, parse_database};
pub(crate) use super::parameters::{Login, Topology};

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(PartialEq, Eq)]
pub(crate) struct Url {
    pub topology: Topology,
    /// The server, some nodes of the cluster, or the sentinels. Never empty.
    pub addresses: Vec<Address>,
    pub login: Login,
    pub tls: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Tcp(Arc<str>, u16),
    Unix(Arc<str>),
}

impl Address {
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Tcp(host, _) => Some(host),
            Self::Unix(_) => None,
        }
    }

    /// Another node, as this one names it. With no host it is on the same machine.
    pub fn peer(&self, host: &str, port: u16) -> Self {
        match (self, host) {
            (Self::Tcp(own, _), "" | "?") => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.into(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{}:{port}", host.escape_debug()),
            Self::Unix(path) => write!(f, "{}", path.escape_debug()),
        }
    }
}

/// Whether `text` is meant as a server's address, however mistyped, and so may hold a password.
#[cfg(feature = "cli")]
pub(crate) fn is_url(text: &str) -> bool {
    let text = text.trim().trim_start_matches(['"', '\'']);
    let scheme = text.split_once("://").map(|(scheme, _)| scheme);
    scheme.is_some_and(|scheme| read_scheme(&scheme.to_ascii_lowercase()).is_some())
        || parameters::comma_options(text).is_some_and(|options| options.has_password)
}

/// Whether the scheme means TLS, and what follows its `+`.
fn read_scheme(scheme: &str) -> Option<(bool, &str)> {
    let (base, kind) = match scheme {
        "unix" => ("redis", "unix"),
        _ => scheme.split_once(['+', '-']).unwrap_or((scheme, "")),
    };
    match base {
        "redis" | "valkey" => Some((false, kind)),
        "rediss" | "valkeys" => Some((true, kind)),
        _ => None,
    }
}

impl Url {
    pub fn parse(text: &str) -> Parsed<Self> {
        let text = text.trim();
        Self::parse_trimmed(text).map_err(|why| match parameters::comma_options(text) {
            Some(options) => options.advice().into(),
            None => why,
        })
    }

    fn parse_trimmed(text: &str) -> Parsed<Self> {
        if text.is_empty() {
            return Err("it is empty; write redis://host:6379".into());
        }
        if text.starts_with(['"', '\'']) {
            return Err("it starts with a quotation mark; remove the quotes".into());
        }
        if text.starts_with('/') {
            return Err("for a Unix socket, write unix:// before the path".into());
        }
        let Some((scheme, rest)) = text.split_once("://") else {
            // No more than this, or a mistyped rediss:// would pass for a user name.
            let is_host_and_port = |url: &Self| text == url.addresses[0].to_string();
            let bare = Self::parse_parts("redis", text)
                .ok()
                .filter(is_host_and_port);
            return bare.ok_or("it has no scheme; write redis://host:6379".into());
        };
        Self::parse_parts(&scheme.to_ascii_lowercase(), rest)
    }

    fn parse_parts(scheme: &str, rest: &str) -> Parsed<Self> {
        let unknown_scheme = "the scheme is unknown; use redis://, rediss://, valkey://, unix://, \
                              redis+cluster:// or redis+sentinel://";
        let known = read_scheme(scheme).filter(|scheme| *scheme != (true, "unix"));
        let (tls, kind) = known.ok_or(unknown_scheme)?;
        let (mut login, rest) = if kind == "unix" && rest.starts_with('/') {
            (Login::default(), rest)
        } else {
            split_login(rest)?
        };
        if rest.contains('#') {
            return Err("it has a #fragment. Write # in a password as %23; \
                        in place of #insecure, give the server's CA with `tls_ca`"
                .into());
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let path = path.trim_matches('/');

        let (mut topology, addresses, database) = match kind {
            "" if hosts.contains(',') => {
                return Err("it has a comma. For several hosts use redis+cluster:// or \
                            redis+sentinel://; a password goes first, as in rediss://:password@host"
                    .into());
            }
            "" => (Topology::Single, parse_hosts(hosts, REDIS_PORT)?, path),
            "unix" if !hosts.is_empty() || path.is_empty() => {
                return Err(
                    "the socket's path must be absolute, as in unix:///run/redis.sock".into(),
                );
            }
            // The path is shown in errors, so a misplaced password must not pass for part of it.
            "unix" if path.contains(['=', '&']) || path.contains(':') && path.contains('@') => {
                return Err("its parameters must start with a ?, as in \
                            unix:///run/redis.sock?password=...; write = in a path as %3D"
                    .into());
            }
            "unix" => {
                let socket = Address::Unix(decode_text(rest).into());
                (Topology::Single, vec![socket], "")
            }
            "cluster" => (Topology::Cluster, parse_hosts(hosts, REDIS_PORT)?, path),
            "sentinel" if path.is_empty() => {
                return Err(
                    "it names no service; write redis+sentinel://host:26379/mymaster".into(),
                );
            }
            "sentinel" if path.contains(['=', '&']) => {
                return Err("its parameters must start with a ?, after the service's name".into());
            }
            "sentinel" => {
                let (service, database) = path.split_once('/').unwrap_or((path, ""));
                let topology = Topology::Sentinel {
                    service: decode_text(service),
                    login: Login::default(),
                };
                (topology, parse_hosts(hosts, SENTINEL_PORT)?, database)
            }
            _ => return Err(unknown_scheme.into()),
        };
        if !database.is_empty() {
            login.database = parse_database(database)?;
        }
        parameters::apply(query, &mut login, &mut topology, tls)?;
        Ok(Self {
            topology,
            addresses,
            login,
            tls,
        })
    }
}

/// Splits at the last `@`, so that a password may hold any character unescaped but `%`.
fn split_login(text: &str) -> Parsed<(Login, &str)> {
    let Some((credentials, rest)) = text.rsplit_once('@') else {
        return Ok((Login::default(), text));
    };
    let query = credentials.split_once('?').map_or("", |(_, query)| query);
    let query = query.to_ascii_lowercase();
    let is_query = ["pass=", "password=", "user=", "username="].map(|name| query.contains(name));
    if is_query.contains(&true) {
        return Err("a parameter has an @ in it; write that as %40".into());
    }
    let Some((username, password)) = credentials.split_once(':') else {
        return Err("there is no colon before the @; \
                    write redis://:password@host or redis://user:password@host"
            .into());
    };
    let login = Login {
        username: decode(username),
        password: decode(password),
        database: 0,
    };
    Ok((login, rest))
}

fn parse_hosts(hosts: &str, default_port: u16) -> Parsed<Vec<Address>> {
    let parse = |text: &str| {
        let text = text.trim();
        let (host, port) = match text.strip_prefix('[').and_then(|text| text.split_once(']')) {
            Some(parts) => parts,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
        if host.is_empty() || !host.chars().all(is_plain) {
            return Err("the host is missing or is not a host name; \
                        write redis://host:6379, with an IPv6 address in [brackets]"
                .into());
        }
        let port = match port {
            "" => Some(default_port),
            _ => port.strip_prefix(':').and_then(|port| port.parse().ok()),
        };
        let port = port.filter(|port| *port != 0);
        let port = port.ok_or("the port is not a number from 1 to 65535")?;
        Ok(Address::Tcp(host.into(), port))
    };
    hosts.trim_end_matches(',').split(',').map(parse).collect()
}

fn decode_text(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests;
