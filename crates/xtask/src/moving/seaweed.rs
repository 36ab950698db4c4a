//! An S3-compatible store on loopback, with one bucket and one user.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::POLL;
use crate::process::{Process, wait_for};
use crate::server::{PATIENCE, free_addresses};
use crate::{peers, workspace};

pub const LOCATION: &str = "s3://bucket/some/prefix";

const USERS: &str = r#"{"identities": [{"name": "archiver", "actions": ["Admin"],
    "credentials": [{"accessKey": "archiver", "secretKey": "secret"}]}]}"#;

pub struct Seaweed {
    process: Process,
    endpoint: SocketAddr,
    filer: SocketAddr,
    _folder: TempDir,
}

impl Seaweed {
    /// It takes some seconds to be [ready](Seaweed::wait_until_ready).
    pub fn start() -> Result<Seaweed> {
        let (folder, addresses) = (workspace::scratch()?, free_addresses::<8>()?);
        fs::write(folder.path().join("users.json"), USERS)?;
        let mut command = Command::new(peers::SEAWEEDFS.program()?);
        command.current_dir(&folder).args(["server", "-dir=.", "-ip=127.0.0.1", "-s3"]);
        command.args(["-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.config=users.json"]);
        command.args(["-s3.port.iceberg=0", "-volume.minFreeSpace=0", "-volume.max=32"]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        command.args(["-master.volumeSizeLimitMB=64", "-master.electionTimeout=100ms"]);
        for (part, [web, grpc]) in
            ["s3", "filer", "master", "volume"].iter().zip(addresses.as_chunks().0)
        {
            command.arg(format!("-{part}.port={}", web.port()));
            command.arg(format!("-{part}.port.grpc={}", grpc.port()));
        }
        let process = Process::start(&mut command, &[], folder.path().join("output"))?;
        Ok(Seaweed { process, endpoint: addresses[0], filer: addresses[2], _folder: folder })
    }

    pub fn wait_until_ready(&mut self) -> Result<()> {
        // A folder there is a bucket, which spares signing a request.
        let request = "POST /buckets/bucket/ HTTP/1.0\r\nContent-Length: 0\r\n\r\n";
        wait_for("SeaweedFS to make a bucket", PATIENCE, POLL, || {
            self.process.ensure_running()?;
            let filer = TcpStream::connect(self.endpoint).and(TcpStream::connect(self.filer));
            let (Ok(mut filer), mut reply) = (filer, String::new()) else { return Ok(None) };
            filer.set_read_timeout(Some(PATIENCE))?;
            filer.write_all(request.as_bytes())?;
            filer.read_to_string(&mut reply)?;
            Ok(reply.starts_with("HTTP/1.0 201").then_some(()))
        })
    }

    /// Gives `command` this store's address and credentials.
    pub fn admit(&self, command: &mut Command) {
        command.env("AWS_ENDPOINT", format!("http://{}", self.endpoint)).envs([
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "archiver"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
        ]);
    }
}
