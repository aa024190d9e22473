//! What an administrator's everyday SQL could do to a cluster.

use std::fs;
use std::os::unix::fs::chown;

use anyhow::Result;
use quorate_testbed::Fault;

use super::ENGINE;
use crate::steps::with_shop;

#[test]
fn a_failover_outlasts_settings_of_the_database_and_our_roles_cannot_be_changed() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let mut primary = shop.read_write()?.connect()?;
        for role in ["pg_quorate_agent", "pg_quorate_peer"] {
            assert!(primary.execute(&format!("ALTER ROLE {role} PASSWORD 'other'")).is_err());
        }
        primary.execute(
            "CREATE ROLE owner; ALTER DATABASE postgres SET role = owner; \
             ALTER DATABASE postgres SET search_path = ''; ALTER ROLE postgres IN DATABASE postgres SET role = 'none'",
        )?;
        let writer = shop.writer(2)?;
        shop.inflict(&shop.primary()?, Fault::ServerKilled)?;
        shop.verify(&writer.finish()?)?;

        // Only a server under root can make one.
        let (place, user) = (folder.file("tablespace"), shop.server(&shop.primary()?)?.user()?);
        fs::create_dir(&place).and_then(|()| chown(&place, Some(user), None))?;
        shop.run("scale", &["1", "--yes"])?;
        let create = format!("CREATE TABLESPACE far LOCATION '{}'", place.display());
        match shop.read_write()?.connect()?.execute(&create) {
            Ok(()) => {
                drop(shop.wait_until("the warning", |it| it.message.contains("has a tablespace"))?)
            }
            Err(error) => assert!(format!("{error:#}").contains("Permission denied"), "{error:#}"),
        }
        Ok(())
    })
}
