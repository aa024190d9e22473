//! A real S3 server with one bucket: SeaweedFS.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::{Running, eventually};

const S3_PORT: u16 = 7471;
const FILER_PORT: u16 = 7472;

const OPTIONS: &str = "-logtostderr server -dir=. -s3 -s3.config=keys.json -s3.iam=false \
    -s3.port.iceberg=0 -master.port=7473 -volume.port=7474 \
    -s3.localSocket=s3.sock -filer.localSocket=filer.sock \
    -master.telemetry=false -master.electionTimeout=300ms -master.heartbeatInterval=50ms \
    -master.volumeSizeLimitMB=1024 -volume.max=100 -volume.minFreeSpace=0";

/// The bucket `backups`. Dropping it ends its server and deletes it.
pub struct Bucket {
    server: Option<Running>,
    program: PathBuf,
    host: Ipv4Addr,
    /// SeaweedFS names its sockets in /tmp by these ports alone, so no two buckets may share a port.
    grpc_ports: Vec<(&'static str, u32)>,
    folder: TempDir,
}

impl Bucket {
    /// The ID of the access key.
    pub const KEY_ID: &str = "testbed";
    /// The secret access key.
    pub const KEY: &str = "Kq9+bucket/key";

    /// Starts an S3 server at a loopback address of its own.
    pub fn start(program: &Path) -> Result<Self> {
        static COUNT: AtomicU8 = AtomicU8::new(0);
        let [.., high, low] = std::process::id().to_be_bytes();
        let second = 64 + COUNT.fetch_add(1, Ordering::Relaxed) % 64;
        Self::start_at(program, Ipv4Addr::new(127, second, high, low))
    }

    /// Starts an S3 server at `host`.
    pub fn start_at(program: &Path, host: Ipv4Addr) -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let slot = std::process::id() % 128 * 16 + COUNT.fetch_add(1, Ordering::Relaxed) % 16;
        let parts = ["s3", "filer", "master", "volume"];
        let grpc_ports = parts.into_iter().zip(20_000 + slot * 4..).collect();
        let folder = TempDir::with_prefix("quorate-s3-")?;
        let credentials = [json!({"accessKey": Self::KEY_ID, "secretKey": Self::KEY})];
        let identity = json!({"name": "all", "credentials": credentials, "actions": ["Admin"]});
        fs::write(folder.path().join("keys.json"), json!({"identities": [identity]}).to_string())?;
        let mut bucket =
            Self { server: None, program: program.to_owned(), host, grpc_ports, folder };
        bucket.restart().map(|()| bucket)
    }

    /// Kills the S3 server.
    pub fn kill(&mut self) {
        self.server = None;
        for (part, port) in &self.grpc_ports {
            fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock")).ok();
        }
    }

    /// Starts the S3 server on the data that it has stored, and returns once it takes objects.
    pub fn restart(&mut self) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.env_clear().current_dir(&self.folder).args(OPTIONS.split_whitespace());
        command.args([format!("-ip={}", self.host), format!("-ip.bind={}", self.host)]);
        command.args([format!("-s3.port={S3_PORT}"), format!("-filer.port={FILER_PORT}")]);
        command.args(self.grpc_ports.iter().map(|(part, at)| format!("-{part}.port.grpc={at}")));
        self.server = Some(Running::start(&mut command)?);
        let started = eventually("the S3 server", || {
            TcpStream::connect(self.address())?;
            self.ask_filer("PUT /buckets/backups/probe", "x").map(drop)
        });
        started.with_context(|| format!("{:?}", self.server.as_ref().map(Running::printed)))
    }

    /// The address of the S3 endpoint.
    pub fn address(&self) -> SocketAddr {
        (self.host, S3_PORT).into()
    }

    /// The manifest of a Secret named `s3` with that key.
    pub fn secret(key: &str) -> String {
        let values = json!({"AWS_ACCESS_KEY_ID": Self::KEY_ID, "AWS_SECRET_ACCESS_KEY": key});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": values});
        format!("{secret}\n---\n")
    }

    /// A manifest's `destination` at `path` in the bucket, which uses the Secret `s3`.
    pub fn destination(&self, path: &str) -> String {
        format!(
            r#"{{url: "s3://backups/{path}", secretName: s3, endpoint: "http://{}"}}"#,
            self.address()
        )
    }

    /// The names in a folder of the bucket.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing: serde_json::Value =
            serde_json::from_str(&self.ask_filer(&format!("GET /buckets/backups/{folder}/"), "")?)?;
        let entries = listing["Entries"].as_array().into_iter().flatten();
        Ok(entries
            .filter_map(|entry| Some(entry["FullPath"].as_str()?.rsplit('/').next()?.to_owned()))
            .collect())
    }

    fn ask_filer(&self, request: &str, body: &str) -> Result<String> {
        let (mut stream, mut answer) =
            (TcpStream::connect((self.host, FILER_PORT))?, String::new());
        let length = body.len();
        write!(
            stream,
            "{request} HTTP/1.0\r\nAccept: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
        )?;
        stream.read_to_string(&mut answer)?;
        ensure!(answer.starts_with("HTTP/1.0 20"), "{answer}");
        Ok(answer.split_once("\r\n\r\n").context("the answer has no body")?.1.to_owned())
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        self.kill();
    }
}
