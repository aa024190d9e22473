//! The archive of a release: the program, its completions and its manual.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use quorate_harness::Running;
use sha2::{Digest, Sha256};

use crate::repository::in_repository;

const CARRIED: [&str; 6] = ["LICENSE", "README.md", "charts", "docs", "examples", "monitoring"];
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "quorate.bash"), ("fish", "quorate.fish"), ("zsh", "_quorate")];

fn printed(command: &mut Command) -> Result<String> {
    Running::start(command)?.finish()?.success()
}

pub fn run(binary: &Path) -> Result<()> {
    let name = format!("quorate-{}-linux-{}", env!("CARGO_PKG_VERSION"), env::consts::ARCH);
    let stage = tempfile::tempdir()?;
    let top = stage.path().join(&name);
    fs::create_dir_all(top.join("completions"))?;
    fs::copy(binary, top.join("quorate"))?;
    symlink("quorate", top.join("kubectl-quorate"))?;
    for (shell, file) in COMPLETIONS {
        let script = printed(Command::new(top.join("quorate")).args(["completion", shell]))?;
        fs::write(top.join("completions").join(file), script)?;
    }
    printed(Command::new("cp").arg("-R").args(CARRIED.map(in_repository)).arg(&top))?;

    let (folder, file) = (in_repository("target/dist"), format!("{name}.tar.gz"));
    fs::create_dir_all(&folder)?;
    let archive = folder.canonicalize()?.join(&file);
    let mut tar = Command::new("tar");
    tar.current_dir(&stage).args(["--owner=0", "--group=0", "--sort=name", "-czf"]);
    printed(tar.arg(&archive).arg(&name))?;
    let digest = hex::encode(Sha256::digest(fs::read(&archive)?));
    fs::write(archive.with_added_extension("sha256"), format!("{digest}  {file}\n"))?;
    println!("{}", archive.display());
    Ok(())
}
