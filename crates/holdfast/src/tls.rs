//! Certificates and keys, from the files that the settings name.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use client::{AnyName, Tls};
use node::settings::ClientCertificates;
use node::{Node, Settings};
use parking_lot::Mutex;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, ServerConnection, SupportedProtocolVersion,
};
use tracing::{info, warn};

use crate::machine::spawn;
use crate::small_file;

/// Where systems keep the public authorities.
const SYSTEM_AUTHORITIES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// Each is there if the settings call for it.
#[derive(Default)]
struct Loaded {
    clients: Option<Arc<ServerConfig>>,
    peers: Option<(Arc<ServerConfig>, Tls)>,
}

/// What new connections use. Those that are open keep what they began with.
#[derive(Default)]
pub struct Certificates(Mutex<Loaded>);

impl Certificates {
    /// Reads every file anew. After an error, nothing has changed.
    pub fn load(&self, settings: &Settings) -> Result<()> {
        let clients = || for_listening(settings, settings.tls_auth_clients);
        let peers = || {
            anyhow::Ok((
                for_listening(settings, ClientCertificates::Required)?,
                for_dialing(settings)?,
            ))
        };
        let loaded = Loaded {
            clients: (settings.tls_port != 0).then(clients).transpose()?,
            peers: settings.tls_cluster.then(peers).transpose()?,
        };
        // That link reads the files itself, but a fault in them is better told now.
        settings.tls_replication.then(|| for_dialing(settings)).transpose()?;
        *self.0.lock() = loaded;
        Ok(())
    }

    pub fn accept_client(&self) -> Option<ServerConnection> {
        self.0.lock().clients.clone().map(accept)
    }

    pub fn accept_peer(&self) -> Option<ServerConnection> {
        self.0.lock().peers.as_ref().map(|(config, _)| accept(config.clone()))
    }

    pub fn for_members(&self) -> Option<Tls> {
        self.0.lock().peers.as_ref().map(|(_, tls)| tls.clone())
    }
}

/// Reloads on SIGHUP, and as often as `tls-auto-reload-interval` says.
pub fn keep_fresh(certificates: Arc<Certificates>, node: Arc<Node>) -> io::Result<()> {
    const LOOK_PERIOD: Duration = Duration::from_millis(250);
    let settings = node.settings();
    if settings.tls_port == 0 && !settings.tls_cluster {
        return Ok(());
    }
    let is_asked = Arc::<AtomicBool>::default();
    signal_hook::flag::register(signal_hook::consts::SIGHUP, is_asked.clone())?;
    let mut loaded = Instant::now();
    let watch = move || loop {
        std::thread::sleep(LOOK_PERIOD);
        let (settings, is_asked) = (node.settings(), is_asked.swap(false, SeqCst));
        if is_asked
            || (1..=loaded.elapsed().as_secs()).contains(&settings.tls_reload_seconds.into())
        {
            loaded = Instant::now();
            match certificates.load(&settings) {
                Ok(()) if is_asked => info!("read the files for TLS anew"),
                Ok(()) => {}
                Err(error) => warn!("keeping the earlier certificates: {error:#}"),
            }
        }
    };
    spawn("certificates", watch).map(drop)
}

fn accept(config: Arc<ServerConfig>) -> ServerConnection {
    ServerConnection::new(config).expect("only a chosen fragment size can be invalid")
}

fn for_listening(settings: &Settings, clients: ClientCertificates) -> Result<Arc<ServerConfig>> {
    let (chain, key) = identity("tls", &settings.tls_cert_file, &settings.tls_key_file)?
        .context("TLS needs tls-cert-file and tls-key-file")?;
    let provider = provider(settings)?;
    let verifier = match clients {
        ClientCertificates::Unasked => WebPkiClientVerifier::no_client_auth(),
        _ => {
            let roots = authorities(settings)?.context(
                "checking the other end's certificate needs tls-ca-cert-file or tls-ca-cert-dir; \
                 for clients, tls-auth-clients no does without",
            )?;
            let builder = WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
            let is_optional = clients == ClientCertificates::Optional;
            if is_optional { builder.allow_unauthenticated() } else { builder }.build()?
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions(settings)?)?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)
        .context("tls-cert-file and tls-key-file cannot be used together")?;
    config.ignore_client_order = settings.tls_prefer_server_ciphers;
    // A resumed session would outlive a change of authorities, and a link expects silence.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(Arc::new(config))
}

