//! A URL's parameters, and what they can set. One URL is often shared with other clients, whose tuning is ignored.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

pub(super) type Parsed<T> = Result<T, Cow<'static, str>>;

#[derive(PartialEq, Eq)]
pub(crate) enum Topology {
    Single,
    Cluster,
    Sentinel { service: String, login: Login },
}

#[derive(Default, Clone, PartialEq, Eq)]
pub(crate) struct Login {
    pub username: Option<Vec<u8>>,
    pub password: Option<Vec<u8>>,
    pub database: u32,
}

/// The tuning parameters of redis-py, go-redis, ioredis and Lettuce, in lower case with no `_`.
/// None of them changes which keys are reached, or how safely.
const IGNORED: &str = "\
    timeout sockettimeout socketconnecttimeout connecttimeout commandtimeout dialtimeout \
    readtimeout writetimeout disconnecttimeout contexttimeoutenabled failingtimeoutseconds \
    maxconnections poolsize pooltimeout poolfifo minidleconns maxidleconns maxactiveconns \
    maxconcurrentdials connmaxidletime connmaxlifetime connmaxlifetimejitter idletimeout \
    idlecheckfrequency maxconnage pipelinepoolsize pipelinereadbuffersize pipelinewritebuffersize \
    retryontimeout retryonerror maxretries minretrybackoff maxretrybackoff maxredirects \
    maxretriesperrequest maxloadingretrytime autoresubscribe autoresendunfulfilledcommands \
    healthcheckinterval socketkeepalive keepalive nodelay enablereadycheck enableofflinequeue \
    lazyconnect enableautopipelining socketreadsize readbuffersize writebuffersize \
    clientname connectionname name libname libversion libraryname libraryversion \
    disableidentity disableclientinfo identitysuffix \
    protocol family decoderesponses encoding encodingerrors stringnumbers showfriendlyerrorstack";

pub(super) fn apply(
    query: &str,
    login: &mut Login,
    topology: &mut Topology,
    tls: bool,
) -> Parsed<()> {
    // After a password with a bare & in it, the next "name" is the rest of that password.
    let mut follows_password = false;
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (typed, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let name = typed.to_ascii_lowercase().replace(['_', '-'], "");
        match (&*name, &mut *topology) {
            ("db" | "database", _) => login.database = parse_database(value)?,
            ("user" | "username", _) => login.username = decode(value),
            ("pass" | "password", _) => login.password = decode(value),
            ("sentinelusername", Topology::Sentinel { login, .. }) => {
                login.username = decode(value)
            }
            ("sentinelpassword", Topology::Sentinel { login, .. }) => {
                login.password = decode(value)
            }
            ("ssl" | "tls", _) if truth(value) == Some(tls) => {}
            ("ssl" | "tls", _) => {
                return Err("the scheme decides on TLS, not a parameter; \
                            write rediss:// for TLS and redis:// for plain text"
                    .into());
            }
            _ if IGNORED.split(' ').any(|ignored| ignored == name) => {
                // As in `timeout=5s;db=2`, which Lettuce reads as two parameters.
                if value.contains('=') {
                    return Err("a parameter runs into the next; put & between them".into());
                }
            }
            _ => match keeps_verification(&name, value) {
                Some(true) => {}
                Some(false) => {
                    let advice = "give the server's certificate or its CA with `tls_ca`";
                    let why = format!("{typed} can't turn verification off; {advice}");
                    return Err(why.into());
                }
                None => {
                    let is_safe_to_show = !follows_password && parameter.contains('=');
                    return Err(unknown(Some(typed).filter(|_| is_safe_to_show)).into());
                }
            },
        }
        follows_password = name.ends_with("pass") || name.ends_with("password");
    }
    Ok(())
}

pub(super) fn parse_database(text: &str) -> Parsed<u32> {
    let not_a_number = "the database is not a number; write redis://host:6379/0";
    text.parse().map_err(|_| not_a_number.into())
}

pub(super) fn decode(text: &str) -> Option<Vec<u8>> {
    (!text.is_empty()).then(|| percent_decode_str(text).collect())
}

fn unknown(name: Option<&str>) -> String {
    let is_name = |name: &&str| {
        name.len() <= 40
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    let which = match name.filter(is_name) {
        Some(name) => format!(", {name}"),
        None => " (write & in a password as %26)".into(),
    };
    format!(
        "it has an unknown parameter{which}. The known ones are db, user and password, and for \
         Sentinel also sentinel_username and sentinel_password; other clients' tuning is ignored"
    )
}

/// For a parameter about checking certificates, whether it asks for the full check.
fn keeps_verification(name: &str, value: &str) -> Option<bool> {
    let value = &*value.to_ascii_lowercase();
    Some(match name {
        "sslcertreqs" => matches!(value, "required" | "cert_required" | "2"),
        "verifypeer" => value == "full" || truth(value) == Some(true),
        "sslcheckhostname" => truth(value) == Some(true),
        "skipverify" => truth(value) == Some(false),
        _ => return None,
    })
}

fn truth(value: &str) -> Option<bool> {
    match &*value.trim().to_ascii_lowercase() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// What a connection string of StackExchange.Redis asks for, as in `host:6380,password=p,ssl=True`.
/// Azure's portal hands these out.
pub(super) struct CommaOptions {
    tls: bool,
    has_user: bool,
    pub has_password: bool,
}

pub(super) fn comma_options(text: &str) -> Option<CommaOptions> {
    let option = |wanted: &str| {
        let mut options = text.split(',').skip(1).filter_map(|o| o.split_once('='));
        let found = options.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value)
    };
    let (ssl, has_password) = (option("ssl"), option("password").is_some());
    (ssl.is_some() || has_password).then(|| CommaOptions {
        tls: ssl.and_then(truth).unwrap_or(text.starts_with("rediss")),
        has_user: option("user").is_some(),
        has_password,
    })
}

impl CommaOptions {
    pub fn advice(&self) -> String {
        let scheme = if self.tls { "rediss" } else { "redis" };
        let login = match (self.has_user, self.has_password) {
            (true, _) => "USER:PASSWORD@",
            (false, true) => ":PASSWORD@",
            (false, false) => "",
        };
        format!(
            "it has options after commas, as .NET's clients take; write {scheme}://{login}HOST:PORT"
        )
    }
}
