//! An ensemble in `connectionString`.

use anyhow::Result;
use quorate_testbed::{Cluster, Engine};
use serde_json::json;

use super::ENGINE;
use crate::steps::in_folder;

#[test]
fn a_secret_gives_the_login_and_the_authority_of_an_ensemble_that_requires_tls() -> Result<()> {
    in_folder(ENGINE, |folder| {
        folder.up(&Engine::ZooKeeper.manifest("zk", &["members: 1", "tls: {required: true}"]))?;
        let (zk, cluster) = (Cluster::new(&*folder, "zk"), Cluster::new(&*folder, "search"));
        let (login, authority) = (zk.direct("zk-0")?, zk.run("credentials", &["--ca"])?);
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "to-zk"},
            "stringData": {"username": login.username, "password": login.password, "ca.crt": authority},
        });
        let ensemble = format!(
            "solr: {{zookeeper: {{connectionString: '{}/search', secretName: to-zk}}}}",
            login.address
        );
        let manifest = cluster.manifest(&["members: 1", &ensemble]);
        folder.apply(&format!("{secret}\n---\n{manifest}"))?;

        let search = cluster.search()?;
        search.create("books", 1, 1)?;
        assert_eq!(search.add("books", 3)?, search.ids("books")?);
        assert_ne!(cluster.read_write()?.password, login.password);
        Ok(())
    })
}
