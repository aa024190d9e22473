//! Server settings and rules for logins: those that work, and every way in which one does not.

use anyhow::Result;
use quorate_api::Phase;
use quorate_harness::{Cluster, Folder, Login};

use super::ENGINE;
use crate::steps::expect_rollout;
use crate::steps::with_shop;

#[tier(Local)]
fn a_setting_takes_effect_on_every_member_or_fails_in_the_servers_words() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (before, writer) = (shop.servers()?, shop.writer(2)?);
        dynamic_values_are_read_by_meaning(folder, shop)?;
        rules_keep_a_user_out(shop)?;
        for (setting, code, words) in [
            ("no_such_setting=1", 1, "unrecognized configuration parameter \"no_such_setting\""),
            ("work_mem=1", 1, "outside the valid range"),
            ("work_mem=4mb", 1, "Valid units"),
            ("timezone=Nowhere/Land", 1, "Nowhere/Land"),
            ("pg_hba=host all all all maybe", 1, "invalid authentication method \"maybe\""),
            ("session_preload_libraries=nothing", 1, "other members could not log in"),
            ("synchronous_commit=off", 2, "acknowledged writes could be lost"),
        ] {
            folder.attempt(&["set", "shop", "jit=on", setting])?.failure(code, &[words])?;
            shop.wait_until("it to be Ready", |status| status.phase == Phase::Ready)?;
            assert_eq!(shop.variable("jit")?, ["off"; 3], "{setting}");
        }
        assert_eq!(shop.servers()?, before, "a server was restarted");

        let fatal = ["set", "shop", "shared_preload_libraries=nothing"];
        folder.attempt(&fatal)?.failure(1, &["shop-2", "does not start", "\"nothing\""])?;
        shop.verify(&writer.finish()?)?;
        assert_eq!(shop.servers()?[..2], before[..2], "it reached a second member");
        Ok(())
    })
}

fn dynamic_values_are_read_by_meaning(folder: &Folder, shop: &Cluster) -> Result<()> {
    let line = "parameters: {JIT: off, work_mem: 8192, statement_timeout: 1.5min, DateStyle: 'iso, dmy', \
                random_page_cost: 1.10, shared_buffers: 32768kB, log_line_prefix: \"%m '\\\\ # \", shop.tax: 7, \
                temp_file_limit: 100000B, fsync: on, logging_collector: off}";
    folder.apply(&shop.manifest(&[line]))?;
    for (name, value) in [
        ("jit", "off"),
        ("work_mem", "8MB"),
        ("statement_timeout", "90s"),
        ("datestyle", "ISO, DMY"),
        ("random_page_cost", "1.1"),
        ("log_line_prefix", r"%m '\ # "),
        ("shop.tax", "7"),
        ("temp_file_limit", "98kB"),
    ] {
        assert_eq!(shop.variable(name)?, [value; 3], "{name}");
    }

    shop.run("set", &["work_mem=8MB", "random_page_cost-"])?;
    assert_eq!(
        [shop.variable("work_mem")?, shop.variable("random_page_cost")?],
        [["8MB"; 3], ["4"; 3]]
    );
    Ok(())
}

fn rules_keep_a_user_out(shop: &Cluster) -> Result<()> {
    shop.read_write()?.connect()?.execute("CREATE ROLE ann LOGIN PASSWORD 'ann'")?;
    let ann = Login { username: "ann".into(), password: "ann".into(), ..shop.read_write()? };
    assert!(ann.takes_writes() && !Login { password: "bob".into(), ..ann.clone() }.takes_writes());
    shop.run("set", &["pg_hba=# Only the office.\nhost all all 192.0.2.0/24 scram-sha-256"])?;
    assert!(!ann.takes_writes() && shop.read_write()?.takes_writes());
    shop.run("set", &["pg_hba-"])?;
    assert!(ann.takes_writes());
    Ok(())
}

#[tier(Full)]
fn a_limit_is_raised_on_the_standbys_first_and_lowered_on_the_primary_first() -> Result<()> {
    with_shop(ENGINE, &[], |_, shop| {
        expect_rollout(shop, || shop.run("set", &["max_connections=150"]).map(drop))?;
        assert_eq!(shop.variable("max_connections")?, ["150"; 3]);

        let (primary, earlier, writer) =
            (shop.primary()?, shop.restarted()?.len(), shop.writer(2)?);
        let plan = shop.run("set", &["max_connections=60", "--dry-run"])?;
        assert!(plan.contains(&format!("2. Restart {primary} as the primary")), "{plan}");
        shop.run("set", &["max_connections=60"])?;
        assert_eq!(shop.variable("max_connections")?, ["60"; 3]);
        let restarted = shop.restarted()?.split_off(earlier);
        assert_eq!((restarted.len(), &restarted[0]), (3, &primary));

        shop.run("set", &["max_connections=50", "max_prepared_transactions=5"])?;
        assert_eq!(shop.variable("max_connections")?, ["50"; 3]);
        assert_eq!(shop.variable("max_prepared_transactions")?, ["5"; 3]);
        assert_eq!(shop.verify(&writer.finish()?)?.primary, Some(primary));
        assert_eq!([shop.events("FailoverStarted")?, shop.events("TailSaved")?], [[], []]);
        Ok(())
    })
}
