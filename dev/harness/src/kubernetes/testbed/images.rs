//! The images that the test bed builds in place of those that a cluster would pull.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::files_below;
use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::host;
use super::image::{Image, Layer, libraries};
use super::state::Testbed;
use crate::cargo::{Profile, build_static_agent};
use crate::command::run;
use crate::programs;

pub const PAUSE: &str = "pause:testbed";

const SHELL_TOOLS: &str = "awk basename cat chmod cp cut date dd df dirname du env expr find grep \
    head hostname id kill ln ls mkdir mv ps rm sed sh sleep sort stat sync tail test touch tr wc";

const MARIADB_PROGRAMS: &str =
    "mariadb mariadb-backup mariadb-install-db mbstream my_print_defaults socat";

const POSTGRES_PROGRAMS: &str = "initdb pg_basebackup pg_controldata pg_rewind postgres psql";
const POSTGRES_FOLDERS: [&str; 3] = ["extension", "timezonesets", "tsearch_data"];

/// What the stock images set, which an agent has to override or live with.
const JAVA_ENVIRONMENT: [&str; 8] = [
    "SOLR_INCLUDE=/etc/default/solr.in.sh",
    "SOLR_HOME=/var/solr/data",
    "SOLR_PID_DIR=/var/solr",
    "SOLR_LOGS_DIR=/var/solr/logs",
    "LOG4J_PROPS=/var/solr/log4j2.xml",
    "SOLR_JETTY_HOST=0.0.0.0",
    "ZOOCFGDIR=/conf",
    "ZOO_LOG_DIR=/logs",
];

/// A third of a JDK's `lib`, and no server reads them.
const JAVA_SPARES: [&str; 3] = ["src.zip", "ct.sym", "classes_nocoops.jsa"];

pub fn pause_archive(testbed: &Testbed) -> PathBuf {
    testbed.path("pause.tar")
}

/// The sandbox image, which holds a pod's namespaces.
pub fn pause(testbed: &Testbed) -> Result<Image> {
    let mut layer = Layer::default();
    layer.program("/sleep", &programs::find("busybox")?)?;
    let settings = json!({ "Entrypoint": ["/sleep", "infinity"] });
    Image::pack(pause_archive(testbed), &[PAUSE], layer, settings)
}

/// conda-forge's server, at the paths of the stock image. Like that image, it runs as root unless
/// the pod says otherwise.
pub fn mysql(testbed: &Testbed) -> Result<Image> {
    let (prefix, mut layer) = (host::prefix()?, Layer::default());
    let server = prefix.join("bin/mysqld");
    layer.program("/usr/sbin/mysqld", &server)?;
    layer.program("/usr/bin/mysql", &prefix.join("bin/mysql"))?;
    let in_usr = |file: &Path| anyhow::Ok(Path::new("/usr").join(file.strip_prefix(&prefix)?));
    for plugin in files_below(&prefix.join("lib/plugin")) {
        layer.program(in_usr(&plugin)?, &plugin)?;
    }
    for file in files_below(&prefix.join("share/mysql")) {
        layer.copy(in_usr(&file)?, &file)?;
    }
    add_system(&mut layer, &[("mysql", 999, "/var/lib/mysql")])?;

    let banner = run(Command::new(server).arg("--version"))?;
    let version = banner.split_whitespace().skip_while(|word| *word != "Ver").nth(1);
    let version = version.with_context(|| format!("no version in {banner:?}"))?;
    let names = ["mysql:8.4", &format!("mysql:{version}")];
    Image::pack(testbed.path("mysql.tar"), &names, layer, json!({ "Cmd": ["mysqld"] }))
}

/// Debian's MariaDB, at the paths of the stock image.
pub fn mariadb(testbed: &Testbed) -> Result<Image> {
    let mut layer = Layer::default();
    layer.program("/usr/sbin/mariadbd", &programs::find("mariadbd")?)?;
    layer.program("/bin/bash", &programs::find("bash")?)?;
    layer.program(programs::GALERA, Path::new(programs::GALERA))?;
    for program in MARIADB_PROGRAMS.split_whitespace() {
        layer.program(format!("/usr/bin/{program}"), &programs::find(program)?)?;
    }
    for file in files_below(Path::new("/usr/share/mysql")) {
        layer.copy(&file, &file)?;
    }
    add_system(&mut layer, &[("mysql", 999, "/var/lib/mysql")])?;
    Image::pack(
        testbed.path("mariadb.tar"),
        &["mariadb:10.11"],
        layer,
        json!({ "Cmd": ["mariadbd"] }),
    )
}

/// conda-forge's PostgreSQL. The paths of its other files are built in, so those files stay there.
pub fn postgres(testbed: &Testbed) -> Result<Image> {
    let (prefix, mut layer) = (host::prefix()?, Layer::default());
    for program in POSTGRES_PROGRAMS.split_whitespace() {
        layer.program(format!("/usr/bin/{program}"), &prefix.join("bin").join(program))?;
    }
    for module in ["amcheck.so", "plpgsql.so", "dict_snowball.so", "libpqwalreceiver.so"] {
        let file = prefix.join("lib").join(module);
        layer.program(&file, &file)?;
    }
    let is_its_own = |file: &&PathBuf| {
        let is_loose = file.parent() == Some(&prefix.join("share"));
        is_loose
            || POSTGRES_FOLDERS
                .iter()
                .any(|folder| file.starts_with(prefix.join("share").join(folder)))
    };
    for file in files_below(&prefix.join("share")).iter().filter(is_its_own) {
        layer.copy(file, file)?;
    }
    let zones = [prefix.join("share/zoneinfo/UTC"), prefix.join("share/zoneinfo/GMT")];
    for file in files_below(Path::new("/usr/lib/locale/C.utf8")).iter().chain(&zones) {
        layer.copy(file, file)?;
    }
    add_system(&mut layer, &[("postgres", 999, "/var/lib/postgresql")])?;
    Image::pack(
        testbed.path("postgres.tar"),
        &["postgres:17"],
        layer,
        json!({ "Cmd": ["postgres"] }),
    )
}

