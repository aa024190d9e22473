//! Container images of one uncompressed layer, made from files on the host.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Running;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use super::host;
use super::machine::Machine;
use crate::command::run;
use crate::programs;

/// Files by their absolute paths. The same files always give the same bytes.
#[derive(Default)]
pub struct Layer(BTreeMap<PathBuf, Entry>);

enum Entry {
    Folder { mode: u32 },
    File(Vec<u8>),
    Link(PathBuf),
}

impl Layer {
    fn add(&mut self, path: &Path, entry: Entry) {
        for folder in path.ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
            self.0.entry(folder.into()).or_insert(Entry::Folder { mode: 0o755 });
        }
        self.0.insert(path.into(), entry);
    }

    pub fn folder(&mut self, path: &str, mode: u32) {
        self.add(path.as_ref(), Entry::Folder { mode });
    }

    pub fn text(&mut self, path: &str, text: &str) {
        self.add(path.as_ref(), Entry::File(text.into()));
    }

    pub fn link(&mut self, path: &str, target: &str) {
        self.add(path.as_ref(), Entry::Link(target.into()));
    }

    pub fn copy(&mut self, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        if !self.0.contains_key(path.as_ref()) {
            let bytes =
                fs::read(source).with_context(|| format!("reading {}", source.display()))?;
            self.add(path.as_ref(), Entry::File(bytes));
        }
        Ok(())
    }

    /// Copies a program with its loader and libraries. Those from conda-forge go in `/usr/lib`,
    /// which is where its programs look from `/usr/bin` and `/usr/sbin`.
    pub fn program(&mut self, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        let prefix = host::prefix()?;
        for library in libraries(source)? {
            match library.file_name().filter(|_| library.starts_with(&prefix)) {
                Some(name) => self.copy(Path::new("/usr/lib").join(name), &library)?,
                None => self.copy(&library, &library)?,
            }
        }
        self.copy(path, source)
    }

    fn write(&self, to: impl Write) -> io::Result<()> {
        let mut archive = Builder::new(to);
        for (path, entry) in &self.0 {
            let path = path.strip_prefix("/").unwrap_or(path);
            let (kind, mode, bytes) = match entry {
                Entry::Folder { mode } => (EntryType::Directory, *mode, &[][..]),
                Entry::File(bytes) => (EntryType::Regular, 0o755, &bytes[..]),
                Entry::Link(_) => (EntryType::Symlink, 0o777, &[][..]),
            };
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(bytes.len() as u64);
            match entry {
                Entry::Link(target) => archive.append_link(&mut header, path, target)?,
                _ => archive.append_data(&mut header, path, bytes)?,
            }
        }
        archive.finish()
    }
}

/// The loader and the shared libraries that a program needs. A static one has none.
pub fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let mut ldd = Command::new("ldd");
    // `ldd` fails for some kinds of static program.
    let listing = Running::start(ldd.arg(program).env_remove("LD_LIBRARY_PATH"))?.finish()?.stdout;
    ensure!(!listing.contains("not found"), "{} lacks a library:\n{listing}", program.display());
    let paths = listing.lines().filter_map(|line| line.get(line.find('/')?..line.rfind(" (0x")?));
    Ok(paths.map(PathBuf::from).collect())
}

/// An archive in the OCI layout.
pub struct Image {
    archive: PathBuf,
    /// The filter that finds the image in containerd.
    filter: String,
}

impl Image {
    /// `settings` is the image's `config`, such as its `User` and `Entrypoint`.
    pub fn pack(
        archive: PathBuf,
        names: &[&str],
        layer: Layer,
        mut settings: Value,
    ) -> Result<Self> {
        let mut layout = Layer::default();
        let mut blob = |kind: &str, bytes: Vec<u8>| {
            let (sum, size) = (hex::encode(Sha256::digest(&bytes)), bytes.len());
            layout.add(&Path::new("/blobs/sha256").join(&sum), Entry::File(bytes));
            let kind = format!("application/vnd.oci.image.{kind}");
            json!({ "mediaType": kind, "digest": format!("sha256:{sum}"), "size": size })
        };
        let mut bytes = Vec::new();
        layer.write(&mut bytes)?;
        let layer = blob("layer.v1.tar", bytes);

        if settings["Env"].is_null() {
            settings["Env"] = json!([format!("PATH={}", programs::SYSTEM_PATH)]);
        }
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": settings,
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
        });
        let config = blob("config.v1+json", config.to_string().into());
        let manifest = json!({ "schemaVersion": 2, "config": config, "layers": [layer] });
        let manifest = blob("manifest.v1+json", manifest.to_string().into());

        // The kubelet looks for a short name under the name that it stands for.
        let names: Vec<_> = names.iter().map(|name| format!("docker.io/library/{name}")).collect();
        let named = names.iter().map(|name| {
            let mut entry = manifest.clone();
            entry["annotations"] = json!({ "io.containerd.image.name": name });
            entry
        });
        let index = json!({ "schemaVersion": 2, "manifests": named.collect::<Vec<_>>() });
        layout.text("/index.json", &index.to_string());
        layout.text("/oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
        layout.write(File::create(&archive)?)?;
        let digest = manifest["digest"].as_str().unwrap_or_default();
        Ok(Self { archive, filter: format!("name=={:?},target.digest=={digest:?}", names[0]) })
    }

    /// Imports the image on a node, unless the node has this very content under this name.
    pub fn load(&self, node: &Machine<'_>) -> Result<()> {
        if run(images_of(node)?.args(["list", "--quiet", &self.filter]))?.is_empty() {
            import(node, &self.archive)?;
        }
        Ok(())
    }
}

pub fn import(node: &Machine<'_>, archive: &Path) -> Result<()> {
    run(images_of(node)?.arg("import").arg(archive)).map(drop)
}

fn images_of(node: &Machine<'_>) -> Result<Command> {
    let mut ctr = node.command("ctr")?;
    ctr.args(["--namespace=k8s.io", "images"]);
    Ok(ctr)
}
