//! What cannot be done says why, and leaves a way on.

use anyhow::Result;
use quorate_testbed::{manifest, occupy};

use crate::{in_folder, with_shop};

#[test]
fn bad_manifests_and_a_second_up_are_refused_and_change_nothing() -> Result<()> {
    with_shop(&["members: 1"], |folder, shop| {
        let (ledger, before) = (shop.write_some()?, shop.resource()?);
        let grown = manifest("shop", &["members: 2"]);
        for (bad, cause) in [
            (manifest("shop", &["membres: 2"]), "membres"),
            (manifest("shop", &["members: 10"]), "spec.members"),
            (manifest("shop", &["members: [2"]), "manifest.yaml:6"),
            (format!("{grown}---\n{}", manifest("Bad_Name", &[])), "metadata.name"),
        ] {
            folder.submit(&["apply", "-f"], &bad)?.failure(2, &["manifest.yaml", cause])?;
        }
        folder.submit(&["up", "--detach"], &grown)?.failure(1, &["already"])?;

        let after = shop.resource()?;
        assert_eq!(after.spec, before.spec);
        assert_eq!(shop.verify(&ledger)?.members, before.status.unwrap().members);
        Ok(())
    })
}

#[test]
fn a_taken_port_is_named_and_the_cluster_returns_once_it_is_free() -> Result<()> {
    with_shop(&["members: 1"], |folder, shop| {
        let ledger = shop.write_some()?;
        for address in [shop.endpoints()?.read_write, shop.direct("shop-0")?.address] {
            folder.run(&["down"])?;
            let _taken = occupy(&address)?;
            folder.attempt(&["up", "--detach"])?.failure(1, &[&address.port.to_string()])?;
        }
        folder.run(&["down"])?;
        folder.run(&["up", "--detach"])?;
        shop.verify(&ledger).map(drop)
    })
}

#[test]
fn a_server_that_will_not_start_gives_its_own_error_and_a_corrected_manifest_mends_it() -> Result<()>
{
    in_folder(|folder| {
        let broken = manifest("shop", &["parameters: {no_such_setting: 1}"]);
        let refusal = folder.submit(&["up", "--detach"], &broken)?;
        refusal.failure(1, &["unknown variable", "no_such_setting"])?;

        folder.apply(&manifest("shop", &["parameters: {max_connections: 77}"]))?;
        let shop = folder.prepare("shop")?;
        for member in shop.verify(&shop.write_some()?)?.members {
            let mut session = shop.direct(&member.name)?.connect()?;
            assert_eq!(session.value::<u32>("SELECT @@max_connections")?, 77);
        }
        Ok(())
    })
}