/// Solr and ZooKeeper as Quorate installs them. They are one image under both names, because most
/// of it is Java.
pub fn java(testbed: &Testbed) -> Result<Image> {
    let mut layer = Layer::default();
    for engine in ["solr", "zookeeper"] {
        let prefix = programs::install_java_engine(engine)?;
        // An archive of classes is valid only where it was made.
        for file in files_below(&prefix).into_iter().filter(|file| !file.ends_with("solr.jsa")) {
            layer.copy(Path::new("/opt").join(engine).join(file.strip_prefix(&prefix)?), &file)?;
        }
        layer.link(&format!("/opt/{engine}/bin/java"), "/usr/lib/jvm/bin/java");
        add_java(&mut layer, &prefix.join("bin/java").canonicalize()?)?;
    }
    layer.program("/bin/bash", &programs::find("bash")?)?;
    for file in files_below(Path::new("/usr/lib/locale/C.utf8")) {
        layer.copy(&file, &file)?;
    }
    add_system(&mut layer, &[("solr", 8983, "/var/solr"), ("zookeeper", 1000, "/data")])?;
    layer.link("/usr/bin/env", "/bin/busybox");

    let path = format!("PATH=/opt/solr/bin:/opt/zookeeper/bin:{}", programs::SYSTEM_PATH);
    let settings = json!({ "Env": ([&[path.as_str()][..], &JAVA_ENVIRONMENT].concat()) });
    Image::pack(testbed.path("java.tar"), &["solr:9.10", "zookeeper:3.9"], layer, settings)
}

/// conda-forge's `lib/jvm/bin/java`, with what it needs, in the same places below `/usr`.
fn add_java(layer: &mut Layer, java: &Path) -> Result<()> {
    let prefix = java.ancestors().nth(4).context("Java is not laid out as conda-forge's is")?;
    let home = prefix.join("lib/jvm");
    let mut files = [files_below(&home.join("lib")), files_below(&home.join("conf"))].concat();
    files.retain(|file| !JAVA_SPARES.iter().any(|spare| file.ends_with(spare)));
    for program in [java.into(), home.join("lib/server/libjvm.so")] {
        files.extend(libraries(&program)?);
        files.push(program);
    }
    for file in files {
        let place = match (file.parent(), file.file_name()) {
            // The loader's paths have `..` in them.
            (Some(folder), Some(name)) if file.starts_with(prefix) => {
                Path::new("/usr").join(folder.canonicalize()?.strip_prefix(prefix)?).join(name)
            }
            _ => file.clone(),
        };
        layer.copy(place, &file)?;
    }
    Ok(())
}

/// A shell, and the servers' users, each with its number and its home.
fn add_system(layer: &mut Layer, users: &[(&str, u32, &str)]) -> Result<()> {
    layer.program("/bin/busybox", &programs::find("busybox")?)?;
    for tool in SHELL_TOOLS.split_whitespace() {
        layer.link(&format!("/bin/{tool}"), "busybox");
    }
    let (mut passwd, mut group) =
        ("root:x:0:0::/root:/bin/sh\n".to_owned(), "root:x:0:\n".to_owned());
    for (user, id, home) in users {
        passwd += &format!("{user}:x:{id}:{id}::{home}:/bin/sh\n");
        group += &format!("{user}:x:{id}:\n");
        layer.folder(home, 0o1777);
    }
    layer.text("/etc/passwd", &passwd);
    layer.text("/etc/group", &group);
    layer.folder("/tmp", 0o1777);
    Ok(())
}

/// The operator, and the agent that pods copy. Commands get the same `quorate` on their PATH.
pub fn quorate(testbed: &Testbed, binary: &Path) -> Result<Image> {
    let quorate = strip(binary, testbed.programs().join("quorate"))?;
    let agent = strip(&build_static_agent(Profile::of(binary))?, testbed.path("quorate-agent"))?;
    ensure!(libraries(&agent)?.is_empty(), "another build replaced the static agent; try again");

    let mut layer = Layer::default();
    layer.program("/usr/local/bin/quorate", &quorate)?;
    layer.copy("/usr/local/bin/quorate-agent", &agent)?;
    let settings = json!({ "Entrypoint": ["/usr/local/bin/quorate"], "User": "65532:65532" });
    let name = concat!("quorate:", env!("CARGO_PKG_VERSION"));
    Image::pack(testbed.path("quorate.tar"), &[name], layer, settings)
}

fn strip(program: &Path, copy: PathBuf) -> Result<PathBuf> {
    // Renamed into place, because the last copy may be running.
    let next = copy.with_extension("next");
    run(Command::new("strip").arg("-o").arg(&next).arg(program))?;
    std::fs::rename(next, &copy)?;
    Ok(copy)
}