/// For a connection that this program opens, to any kind of server.
pub fn for_dialing(settings: &Settings) -> Result<Tls> {
    let roots = authorities(settings)?.map_or_else(system_authorities, Ok)?;
    let provider = provider(settings)?;
    let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider.clone()).build()?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions(settings)?)?;
    let builder = match settings.tls_verify_names {
        true => builder.with_webpki_verifier(verifier),
        false => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(verifier))),
    };
    let own = match identity(
        "tls-client",
        &settings.tls_client_cert_file,
        &settings.tls_client_key_file,
    )? {
        None => identity("tls", &settings.tls_cert_file, &settings.tls_key_file)?,
        some => some,
    };
    let config = match own {
        Some((chain, key)) => builder
            .with_client_auth_cert(chain, key)
            .context("the client's certificate and key cannot be used together")?,
        None => builder.with_no_client_auth(),
    };
    Ok(Tls { config: Arc::new(config), server_name: settings.tls_server_name.clone() })
}

fn provider(settings: &Settings) -> Result<Arc<CryptoProvider>> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
    let mut provider = ring::default_provider();
    if let Some(wanted) = &settings.tls_ciphersuites {
        // The setting is only about TLS 1.3, whose suites have a prefix of their own here.
        provider.cipher_suites.retain(|suite| {
            let name = suite.suite().as_str().unwrap_or_default().strip_prefix("TLS13");
            name.is_none_or(|name| wanted.split(':').any(|it| it.strip_prefix("TLS") == Some(name)))
        });
        ensure!(
            provider.cipher_suites.iter().any(|suite| suite.tls13().is_some()),
            "tls-ciphersuites: expected TLS_AES_128_GCM_SHA256, TLS_AES_256_GCM_SHA384 or TLS_CHACHA20_POLY1305_SHA256"
        );
    }
    Ok(Arc::new(provider))
}

fn versions(settings: &Settings) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let mut versions = Vec::new();
    for name in &settings.tls_protocols {
        match &*name.to_lowercase() {
            "tlsv1.2" => versions.push(&TLS12),
            "tlsv1.3" => versions.push(&TLS13),
            "tlsv1" | "tlsv1.1" => {}
            _ => bail!("tls-protocols: there is no protocol {name:?}"),
        }
    }
    match versions.len() {
        _ if settings.tls_protocols.is_empty() => Ok(rustls::ALL_VERSIONS.to_vec()),
        0 => bail!("tls-protocols: only TLSv1.2 and TLSv1.3 are spoken"),
        _ => Ok(versions),
    }
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// `prefix` is that of the two settings' names.
fn identity(
    prefix: &str,
    chain: &Option<PathBuf>,
    key: &Option<PathBuf>,
) -> Result<Option<Identity>> {
    let (chain, key) = match (chain, key) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (chain, key),
        _ => bail!("{prefix}-cert-file and {prefix}-key-file go together"),
    };
    // The parser's errors can quote the file.
    let unfit = |_| anyhow!("it holds no private key in PEM, or an encrypted one");
    let read_key = || PrivateKeyDer::from_pem_slice(&read(key)?).map_err(unfit);
    Ok(Some((
        certificates(chain).with_context(|| format!("{prefix}-cert-file {chain:?}"))?,
        read_key().with_context(|| format!("{prefix}-key-file {key:?}"))?,
    )))
}

fn authorities(settings: &Settings) -> Result<Option<Arc<RootCertStore>>> {
    let mut found = Vec::new();
    if let Some(path) = &settings.tls_ca_cert_file {
        found = certificates(path).with_context(|| format!("tls-ca-cert-file {path:?}"))?;
    }
    if let Some(path) = &settings.tls_ca_cert_dir {
        // Such a folder also holds keys and lists of revocations.
        let files = std::fs::read_dir(path).with_context(|| format!("tls-ca-cert-dir {path:?}"))?;
        let files = files.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
        found.extend(files.flat_map(|path| certificates(&path)).flatten());
    }
    let is_given = settings.tls_ca_cert_file.is_some() || settings.tls_ca_cert_dir.is_some();
    is_given
        .then(|| {
            roots(found).context("tls-ca-cert-file and tls-ca-cert-dir hold no usable certificate")
        })
        .transpose()
}

fn system_authorities() -> Result<Arc<RootCertStore>> {
    let found =
        SYSTEM_AUTHORITIES.iter().find_map(|path| roots(certificates(Path::new(path)).ok()?));
    found.context("this system has no list of authorities; set tls-ca-cert-file")
}

fn roots(certificates: Vec<CertificateDer<'static>>) -> Option<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    (!roots.is_empty()).then(|| Arc::new(roots))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .context("it holds no certificates in PEM, or a damaged one")
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let text = small_file::read(path)?;
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
}
