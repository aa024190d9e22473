//! Checks the range that an archive lists against real restores.

use super::*;

const DAY: i64 = 24 * 3600;

impl Fixture {
    /// Asserts the listed range, in seconds, and that each second in it restores.
    async fn assert_range(&self, first: i64, last: i64) -> Result<(), Error> {
        assert_eq!(self.range().await?, Some((at(first), at(last))));
        for second in first..=last {
            let plan =
                self.archive.plan(RestorePoint { backup: None, time: Some(at(second)) }).await?;
            let blobs = [vec![plan.backup.data], plan.logs].concat();
            self.archive.fetch(&blobs, std::io::sink(), &Meter::default()).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn the_range_ends_with_the_logs_though_a_backup_is_newer() -> Result<(), Error> {
    let fixture = Fixture::usual().await?;
    fixture.backup("later", 95, held(93, 0)).await?;
    fixture.assert_range(15, 40).await
}

#[tokio::test]
async fn the_range_begins_after_a_damaged_backup() -> Result<(), Error> {
    let fixture = Fixture::usual().await?;
    fixture.backup("two", 25, held(24, 0)).await?;
    fs::remove_file(&fixture.files("data/0025-two")[1])?;
    assert_eq!(fixture.range().await?, None);
    fixture.backup("three", 35, held(33, 0)).await?;
    fixture.assert_range(35, 40).await
}

#[tokio::test]
async fn the_range_begins_after_a_log_that_has_lost_any_part() -> Result<(), Error> {
    for lost in 0..4 {
        let mut fixture = Fixture::usual().await?;
        let mut log = Log::after(fixture.last.as_ref(), term(1), at(45), held(45, 0));
        let noise: Vec<u8> = (0..200).map(|_| rand::random()).collect();
        log.data = fixture.archive.upload_log(&log, Cursor::new(noise)).await?;
        fixture.archive.complete_log(&log).await?;
        fixture.last = Some(log);
        fixture.log(1, 60, held(60, 0)).await?;
        fixture.backup("two", 55, held(54, 0)).await?;
        fixture.assert_range(15, 60).await?;
        fs::remove_file(&fixture.files("log-data")[4 + lost])?;
        fixture.assert_range(55, 60).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_deposed_primarys_late_log_does_not_pass_for_a_lost_one() -> Result<(), Error> {
    let mut fixture = Fixture::usual().await?;
    let late = Log::after(fixture.last.as_ref(), term(1), at(47), held(45, 0));
    let before = fixture.last.clone();
    fixture.store(late).await?;
    fixture.last = before;
    fixture.log(2, 50, held(45, 5)).await?;
    fixture.log(2, 70, held(45, 9)).await?;
    fixture.backup("two", 65, held(45, 7)).await?;
    fixture.assert_range(15, 70).await?;
    fs::remove_file(&fixture.files("logs")[5])?;
    fixture.assert_range(65, 70).await
}

#[tokio::test]
async fn the_default_schedule_keeps_two_weeks_and_every_backup_that_a_user_took()
-> Result<(), Error> {
    let mut fixture = Fixture::usual().await?;
    let mut counts = Vec::new();
    for day in 30..50 {
        let (second, holds) = (day * DAY, held(day as u64 * 10, 0));
        fixture.log(1, second - 5, holds.clone()).await?;
        fixture.backup(&format!("shop-schedule-{day}-030000-default"), second, holds).await?;
        let left = fixture.archive.prune(&Retention::default(), at(second)).await?;
        counts.push((left.len(), fixture.files("logs").len()));
    }
    // Logs from before the first daily backup stay until that expires.
    assert_eq!(counts[14], (16, 19));
    assert_eq!(counts[15..], [(16, 15); 5]);
    assert_eq!(fixture.restore(Some("one"), None).await, "one");
    assert_says(&fixture.restore(None, Some(35 * DAY + 9)).await, "-35-030000-default[a:351-360]");
    let later = fixture.archive.prune(&Retention::default(), at(999 * DAY)).await?;
    assert_eq!(later.len(), 16);
    Ok(())
}

/// The names of the backups that are left after twenty daily ones, each followed by a pruning.
async fn left_after(
    name: impl Fn(i64) -> String,
    retention: Retention,
) -> Result<Vec<String>, Error> {
    let (mut fixture, mut left) = (Fixture::usual().await?, Vec::new());
    for day in 30..50 {
        let (second, holds) = (day * DAY, held(day as u64 * 10, 0));
        fixture.log(1, second - 5, holds.clone()).await?;
        fixture.backup(&name(day), second, holds).await?;
        left = fixture.archive.prune(&retention, at(second)).await?;
    }
    Ok(left.into_iter().filter_map(|listed| Some(listed.backup?.name)).collect())
}

#[tokio::test]
async fn a_cluster_named_default_keeps_the_backups_of_its_own_schedule() -> Result<(), Error> {
    let name = |day| format!("pg-default-schedule-{day}-030000");
    assert_eq!(left_after(name, Retention::default()).await?.len(), 21);
    Ok(())
}

#[tokio::test]
async fn the_default_schedule_does_not_fill_the_minimum_count_of_users_backups() -> Result<(), Error>
{
    let retention = serde_json::json!({"maxAge": "36h", "minCount": 2});
    let retention = serde_json::from_value(retention).expect("it is valid");
    let left = left_after(|day| format!("shop-schedule-{day}-030000-default"), retention).await?;
    assert_eq!(left, ["one", "shop-schedule-48-030000-default", "shop-schedule-49-030000-default"]);
    Ok(())
}
