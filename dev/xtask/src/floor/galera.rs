//! Losing one of three plain Galera servers, which have their default time-outs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use quorate_api::Address;
use quorate_harness::{Engine, Folder, Login, Running, eventually};

use super::{HOST, free_port};
use crate::probe::{self, Cost, Probe};

/// As durable as a cluster's members.
const SETTINGS: [&str; 8] = [
    "--bind-address=127.0.0.1",
    "--socket=socket",
    "--innodb-flush-log-at-trx-commit=1",
    "--innodb-autoinc-lock-mode=2",
    "--binlog-format=ROW",
    "--wsrep-on=ON",
    "--wsrep-provider=/usr/lib/galera/libgalera_smm.so",
    "--wsrep-sst-method=quorate",
];

/// Measures one crash on new servers. They start from a member's tools for a state transfer, and
/// the client is on a survivor from the start.
pub fn measure(folder: &Folder, mariadbd: &Path, tools: &Path) -> Result<Cost> {
    let (home, password) = (folder.file("floor"), uuid::Uuid::new_v4().simple().to_string());
    let (first, account) = (home.join("0/data"), home.join("account.sql"));
    fs::create_dir_all(&first)?;
    let mut install = folder.command(Path::new("mariadb-install-db"));
    install.args(["--no-defaults", "--skip-test-db", "--cross-bootstrap"]);
    Running::start(install.arg(format!("--datadir={}", first.display())))?.finish()?.success()?;
    let create = format!("CREATE USER IF NOT EXISTS floor IDENTIFIED BY '{password}'");
    fs::write(&account, format!("{create};\nGRANT ALL ON *.* TO floor;\n"))?;

    let (mut seed, mut servers) = (String::new(), Vec::new());
    for number in 0..3 {
        let (data, own) =
            (home.join(format!("{number}/data")), home.join(format!("{number}/tools")));
        fs::create_dir_all(&data)?;
        fs::create_dir_all(&own)?;
        for tool in ["wsrep_sst_quorate", "group.pem"] {
            fs::copy(tools.join(tool), own.join(tool))?;
        }
        let backup = format!("[mariadb-backup]\nuser=floor\npassword={password}\nsocket=socket\n");
        fs::write(own.join("backup.cnf"), backup)?;
        let [port, group, increments, copies] =
            [free_port()?, free_port()?, free_port()?, free_port()?];
        let mut command = folder.command(mariadbd);
        command.env("PATH", format!("../tools:{}", std::env::var("PATH")?));
        command.args(["--no-defaults", "--user=root"]).arg("--datadir").arg(data).args(SETTINGS).args([
            format!("--port={port}"),
            "--wsrep-data-home-dir=../tools".to_owned(),
            format!("--wsrep-node-address={HOST}:{group}"),
            format!("--wsrep-cluster-address=gcomm://{seed}"),
            format!("--wsrep-sst-receive-address={HOST}:{copies}"),
            format!("--wsrep-provider-options=gmcast.listen_addr=tcp://{HOST}:{group};ist.recv_addr={HOST}:{increments}"),
        ]);
        if number == 0 {
            command.arg("--init-file").arg(&account);
            seed = format!("{HOST}:{group}");
        }
        let running = Running::start(&mut command)?;
        let address = Address { host: HOST.into(), port };
        let login = Login {
            engine: Engine::MariaDb,
            address,
            username: "floor".into(),
            password: password.clone(),
        };
        eventually("a plain server to join", || {
            let (_, state): (String, String) =
                login.connect()?.value("SHOW STATUS LIKE 'wsrep_local_state_comment'")?;
            ensure!(state == "Synced", "it is {state}");
            Ok(())
        })
        .with_context(|| format!("{:?}", running.printed()))?;
        servers.push((running, login));
    }

    let survivor = &servers[1].1;
    probe::prepare(survivor, None)?;
    let probe = Probe::start(survivor.clone(), None)?;
    servers[0].0.process().kill()?;
    let cost = probe.finish()?;
    drop(servers);
    fs::remove_dir_all(home)?;
    Ok(cost)
}
