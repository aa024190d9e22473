//! An ensemble in `connectionString`.

use std::fs;

use anyhow::Result;
use quorate_harness::{Cluster, Engine};
use serde_json::json;

use super::{ENGINE, ready};
use crate::steps::in_folder;

#[tier(Full)]
fn a_wrong_login_or_authority_is_named_and_a_corrected_secret_fixes_it() -> Result<()> {
    in_folder(ENGINE, |folder| {
        folder.up(&Engine::ZooKeeper.manifest("zk", &["members: 1", "tls: {required: true}"]))?;
        let (zk, cluster) = (Cluster::new(&*folder, "zk"), Cluster::new(&*folder, "search"));
        let (login, authority) = (zk.direct("zk-0")?, zk.run("credentials", &["--ca"])?);
        let secret = |password: &str, authority: &str| {
            let data =
                json!({"username": login.username, "password": password, "ca.crt": authority});
            let metadata = json!({"name": "to-zk"});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
        };
        let ensemble = format!(
            "solr: {{zookeeper: {{connectionString: '{}/search', secretName: to-zk}}}}",
            login.address
        );
        let manifest = cluster.manifest(&["members: 1", &ensemble]);
        let other_authority = rcgen::generate_simple_self_signed([])?.cert.pem();
        for (secret, words) in [
            (secret("mistyped", &other_authority), "cannot verify ZooKeeper"),
            (secret("mistyped", &authority), "does not let this cluster's login write"),
        ] {
            fs::write(folder.file("search.yaml"), format!("{secret}\n---\n{manifest}"))?;
            folder.run(&["apply", "--no-wait", "-f", "search.yaml"])?;
            cluster.wait_until("it to name the fault", |status| status.message.contains(words))?;
        }
        fs::write(folder.file("secret.yaml"), secret(&login.password, &authority).to_string())?;
        folder.run(&["apply", "--no-wait", "-f", "secret.yaml"])?;
        ready(&cluster)?;

        let search = cluster.search()?;
        search.create("books", 1, 1)?;
        assert_eq!(search.add("books", 3)?, search.ids("books")?);
        assert_ne!(cluster.read_write()?.password, login.password);
        Ok(())
    })
}
