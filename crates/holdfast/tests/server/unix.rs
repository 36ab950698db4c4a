//! The Unix socket, and who may open a node's files.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::fixture::{Server, assert_has};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_socket_serves_outlives_a_crash_and_goes_with_a_stop() {
    for (flags, wanted) in [("--io-backend poll", 0o700), ("--unixsocketperm 770", 0o770)] {
        // A socket's path has to be short.
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("s");
        let mut server = Server::new(&format!("--unixsocket {} {flags}", path.display()));
        fs::write(&path, "someone's file").unwrap();
        assert_has(server.refusal(), "unixsocket: cannot listen");
        fs::remove_file(&path).unwrap();
        server.start();
        server.crash_and_start();

        let (mut socket, mut replies) = (UnixStream::connect(&path).unwrap(), String::new());
        socket.write_all(b"INCR k\r\nCLIENT INFO\r\nQUIT\r\n").unwrap();
        socket.read_to_string(&mut replies).unwrap();
        assert!(replies.starts_with(":1\r\n"), "{replies}");
        assert_has(replies, &format!(" addr={}:0 ", path.display()));
        assert_eq!(mode(&path), wanted);
        server.stop();
        assert!(!path.exists());
    }
}

#[test]
fn the_data_is_private_to_its_owner() {
    let server = Server::running("");
    assert_eq!([server.ask("SET k v"), server.ask("SAVE")], ["OK", "OK"]);
    assert_eq!(mode(&server.dir()), 0o700);
    for prefix in ["manifest", "log", "checkpoint"] {
        assert_eq!(mode(&server.file(prefix).unwrap()), 0o600);
    }
}
