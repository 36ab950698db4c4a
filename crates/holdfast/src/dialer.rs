//! How this program reaches a node's client port: for `--join`, and for every subcommand.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::BoolishValueParser;
use client::{Client, Stream, Tls};
use node::Settings;
use node::settings::Secret;

use crate::tls;

/// The flags that all subcommands share. They have the names and variables of the settings.
#[derive(Args)]
pub struct DialFlags {
    /// The user to log in as, if not the default one.
    #[arg(long, env = "HOLDFAST_AUTH_USER", value_name = "NAME")]
    auth_user: Option<String>,
    /// Its password. Other users of this machine can see a flag, but not a variable.
    #[arg(long, env = "HOLDFAST_AUTH_PASSWORD", value_name = "TEXT", hide_env_values = true)]
    auth_password: Option<String>,
    /// Connect by TLS.
    #[arg(long, env = "HOLDFAST_TLS", value_parser = BoolishValueParser::new())]
    tls: bool,
    /// The authorities to trust. By default, the system's.
    #[arg(long, env = "HOLDFAST_TLS_CA_CERT_FILE", value_name = "PATH")]
    tls_ca_cert_file: Option<PathBuf>,
    /// A certificate to show.
    #[arg(long, env = "HOLDFAST_TLS_CLIENT_CERT_FILE", value_name = "PATH")]
    tls_client_cert_file: Option<PathBuf>,
    /// Its private key.
    #[arg(long, env = "HOLDFAST_TLS_CLIENT_KEY_FILE", value_name = "PATH")]
    tls_client_key_file: Option<PathBuf>,
    /// The name that a node's certificate must have, if not its host.
    #[arg(long, env = "HOLDFAST_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
    /// With `no`, any certificate from a trusted authority will do.
    #[arg(long, env = "HOLDFAST_TLS_VERIFY_NAMES", value_name = "yes|no", value_parser = BoolishValueParser::new())]
    tls_verify_names: Option<bool>,
}

impl DialFlags {
    pub fn dialer(self) -> Result<Dialer> {
        let settings = Settings {
            auth_user: self.auth_user,
            auth_password: self.auth_password.map(Secret),
            tls_ca_cert_file: self.tls_ca_cert_file,
            tls_client_cert_file: self.tls_client_cert_file,
            tls_client_key_file: self.tls_client_key_file,
            tls_server_name: self.tls_server_name,
            tls_verify_names: self.tls_verify_names.unwrap_or(true),
            ..Settings::default()
        };
        // A file that was meant for TLS must not end in a password sent in the clear.
        let uses_tls = self.tls
            || settings.tls_ca_cert_file.is_some()
            || settings.tls_client_cert_file.is_some();
        Ok(Dialer::new(&settings, uses_tls.then(|| tls::for_dialing(&settings)).transpose()?))
    }
}

#[derive(Clone)]
pub struct Dialer {
    tls: Option<Tls>,
    user: Option<String>,
    password: Option<String>,
}

impl Dialer {
    pub fn new(settings: &Settings, tls: Option<Tls>) -> Dialer {
        let password = settings.auth_password.as_ref().or(settings.requirepass.as_ref());
        Dialer { tls, user: settings.auth_user.clone(), password: password.map(|it| it.0.clone()) }
    }

    pub fn at(&self, address: &str) -> Remote {
        Remote { address: address.to_owned(), dialer: self.clone() }
    }

    fn connect(&self, address: &str, timeout: Duration) -> io::Result<Client> {
        let mut client = Client::over(Stream::connect(address, self.tls.as_ref(), timeout)?);
        if self.user.is_some() || self.password.is_some() {
            let (user, password) = (self.user.as_deref(), self.password.as_deref());
            client.log_in(user.or(Some("default")), password.unwrap_or_default())?;
        }
        Ok(client)
    }
}

/// A node, and the way to it. It shows as its address.
pub struct Remote {
    pub address: String,
    pub dialer: Dialer,
}

pub fn explain_denial(error: io::Error) -> io::Error {
    match error.kind() {
        kind @ ErrorKind::PermissionDenied => {
            io::Error::new(kind, format!("{error} (see --auth-user and --auth-password)"))
        }
        _ => error,
    }
}

impl Remote {
    /// Connects and logs in.
    pub fn connect(&self, timeout: Duration) -> Result<Client> {
        self.ask(timeout, Ok)
    }

    /// The error is an `io::Error`, with the kind `PermissionDenied` if credentials were refused.
    pub fn ask<T>(
        &self,
        timeout: Duration,
        ask: impl FnOnce(Client) -> io::Result<T>,
    ) -> Result<T> {
        let advise = |error: io::Error| {
            let advice = match error.kind() {
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset
                    if self.dialer.tls.is_none() =>
                {
                    "does it need TLS?"
                }
                _ => return explain_denial(error),
            };
            io::Error::new(error.kind(), format!("{error} ({advice})"))
        };
        let answer = self.dialer.connect(&self.address, timeout).and_then(ask);
        answer.map_err(advise).with_context(|| format!("cannot ask {self}"))
    }
}

impl std::fmt::Display for Remote {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.address)
    }
}
