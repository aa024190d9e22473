//! A backup and a restore, beside what a user would script with the engine's programs and zstd.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use quorate_harness::{Cluster, Engine, Folder, Running, Timeouts};

use crate::series::yes_or_no;

const DEADLINE: Duration = Duration::from_hours(1);
const TARGET: f64 = 1.25;
const MOST_MEMORY: u64 = 100_000_000;

/// Shell commands that write `plain.zst`, and that make data in `plain` which a server has opened.
fn scripts(engine: Engine) -> [&'static str; 2] {
    match engine {
        Engine::MySql => [
            r#"mysql -h $HOST -P $PORT -u $LOGIN -e "CLONE LOCAL DATA DIRECTORY = '$PWD/plain'"
               tar -C plain -c . | zstd -q > plain.zst"#,
            r#"mkdir plain; zstd -dc plain.zst | tar -C plain -x; echo 'SHUTDOWN;' > stop.sql
               mysqld --no-defaults --user=$(id -un) --datadir=$PWD/plain --skip-networking \
                 --socket=s --loose-mysqlx=OFF --performance-schema=OFF --init-file=$PWD/stop.sql"#,
        ],
        Engine::Postgres => [
            "pg_basebackup -h $HOST -p $PORT -U $LOGIN -D - -F tar -X fetch -c fast --no-manifest \
               | zstd -q > plain.zst",
            r#"mkdir -m 700 plain; zstd -dc plain.zst | tar -C plain -x --no-same-owner
               unshare --map-user=65534 --map-group=65534 postgres --single -D plain postgres"#,
        ],
        _ => [
            "mariadb-backup --no-defaults --backup --stream=mbstream --host=$HOST --port=$PORT \
               --user=$LOGIN --target-dir=$PWD/plain | zstd -q > plain.zst",
            r#"mkdir plain; zstd -dc plain.zst | mbstream -x -C plain
               mariadb-backup --defaults-file=plain/backup-my.cnf --prepare --target-dir=$PWD/plain
               mariadbd --no-defaults --user=$(id -un) --datadir=$PWD/plain --bootstrap"#,
        ],
    }
}

fn timed(start: impl FnOnce() -> Result<Running>) -> Result<Duration> {
    // What an earlier step has left to be written is no cost of this one.
    rustix::fs::sync();
    let started = Instant::now();
    start()?.finish_within(DEADLINE)?.success()?;
    Ok(started.elapsed())
}

/// Times a script until what it has made is on the disk, as ours is.
fn script(cluster: &Cluster, text: &str, product: &str) -> Result<Duration> {
    let (folder, login) = (cluster.platform(), cluster.direct("bench-0")?);
    let server = cluster.server("bench-0")?.program()?;
    let programs = server.parent().context("the server is in no folder")?.display();
    let mut command = folder.command(Path::new("bash"));
    command.args(["-eo", "pipefail", "-c", &format!("{text}\nfind {product} -exec sync {{}} +")]);
    command.env("PATH", format!("{programs}:{}", std::env::var("PATH")?));
    command.env("HOST", &login.address.host).env("PORT", login.address.port.to_string());
    command
        .env("LOGIN", &login.username)
        .envs(["PGPASSWORD", "MYSQL_PWD"].map(|variable| (variable, &login.password)));
    let time = timed(|| Running::start(&mut command))?;
    fs::remove_dir_all(folder.file("plain")).ok();
    Ok(time)
}

/// The times of the script and of Quorate, and the most memory that the agent had.
#[derive(Default)]
struct Pairs {
    times: [Vec<Duration>; 2],
    memory: u64,
}

impl Pairs {
    fn add(&mut self, title: &str, times: [Duration; 2], memory: u64) {
        eprintln!("{title}: {times:.2?}");
        self.times.iter_mut().zip(times).for_each(|(all, time)| all.push(time));
        self.memory = self.memory.max(memory);
    }

    fn cells(mut self, title: &str) -> [String; 7] {
        self.times.iter_mut().for_each(|all| all.sort());
        let [plain, ours] = self.times.map(|all| all[all.len() / 2].as_secs_f64());
        [
            title.to_owned(),
            format!("{plain:.2}"),
            format!("{ours:.2}"),
            format!("{:.2}", ours / plain),
            yes_or_no(ours <= plain * TARGET).to_owned(),
            (self.memory / 1_000_000).to_string(),
            yes_or_no(self.memory < MOST_MEMORY).to_owned(),
        ]
    }
}

/// Measures, prints the table, and fails if a restore lacks a row.
pub fn run(binary: &Path, engine: Engine, runs: u16, megabytes: u32) -> Result<()> {
    let _lock = quorate_harness::lock_binary(binary)?;
    let (mut backups, mut restores) = (Pairs::default(), Pairs::default());
    let [back_up, restore] = scripts(engine);
    Folder::with(binary, engine, |folder| {
        let storage = format!("storage: {{size: {}Mi}}", megabytes.max(1000) * 4);
        let spec = ["members: 1", &storage, "deletionPolicy: Delete"];
        let cluster = folder.create("bench", &spec)?;
        let mut session = cluster.superuser(&cluster.primary()?)?.connect()?;
        if engine == Engine::MySql {
            session.execute("SET sql_log_bin = 0")?;
        }
        session.add_random_rows(megabytes)?;
        if engine == Engine::Postgres {
            // Autovacuum would run beside the script, which has no slot to keep the WAL that it writes.
            session.execute("ALTER TABLE testbed.noise SET (autovacuum_enabled = off)")?;
        }
        cluster.run("restart", &["--yes"])?;
        for _ in 0..runs {
            let plain = script(&cluster, back_up, "plain.zst")?;
            let ours = timed(|| folder.start(&["backup", "bench", "--to", "archive"]))?;
            backups.add("backup", [plain, ours], cluster.agent("bench-0")?.peak_bytes()?);

            let plain = script(&cluster, restore, "plain")?;
            fs::remove_file(folder.file("plain.zst"))?;
            let ours = timed(|| folder.start(&["restore", "copy", "--from", "archive"]))?;
            let copy = Cluster::new(&*folder, "copy");
            restores.add("restore", [plain, ours], copy.agent("copy-0")?.peak_bytes()?);
            let patient = Timeouts { read: DEADLINE, ..Timeouts::default() };
            let mut session = copy.read_write()?.connect_within(patient)?;
            let rows: u64 = session.value("SELECT COUNT(*) FROM testbed.noise")?;
            ensure!(rows == u64::from(megabytes) * 1000, "the copy has {rows} rows");
            folder.apply(&copy.manifest(&spec))?;
            copy.run("delete", &["--yes"])?;
            fs::remove_dir_all(folder.file("archive"))?;
        }
        Ok(())
    })?;
    println!("{megabytes} MB of rows, in seconds, as the median of {runs} runs:\n");
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN);
    table.set_header(["", "Script", "Quorate", "Ratio", "Within 1.25", "Agent, MB", "Under 100"]);
    println!("{}", table.add_row(backups.cells("backup")).add_row(restores.cells("restore")));
    Ok(())
}
