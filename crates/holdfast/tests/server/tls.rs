//! TLS for clients, for subcommands and between members.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use client::{Client, Frame, Stream, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use rustls::{ClientConfig, RootCertStore};

use crate::fixture::{Server, Talk, assert_has, big_value, free_port, run, wait_until};

const FILES: &str = "--tls-cert-file node.crt --tls-key-file node.key --tls-ca-cert-file ca.crt";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let (params, key) =
            (CertificateParams::new([name.to_owned()]), KeyPair::generate().unwrap());
        (params.unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    /// Writes the [`FILES`].
    fn equip(&self, folder: &Path, name: &str) {
        let (certificate, key) = self.issue(name);
        fs::write(folder.join("ca.crt"), self.0.pem()).unwrap();
        fs::write(folder.join("node.crt"), certificate.pem()).unwrap();
        fs::write(folder.join("node.key"), key.serialize_pem()).unwrap();
    }

    /// A client that trusts this authority, and has a certificate from `issuer`.
    fn connect(&self, port: u16, issuer: Option<&Authority>) -> io::Result<Client> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "there is only one provider to choose")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let config = match issuer.map(|issuer| issuer.issue("client")) {
            Some((own, key)) => builder
                .with_client_auth_cert(vec![own.into()], key.serialize_der().try_into().unwrap())
                .unwrap(),
            None => builder.with_no_client_auth(),
        };
        let tls = Tls { config: Arc::new(config), server_name: None };
        let stream =
            Stream::connect(&format!("127.0.0.1:{port}"), Some(&tls), Duration::from_secs(30))?;
        let mut client = Client::over(stream);
        client.call(&["PING"]).map(|_| client)
    }

    /// A server that has not been started, and its TLS port.
    fn server(&self, flags: &str) -> (Server, u16) {
        let port = free_port();
        let server = Server::new(&format!("--tls-port {port} {FILES} {flags}"));
        self.equip(server.home.path(), "127.0.0.1");
        (server, port)
    }
}

#[test]
fn big_values_and_long_pipelines_pass_on_either_backend() {
    let authority = Authority::new("ours");
    for backend in ["auto", "poll"] {
        let (mut server, port) =
            authority.server(&format!("--durability off --io-backend {backend}"));
        server.start();
        let (mut client, value) =
            (authority.connect(port, Some(&authority)).unwrap(), big_value(3 << 20));
        client.queue(&[&b"SET"[..], b"big", &value]);
        (0..5000).for_each(|_| client.queue(&["INCR", "count"]));
        client.queue(&["GET", "big"]);
        assert_eq!(client.next(), "OK");
        (1..=5000).for_each(|count| assert_eq!(client.receive().unwrap(), Frame::Integer(count)));
        assert!(client.receive().unwrap().bytes() == Some(&value[..]));
        assert_eq!(client.ask("QUIT"), "OK");
        // An end without TLS's own farewell would be an error.
        assert_eq!(client.raw().read(&mut [0]).unwrap(), 0);

        let mut plain = Client::connect(("127.0.0.1", port), Duration::from_secs(30)).unwrap();
        plain.send("SET plain 1\r\n");
        assert!(!plain.rest().contains("OK"));
        wait_until("the connections are gone", || {
            server.number("clients", "connected_clients") == 1
        });
        assert_eq!(server.ask("MGET count plain"), "[5000 nil]");
    }
}

#[test]
fn a_client_needs_a_trusted_certificate_as_the_setting_says() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let (mut server, port) = ours.server("--durability off");
    server.start();
    for (setting, served) in
        [("yes", [true, false, false]), ("optional", [true, true, false]), ("no", [true; 3])]
    {
        assert_eq!(server.ask(&format!("CONFIG SET tls-auth-clients {setting}")), "OK");
        assert_eq!(
            [Some(&ours), None, Some(&theirs)].map(|it| ours.connect(port, it).is_ok()),
            served
        );
    }
}

#[test]
fn certificates_are_replaced_without_a_restart_unless_the_new_ones_are_unfit() {
    let first = Authority::new("first");
    let (mut server, port) = first.server("--durability off");
    let key = server.home.path().join("node.key");
    fs::write(&key, "hush").unwrap();
    assert_has(server.refusal(), "tls-key-file \"node.key\": it holds no private key");
    first.equip(server.home.path(), "127.0.0.1");
    server.start();

    fs::write(&key, KeyPair::generate().unwrap().serialize_pem()).unwrap();
    assert_has(server.ask("CONFIG SET tls-key-file node.key"), "cannot be used together");
    let mut open = first.connect(port, Some(&first)).unwrap();

    let reloads: [&dyn Fn(); 3] = [
        &|| assert_eq!(server.ask("CONFIG SET tls-cert-file node.crt"), "OK"),
        &|| server.signal(Signal::HUP),
        &|| (),
    ];
    for (round, reload) in reloads.into_iter().enumerate() {
        let next = Authority::new("next");
        if round == 2 {
            assert_eq!(server.ask("CONFIG SET tls-auto-reload-interval 1"), "OK");
        }
        next.equip(server.home.path(), "127.0.0.1");
        reload();
        wait_until("the new certificate is shown", || next.connect(port, Some(&next)).is_ok());
    }
    assert_eq!(open.ask("PING"), "PONG");
}

#[test]
fn a_group_with_passwords_and_only_tls_is_joined_and_operated() {
    let authority = Authority::new("ours");
    let flags = "--port 0 --tls-cluster yes --requirepass sesame";
    let (mut first, port) = authority.server(flags);
    first.spawn(first.command());
    let join = format!("{flags} --join 127.0.0.1:{port}");
    let (mut second, second_port) = authority.server(&format!("{join} --auth-password wrong"));
    let mut refusal = || {
        second.spawn(second.command());
        assert!(!second.wait_for_exit().success());
        second.log()
    };
    assert_has(refusal(), "WRONGPASS");
    let (mut stranger, _) = Authority::new("theirs").server(&join);
    stranger.spawn(stranger.command());
    assert!(!stranger.wait_for_exit().success());
    assert_has(stranger.log(), "TLS: invalid peer certificate");
    second.flags += " --auth-password sesame";
    second.spawn(second.command());

    let home = first.home.path().display();
    let operate = |words: &str| {
        let files = "--tls-client-cert-file @/node.crt --tls-client-key-file @/node.key --tls-ca-cert-file @/ca.crt";
        let words = format!("{words} --port {port} {files}").replace('@', &home.to_string());
        run(&Vec::from_iter(words.split(' ')))
    };
    assert_has(operate("status").unwrap_err(), "--auth-password");
    assert_has(operate("status --tls-server-name other").unwrap_err(), "not valid for name");
    let status = "status --auth-password sesame --tls-server-name other --tls-verify-names no";
    wait_until("it votes", || operate(status).unwrap().contains("follower"));
    assert_has(
        operate("transfer --auth-password sesame").unwrap(),
        &format!(":{second_port} leads"),
    );

    let mut client = authority.connect(port, Some(&authority)).unwrap();
    assert_eq!(client.ask("AUTH sesame"), "OK");
    assert_eq!(
        client.call(&[&b"SET"[..], b"big", &big_value(2 << 20)]).unwrap().text(),
        Some("OK")
    );
    assert_has(operate("export @/out.rdb --auth-password sesame").unwrap(), "exported 1 keys");
    operate("backup @/backup --auth-password sesame").unwrap();
}
