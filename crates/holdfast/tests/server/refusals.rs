//! Starts that must fail with one line and change nothing, and `holdfast check`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::fixture::{Server, assert_has, flip_bit, free_port, occupy};

/// A stopped server with a checkpoint, and a log after it.
fn stopped() -> Server {
    let mut server = Server::running("");
    server.write_keys(0..100);
    assert_eq!(server.ask("SAVE"), "OK");
    (100..110).for_each(|number| server.write_keys(number..number + 1));
    server.stop();
    server
}

fn assert_refused(server: &mut Server, parts: &[&str]) {
    for line in [server.refusal(), server.offline("check").unwrap_err()] {
        parts.iter().for_each(|part| assert_has(&line, part));
    }
}

fn assert_taken_port_refused(setting: &str) {
    let port = free_port();
    let (_held, mut server) = (occupy(port), Server::new(&format!("--{setting} {port}")));
    let line = server.refusal();
    assert_has(&line, &format!("127.0.0.1:{port}"));
    assert_has(&line, &format!("--{setting}"));
    assert!(!server.dir().exists());
}

#[test]
fn a_taken_port_is_refused() {
    std::thread::scope(|scope| {
        for setting in ["port", "peer-port", "admin-port"] {
            scope.spawn(|| assert_taken_port_refused(setting));
        }
    });
}

#[test]
fn a_directory_in_use_is_refused() {
    let (owner, mut second) = (Server::running(""), Server::new(""));
    owner.write_keys(0..10);
    std::os::unix::fs::symlink(owner.dir(), second.dir()).unwrap();
    second.spawn(second.command());
    assert_eq!((second.wait_for_exit().code(), second.log().lines().count()), (Some(1), 1));
    assert_has(second.log(), "locked by another process");
    assert_has(second.offline("check").unwrap_err(), "locked by another process");
    owner.assert_keys(0..10);
}

#[test]
fn an_unwritable_directory_is_refused() {
    let mut server = Server::new("");
    fs::write(server.dir(), "a file").unwrap();
    assert_has(server.refusal(), "\"data\" is not writable");
    // Permissions do not bind the superuser.
    if !rustix::process::geteuid().is_root() {
        fs::remove_file(server.dir()).unwrap();
        fs::create_dir(server.dir()).unwrap();
        fs::set_permissions(server.dir(), fs::Permissions::from_mode(0o500)).unwrap();
        assert_has(server.refusal(), "\"data\" is not writable");
    }
}

#[test]
fn a_newer_format_is_refused() {
    let mut server = stopped();
    let path = server.dir().join("manifest");
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] = 99;
    let (body, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(body).to_le_bytes();
    fs::write(path, bytes).unwrap();
    assert_refused(&mut server, &["manifest", "format version 99"]);
}

#[test]
fn a_damaged_or_missing_file_is_refused_by_name() {
    let mut server = stopped();
    let log = fs::read(server.file("log-").unwrap()).unwrap();
    let in_log = log.windows(7).position(|bytes| bytes == b"key:105").unwrap() as u64;
    for (prefix, offset) in
        [("manifest", 20), ("checkpoint-", 5), ("checkpoint-", 500), ("log-", in_log)]
    {
        let path = server.file(prefix).unwrap();
        flip_bit(&path, offset);
        assert_refused(&mut server, &[prefix, "is damaged at offset"]);
        flip_bit(&path, offset);

        let aside = server.home.path().join("aside");
        fs::rename(&path, &aside).unwrap();
        assert_refused(&mut server, &[prefix, "is missing"]);
        fs::rename(&aside, &path).unwrap();
    }
    server.start();
    server.assert_keys(0..110);
}

#[test]
fn check_passes_sound_data_and_changes_nothing() {
    let server = stopped();
    let before = server.files();
    assert_has(server.offline("check").unwrap(), "ok: every checksum holds");
    assert_eq!(server.files(), before);
}

#[test]
fn check_refuses_a_directory_without_data() {
    let server = Server::new("");
    assert_has(server.offline("check").unwrap_err(), "cannot open");
    assert!(!server.dir().exists());
    fs::create_dir(server.dir()).unwrap();
    assert_has(server.offline("check").unwrap_err(), "holds no Holdfast data");
}

#[test]
fn a_dump_that_cannot_be_imported_is_not_ignored() {
    for flags in ["", "--durability off"] {
        let mut server = Server::new(flags);
        fs::create_dir(server.dir()).unwrap();
        fs::write(server.dir().join("dump.rdb"), b"REDIS0011\0\x01a\x01v\0\x01b\x02v").unwrap();
        assert_has(server.refusal(), "dump.rdb\": key \"b\" at offset 14: the file is truncated");
    }
}
