//! Data as an earlier release left it, before storage engines and privileges were restricted.

use anyhow::{Result, ensure};
use quorate_harness::{Engine, Running, eventually};

use super::ENGINE;
use crate::steps::with_shop;

const EARLIER_STATE: &str = "\
DROP USER quorate_superuser;
GRANT ALL ON *.* TO root WITH GRANT OPTION;
TRUNCATE TABLE mysql.time_zone_name;
CREATE TABLE testbed.isam (n INT) ENGINE = MyISAM ROW_FORMAT = FIXED;
INSERT INTO testbed.isam VALUES (1), (2);
CREATE TABLE testbed.heap (n INT) ENGINE = MEMORY;
DROP USER quorate_agent@localhost;
SHUTDOWN;
";

#[tier(Full)]
fn old_data_gets_todays_accounts_and_time_zones_and_no_copy_of_it_lacks_a_row() -> Result<()> {
    with_shop(ENGINE, &["members: 1"], |folder, shop| {
        let (ledger, server) = (shop.write_some()?, shop.server("shop-0")?.program()?);
        shop.run("stop", &[])?;
        folder.save("earlier.sql", EARLIER_STATE)?;
        let mut plain = folder.command(&server);
        plain.args(["--no-defaults", "--user=root", "--skip-networking", "--socket=plain.sock"]);
        plain.args(["--skip-log-bin", "--loose-mysqlx=OFF", "--performance-schema=OFF"]);
        plain.arg(format!("--init-file={}", folder.file("earlier.sql").display()));
        plain.arg(format!("--datadir={}", shop.volume("shop-0").join("data").display()));
        Running::start(&mut plain)?.finish()?.success()?;
        shop.run("start", &[])?;
        shop.run("scale", &["2", "--yes"])?;

        assert!(shop.read_write()?.connect()?.execute("SET sql_log_bin = 0").is_err());
        let told = match ENGINE {
            Engine::MySql => shop.event("TablesConverted")?,
            _ => shop.event("TableNotReplicated")?,
        };
        assert!(told.message.contains("`testbed`.`isam` (MyISAM)"), "{told:?}");
        for member in shop.verify(&ledger)?.members {
            let mut session = shop.superuser(&member.name)?.connect()?;
            assert_eq!(session.query::<u8>("SELECT n FROM testbed.isam ORDER BY n")?, [1, 2]);
            eventually("the time zones", || {
                let query = "SELECT CONVERT_TZ('2030-01-01 12:00', 'UTC', 'Asia/Kolkata')";
                let converted: Option<String> = session.value(query)?;
                ensure!(converted.as_deref() == Some("2030-01-01 17:30:00"), "{converted:?}");
                Ok(())
            })?;
        }
        Ok(())
    })
}
