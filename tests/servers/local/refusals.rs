//! What cannot be done says why, and leaves a way on.

use anyhow::Result;
use quorate_harness::occupy;

use super::ENGINE;
use crate::steps::with_shop;

#[tier(Local)]
fn bad_manifests_and_a_second_up_are_refused_and_change_nothing() -> Result<()> {
    with_shop(ENGINE, &["members: 1"], |folder, shop| {
        let (ledger, before) = (shop.write_some()?, shop.resource()?);
        let grown = ENGINE.manifest("shop", &["members: 2"]);
        for (bad, cause) in [
            (ENGINE.manifest("shop", &["membres: 2"]), "membres"),
            (ENGINE.manifest("shop", &["members: 10"]), "spec.members"),
            (ENGINE.manifest("shop", &["members: [2"]), "manifest.yaml:6"),
            (format!("{grown}---\n{}", ENGINE.manifest("Bad_Name", &[])), "metadata.name"),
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

#[tier(Local)]
fn a_taken_port_is_named_and_the_cluster_returns_once_it_is_free() -> Result<()> {
    with_shop(ENGINE, &["members: 1"], |folder, shop| {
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
