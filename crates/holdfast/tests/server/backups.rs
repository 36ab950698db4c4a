//! `holdfast backup` and `holdfast restore`, with a folder.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::fixture::*;

pub struct Archive(pub TempDir);

impl Archive {
    pub fn new() -> Archive {
        Archive(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn location(&self) -> String {
        self.0.path().display().to_string()
    }

    pub fn objects(&self, prefix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        let named = entries.filter(|entry| entry.file_name().to_str().unwrap().starts_with(prefix));
        let mut paths = Vec::from_iter(named.map(|entry| entry.path()));
        paths.sort();
        paths
    }

    /// Archives the log of `server` while `work` is done.
    pub fn follow(&self, server: &mut Server, work: impl FnOnce(&mut Server)) {
        struct Archiver(Child);
        impl Drop for Archiver {
            fn drop(&mut self) {
                let _ = self.0.kill().and_then(|()| self.0.wait());
            }
        }
        let (output, mut command) = (server.home.path().join("archiver"), holdfast());
        command.args(["backup", &self.location(), "--follow", "--port", &server.port.to_string()]);
        let mut archiver =
            Archiver(command.stdout(File::create(&output).unwrap()).spawn().unwrap());
        wait_until("it archives", || fs::read_to_string(&output).unwrap().contains("archiving"));
        work(server);
        kill_process(Pid::from_child(&archiver.0), Signal::TERM).unwrap();
        assert!(archiver.0.wait().unwrap().success());
    }

    pub fn restore(&self, flags: &str) -> Result<Server, String> {
        let mut server = Server::new("");
        let restored = server.offline(format!("restore {} {flags}", self.location()).trim());
        restored.inspect_err(|_| assert!(server.files().is_empty()))?;
        server.start();
        Ok(server)
    }
}

#[test]
fn a_backup_of_any_kind_of_node_holds_all_that_was_acknowledged() {
    on_each_kind_of_node(|server, other| {
        let archive = Archive::new();
        other.write_keys(0..2000);
        assert_has(server.operate(&format!("backup {}", archive.location())).unwrap(), "verified");
        archive.restore("").unwrap().assert_keys(0..2000);
    });
}

#[test]
fn archiving_goes_on_where_it_ended_and_outlasts_a_crash_of_the_node() {
    let (archive, mut server) = (Archive::new(), Server::running(""));
    archive.follow(&mut server, |server| server.write_keys(0..100));
    server.write_keys(100..200);
    archive.follow(&mut server, |server| {
        server.crash_and_start();
        server.write_keys(200..300);
        let output = server.home.path().join("archiver");
        wait_until("it is back", || fs::read_to_string(&output).unwrap().lines().count() == 2);
    });
    assert_eq!(archive.objects("base").len(), 1);
    archive.restore("").unwrap().assert_keys(0..300);
}

#[test]
fn a_damaged_or_missing_object_is_refused_by_name() {
    let (archive, mut server) = (Archive::new(), Server::running(""));
    server.write_keys(0..100);
    archive.follow(&mut server, |server| server.write_keys(100..200));
    archive.follow(&mut server, |server| server.write_keys(200..300));
    let refusal = |flags| archive.restore(flags).err().unwrap();
    for object in archive.objects("") {
        flip_bit(&object, 20);
        assert_has(refusal(""), object.file_name().unwrap().to_str().unwrap());
        flip_bit(&object, 20);
    }
    assert_has(refusal("--at 2001-01-01T00:00:00Z"), "the earliest backup");
    fs::remove_file(&archive.objects("log")[0]).unwrap();
    assert_has(refusal(""), "the log is missing");
}
