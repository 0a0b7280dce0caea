//! The command line.

use std::time::Duration;

use clap::{Parser, Subcommand};
use lock_runtime::__private::diagnosis::is_url;
use lock_runtime::{LockManager, LockManagerBuilder};

use crate::Failure;
use crate::duration::duration;
use crate::text::key;

/// See and operate the distributed locks in Redis, PostgreSQL or MySQL.
#[derive(Parser)]
#[command(name = "lockctl", version, after_help = EXIT_CODES)]
pub(super) struct Args {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub connection: Connection,
    #[cfg(unix)]
    #[arg(long = super::run::front::OPTION, hide = true)]
    pub front: Option<i32>,
}

const EXIT_CODES: &str = "Exit codes: 2 bad usage, 69 server unavailable, 70 lock lost, \
    75 lock busy, 1 any other failure.\nOtherwise `run` exits as its command does.";

#[derive(Subcommand)]
pub(super) enum Action {
    /// List the locks that are taken
    #[command(after_long_help = include_str!("help/json.txt"))]
    List {
        /// Only keys that start with this text (not a pattern)
        #[arg(value_parser = key)]
        starts_with: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Keep showing the keys with the most waiters and the oldest holds
        ///
        /// It lists once a second. After a slow listing it pauses nine times as long as that took.
        /// During an outage it shows the error above the last listing, and goes on.
        ///
        /// Without a terminal it prints the first ten keys of each kind after every listing, and
        /// errors go to stderr. With --json each listing is one line: an object with `at`, `keys`,
        /// `waiters`, and the arrays of locks `most_waiters` and `oldest_holds`.
        #[cfg(unix)]
        #[arg(long)]
        watch: bool,
    },
    /// Show who holds a lock and who waits for it
    #[command(after_long_help = include_str!("help/json.txt"))]
    Inspect {
        /// The key of the lock
        #[arg(value_parser = key)]
        key: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take a lock from its holders, forget its result, or make its voucher lapse
    Release {
        /// The key of the lock
        #[arg(value_parser = key)]
        key: String,
        /// Don't ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Check that the server is fit to keep locks
    #[command(after_long_help = include_str!("help/doctor.txt"))]
    Doctor,
    /// Run a command under a lock, and stop it if the lock is lost
    #[cfg(unix)]
    #[command(after_long_help = include_str!("help/run.txt"))]
    Run(super::run::RunArgs),
    #[cfg(unix)]
    #[command(name = super::run::bodyguard::ACTION, hide = true)]
    Bodyguard,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connection {
    /// The server, such as redis://HOST:6379 or postgres://HOST/DATABASE [env: LOCK_URL, or else REDIS_URL]
    ///
    /// Any URL that a lock manager takes. There is no default server.
    /// A URL that is given as a key is refused.
    /// Keep a password in the variable, where `ps` can't see it.
    #[arg(long, global = true)]
    url: Option<String>,
    /// The prefix of the services' lock manager. Keys are given and shown without it
    ///
    /// An answer of `free` names the prefix in force. With no prefix, it says so only on a terminal.
    #[arg(
        long,
        global = true,
        env = "LOCK_PREFIX",
        default_value = "",
        hide_default_value = true
    )]
    pub prefix: String,
    /// How long to wait for the server to connect or answer
    #[arg(long, global = true, default_value = "2s", value_name = "DURATION", value_parser = duration)]
    pub timeout: Duration,
    #[cfg(feature = "tls")]
    #[command(flatten)]
    pub tls: tls::Files,
}

impl Connection {
    pub fn builder(&self) -> Result<LockManagerBuilder, Failure> {
        let builder = LockManager::builder(self.url()?)
            .prefix(&self.prefix)
            .request_timeout(self.timeout);
        #[cfg(feature = "tls")]
        let builder = self.tls.apply(builder)?;
        Ok(builder)
    }

    /// A blank variable counts as unset. A blank `--url` does not, so it never picks another server.
    fn url(&self) -> Result<String, Failure> {
        let is_given = |url: &String| !url.trim().is_empty();
        let variable = |name| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let mut variables = ["LOCK_URL", "REDIS_URL"].into_iter().filter_map(variable);
        let url = self.url.clone().or_else(|| variables.find(is_given));
        url.filter(is_given)
            .ok_or_else(|| Failure::usage("no server given: set LOCK_URL or pass --url"))
    }
}

impl Args {
    pub fn from_command_line() -> Result<Self, Failure> {
        Self::try_parse().map_err(|error| match error.use_stderr() {
            true => Failure::bad_arguments(&without_urls(error.to_string())),
            false => error.exit(),
        })
    }
}

/// Clap quotes the argument that it refuses, and a misplaced URL may hold a password.
fn without_urls(mut explanation: String) -> String {
    for argument in std::env::args_os().skip(1) {
        let argument = argument.to_string_lossy();
        let value = match argument.split_once('=') {
            Some((flag, value)) if flag.starts_with('-') => value,
            _ => &argument,
        };
        if is_url(value) || value.contains("://") || value.len() > 1 && value.contains('@') {
            explanation = explanation.replace(value, "<URL>");
        }
    }
    explanation
}

#[cfg(feature = "tls")]
mod tls {
    use std::path::{Path, PathBuf};

    use crate::Failure;
    use lock_runtime::LockManagerBuilder;

    #[derive(clap::Args)]
    pub struct Files {
        /// Trust the authorities in this PEM file
        #[arg(long, global = true, value_name = "FILE")]
        tls_ca: Option<PathBuf>,
        /// The client's certificate, as PEM
        #[arg(long, global = true, value_name = "FILE")]
        tls_cert: Option<PathBuf>,
        /// The client's private key, as PEM
        #[arg(long, global = true, value_name = "FILE")]
        tls_key: Option<PathBuf>,
    }

    impl Files {
        pub(crate) fn apply(
            &self,
            mut builder: LockManagerBuilder,
        ) -> Result<LockManagerBuilder, Failure> {
            if let Some(ca) = &self.tls_ca {
                builder = builder.tls_ca(read(ca)?);
            }
            match (&self.tls_cert, &self.tls_key) {
                (Some(cert), Some(key)) => Ok(builder.tls_identity(read(cert)?, read(key)?)),
                (None, None) => Ok(builder),
                _ => Err(Failure::usage("give both --tls-cert and --tls-key")),
            }
        }
    }

    fn read(path: &Path) -> Result<Vec<u8>, Failure> {
        std::fs::read(path)
            .map_err(|error| Failure::usage(format_args!("can't read {}: {error}", path.display())))
    }
}
