//! rustls against OpenSSL, in both directions: Holdfast follows Valkey, and `valkey-cli` reads that back.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::wait_for;
use crate::server::{Launch, PATIENCE, demand};
use crate::workspace;

pub(super) fn check(holdfast: &Launch, valkey: &Launch, cli: &Path) -> Result<()> {
    let folder = workspace::scratch()?;
    let (certificate, key) = (folder.path().join("own.crt"), folder.path().join("own.key"));
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    fs::write(&certificate, own.cert.pem())?;
    fs::write(&key, own.signing_key.serialize_pem())?;
    let with_tls = |launch: &Launch| {
        let launch = launch.clone().with_port("tls-port").flag("tls-key-file", key.display());
        launch
            .flag("tls-cert-file", certificate.display())
            .flag("tls-ca-cert-file", certificate.display())
    };
    let source = with_tls(valkey).flag("repl-diskless-sync-delay", 0).start()?;
    let ours =
        with_tls(holdfast).flag("tls-replication", "yes").flag("primaryauth", "theirs").start()?;
    let (mut writer, mut admin) = (source.connect()?, ours.connect()?);
    demand(&mut writer, &["CONFIG", "SET", "requirepass", "theirs"])?;
    demand(&mut admin, &["CONFIG", "SET", "requirepass", "ours"])?;
    demand(&mut writer, &["SET", "k", "copied"])?;
    demand(
        &mut admin,
        &["REPLICAOF", "127.0.0.1", &source.address_of("tls-port")?.port().to_string()],
    )?;

    let mut get = Command::new(cli);
    get.args(["--tls", "-p", &ours.address_of("tls-port")?.port().to_string()])
        .env("REDISCLI_AUTH", "ours");
    get.arg("--cert").arg(&certificate).arg("--key").arg(&key).arg("--cacert").arg(&certificate);
    get.args(["GET", "k"]);
    let mut expect = |value: &str| {
        wait_for(&format!("valkey-cli to read {value:?}"), PATIENCE, PATIENCE / 1000, || {
            Ok((get.output()?.stdout.trim_ascii() == value.as_bytes()).then_some(()))
        })
    };
    expect("copied")?;
    for version in ["TLSv1.2", "TLSv1.3"] {
        demand(&mut admin, &["CONFIG", "SET", "tls-protocols", version])?;
        demand(&mut writer, &["SET", "k", version])?;
        expect(version)?;
    }
    Ok(())
}
