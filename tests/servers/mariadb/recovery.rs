//! Starting the group again when no majority is left.

use anyhow::{Context, Result, ensure};
use quorate_api::{Condition, Phase};
use quorate_harness::{Cluster, Outage, eventually, files_holding, next_row, row_text};

use super::{ENGINE, copies};
use crate::steps::with_shop;

fn bootstrap_members(shop: &Cluster) -> Result<Vec<String>> {
    let events = shop.events("GroupFounded")?.into_iter();
    Ok(events.filter_map(|event| Some(event.message.split_once(' ')?.0.to_owned())).collect())
}

#[tier(Local)]
fn three_members_that_are_killed_at_once_return_with_every_row_and_take_no_full_copy() -> Result<()>
{
    with_shop(ENGINE, &[], |_, shop| {
        assert_eq!(shop.variable("innodb_flush_log_at_trx_commit")?, ["1"; 3]);
        let all = ["shop-0", "shop-1", "shop-2"];
        let writer = shop.writer(4)?;
        let outages = all.iter().map(|member| shop.freeze(member)).collect::<Result<Vec<_>>>()?;
        outages.iter().try_for_each(Outage::kill_server)?;
        outages.into_iter().try_for_each(Outage::end)?;
        shop.verify(&writer.finish()?)?;
        assert_eq!((bootstrap_members(shop)?.len(), shop.events("GroupHalted")?.len()), (2, 1));
        assert_eq!(all.map(|member| copies(shop, member).unwrap()), [0, 1, 1]);
        Ok(())
    })
}

#[tier(Local)]
fn only_the_newest_member_starts_the_group_however_long_it_takes_to_report() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        // The order of names, and the first to report, would both favour the stale one.
        let (stale, emptied, newest) = ("shop-0", "shop-1", "shop-2");
        shop.run("switchover", &["--to", newest])?;
        let behind = shop.stop(stale)?;
        let ledger = shop.write_some()?;
        let (slow, lost) = (shop.stop(newest)?, shop.stop(emptied)?);
        behind.end()?;
        lost.end_with_wiped_disk(&shop.volume(emptied))?;

        let attempts =
            || anyhow::Ok(folder.run(&["logs", stale])?.matches("Connection timed out").count());
        eventually("Galera's own time-out", || {
            attempts()?.checked_sub(1).context("it has not come")
        })?;
        let status = shop.wait_until_unavailable_for(&[newest, "quorate recover"])?;
        assert!(!status.is(Condition::AVAILABLE) && !shop.direct(stale)?.takes_writes());
        assert_eq!(bootstrap_members(shop)?, ["shop-0"]);

        let operator = folder.operator()?;
        operator.kill()?;
        operator.wait_for_exit()?;
        slow.end()?;
        folder.run(&["up", "--detach"])?;
        shop.verify(&ledger)?;
        assert_eq!(bootstrap_members(shop)?, ["shop-0", newest]);
        Ok(())
    })
}

#[tier(Full)]
fn recovering_from_a_stale_member_keeps_a_copy_of_the_newer_data() -> Result<()> {
    with_shop(ENGINE, &[], |folder, shop| {
        let (writer, [other, stale]) = (shop.primary()?, shop.replicas()?);
        let ledger = shop.write_some()?;
        shop.verify(&ledger)?;
        let (behind, row) = (shop.stop(&stale)?, next_row());
        shop.read_write()?.connect()?.insert(row)?;
        let gone = [shop.stop(&writer)?, shop.stop(&other)?];
        behind.end()?;
        shop.wait_until_unavailable_for(&[&writer, &other])?;
        eventually("its position", || {
            let shown = folder.run(&["recover", "shop", "--dry-run"])?;
            ensure!(shown.contains(":1-"), "{shown}");
            Ok(())
        })?;
        shop.run("recover", &["--from", &stale, "--accept-data-loss", "--yes"])?;

        // The recovered member gives the same sequence numbers to other writes, and goes past them.
        let ledger = ledger.and(shop.write_some()?);
        gone.into_iter().try_for_each(Outage::end)?;
        shop.verify(&ledger)?;
        assert!(!shop.direct(&writer)?.connect()?.rows()?.contains(&row));
        assert!(
            !files_holding(&shop.volume(&writer).join("superseded"), &row_text(row)).is_empty()
        );
        Ok(())
    })
}

#[tier(Full)]
fn half_of_two_members_never_goes_on_after_a_crash_and_the_pair_is_warned() -> Result<()> {
    with_shop(ENGINE, &["members: 2"], |folder, shop| {
        assert!(shop.status()?.message.contains("Use an odd number"));
        assert!(shop.event("EvenMembers")?.message.contains("2 members"));
        let ([reader], writer) = (shop.replicas()?, shop.writer(2)?);
        // A member that leaves cleanly does not cost the group its quorum.
        shop.run("restart", &[])?;
        assert_eq!(shop.events("FailoverStarted")?, []);
        assert!(!folder.run(&["logs", "shop-0"])?.contains("Recovering after a crash"));
        let (gone, survivor) = (shop.replicas::<1>()?[0].clone(), reader);

        let outage = shop.stop(&gone)?;
        let alone_since = std::time::Instant::now();
        shop.wait_until_unavailable_for(&[&gone])?;
        assert!(writer.ledger().since(alone_since).is_empty());
        assert!(!shop.direct(&survivor)?.takes_writes());
        outage.end()?;
        assert_eq!(shop.verify(&writer.finish()?)?.phase, Phase::Ready);
        Ok(())
    })
}

#[tier(Local)]
fn a_writer_that_sees_both_readers_die_does_not_go_on_by_itself() -> Result<()> {
    // Slow detection, so that the writer still lists both readers in its component when they die.
    with_shop(ENGINE, &["failover: {detectAfter: 4s}", "durability: preferred"], |_, shop| {
        let ([first, second], writer) = (shop.replicas()?, shop.writer(2)?);
        let outages = [shop.freeze(&first)?, shop.freeze(&second)?];
        outages.iter().try_for_each(Outage::kill_server)?;
        outages.into_iter().try_for_each(Outage::end)?;
        shop.verify(&writer.finish()?)?;
        assert_eq!(shop.events("GroupHalted")?.len(), 1);
        Ok(())
    })
}

#[tier(Full)]
fn a_member_that_starts_leaves_the_temporary_tables_of_the_others_alone() -> Result<()> {
    // Only a temporary table of another engine than InnoDB has files of its own.
    with_shop(ENGINE, &["parameters: {enforce_storage_engine: ''}"], |_, shop| {
        let ([reader, _], ledger) = (shop.replicas()?, shop.write_some()?);
        let mut session = shop.read_write()?.connect()?;
        session.execute("CREATE TEMPORARY TABLE mysql.mine ENGINE=Aria SELECT 7 AS id")?;
        shop.stop(&reader)?.end()?;
        shop.verify(&ledger)?;
        assert_eq!(session.value::<u8>("SELECT id FROM mysql.mine")?, 7);
        // An open table can be read without its files, but not dropped.
        session.execute("DROP TEMPORARY TABLE mysql.mine")
    })
}
