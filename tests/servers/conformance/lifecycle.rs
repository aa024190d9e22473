//! Stopping and starting.

use anyhow::Result;
use quorate_api::MAX_NAME_LENGTH;
use quorate_harness::{Fault, Writer};

use super::ENGINE;
use crate::steps::keys::{expect_new_password, secret};
use crate::steps::{in_folder, with_shop};

#[tier(Local on Postgres)]
fn all_data_returns_on_the_same_ports_after_down_and_after_every_process_is_killed() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let endpoints = shop.endpoints()?;
        let writer = Writer::start(shop.read_write()?, 4)?;
        folder.run(&["down"])?;
        assert_eq!(folder.processes(), []);
        folder.run(&["up", "--detach"])?;
        let ledger = writer.finish()?;
        shop.verify(&ledger)?;

        let writer = Writer::start(shop.read_write()?, 4)?;
        folder.kill_everything()?;
        folder.up(&ENGINE.manifest("shop", &[]))?;
        assert!(shop.read_write()?.takes_writes(), "up returned before the cluster was back");
        shop.verify(&ledger.and(writer.finish()?))?;
        assert_eq!(shop.endpoints()?, endpoints);
        Ok(())
    })
}

#[tier(Local on MySql)]
fn the_longest_name_replicates_and_backs_up_and_a_longer_one_is_refused_with_the_limit()
-> Result<()> {
    in_folder(ENGINE, |folder| {
        let in_long_namespace = |name: &str| {
            let metadata = format!("{name}, namespace: {}", "s".repeat(63));
            ENGINE.manifest(&metadata, &["members: 2"])
        };
        let name = "n".repeat(MAX_NAME_LENGTH);
        let refusal =
            folder.submit(&["up", "--detach"], &in_long_namespace(&format!("{name}n")))?;
        refusal.failure(2, &["metadata.name", &MAX_NAME_LENGTH.to_string()])?;

        folder.up(&in_long_namespace(&name))?;
        let cluster = folder.prepare(&name)?;
        let writer = Writer::start(cluster.read_write()?, 1)?;
        cluster.run("switchover", &[])?;
        let members = cluster.verify(&writer.finish()?)?.members;
        let names: Vec<_> = members.into_iter().map(|member| member.name).collect();
        assert_eq!(names, [format!("{name}-0"), format!("{name}-1")]);
        cluster.run("backup", &["--to", "archive"])?;
        let listed = crate::steps::archives::contents(folder, &folder.file("archive"))?;
        assert!(
            listed["cluster"] == *name && listed["backups"][0]["name"].to_string().contains(&name)
        );
        Ok(())
    })
}

#[tier(Local on Postgres)]
fn an_ordinary_user_with_an_empty_home_gets_a_cluster_that_fails_over() -> Result<()> {
    in_folder(ENGINE, |folder| {
        let user = folder.become_new_user()?;
        folder.up(super::EXAMPLE)?;
        let shop = folder.prepare("shop")?;
        let writer = Writer::start(shop.read_write()?, 1)?;
        shop.inject(&shop.primary()?, Fault::BothKilled)?;
        shop.verify(&writer.finish()?)?;
        assert_eq!(shop.server(&shop.primary()?)?.user()?, user);
        folder.run(&["down"])?;
        assert_eq!(folder.processes(), []);
        Ok(())
    })
}

#[tier(Local on Postgres)]
fn kept_data_takes_the_password_of_its_new_cluster() -> Result<()> {
    with_shop(ENGINE, &["members: 1"], |folder, shop| {
        let (ledger, earlier) = (shop.write_some()?, shop.read_write()?.password);
        shop.run("delete", &["--yes"])?;
        let own = secret("own", serde_json::json!({"password": "new"}));
        folder.apply(&(own + &shop.manifest(&["members: 1", "adminSecretName: own"])))?;
        expect_new_password(shop, &earlier)?;
        shop.verify(&ledger).map(drop)
    })
}

#[tier(Local on Postgres)]
fn a_server_that_will_not_start_gives_its_own_error_and_a_corrected_manifest_fixes_it() -> Result<()>
{
    in_folder(ENGINE, |folder| {
        let broken = ENGINE.manifest("shop", &["parameters: {no_such_setting: 1}"]);
        let refusal = folder.submit(&["up", "--detach"], &broken)?;
        refusal.failure(1, &["no_such_setting"])?;

        folder.apply(&ENGINE.manifest("shop", &["parameters: {max_connections: 77}"]))?;
        let shop = folder.prepare("shop")?;
        for member in shop.verify(&shop.write_some()?)?.members {
            let mut session = shop.direct(&member.name)?.connect()?;
            assert_eq!(session.variable("max_connections")?, "77");
        }
        Ok(())
    })
}
