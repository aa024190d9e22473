use std::fs;
use std::os::unix::fs::PermissionsExt;

use quorate_api::{DeletionPolicy, Phase};
use quorate_operator::{Access, Obstacle, Removal};
use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::layout::MemberFolder;
use crate::{LocalAccess, log, ports};

const FIRST: Ordinal = Ordinal(0);

/// A cluster whose first member runs.
struct Shop {
    platform: Arc<LocalPlatform>,
    cluster: DatabaseCluster,
    first: PlacedMember,
    /// The process IDs of the first member's agent and server.
    pids: [u32; 2],
    files: MemberFolder,
    temp: TempFolder,
}

impl Shop {
    async fn new() -> Self {
        let temp = TempFolder::new();
        let (platform, cluster) = (temp.claim().await, temp.cluster("shop").await);
        let first = started(&platform, &cluster, 0).await;
        let logs = LocalAccess::new(temp.folder.clone()).logs(&cluster, FIRST, None, true).await;
        let line = soon(logs.unwrap().next()).await.unwrap();
        let pids: Vec<_> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
        assert_eq!(first.agent_pid, Some(pids[0]));
        let files = temp.folder.layout.member("shop", FIRST);
        Self { platform, cluster, first, pids: [pids[0], pids[1]], files, temp }
    }

    async fn until(&self, wanted: impl Fn(&PlacedMember) -> bool) -> PlacedMember {
        let first = |mut placement: Placement| placement.members.remove(&FIRST).filter(&wanted);
        observed(&self.platform, &self.cluster, first).await
    }

    async fn restarted(&self) -> PlacedMember {
        self.until(|now| now.agent_pid.is_some_and(|pid| pid != self.pids[0])).await
    }

    async fn last_line(&self) -> Vec<String> {
        let logs = LocalAccess::new(self.temp.folder.clone())
            .logs(&self.cluster, FIRST, Some(1), false)
            .await;
        logs.unwrap().collect().await
    }
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

/// An orphan stays a zombie until the system reaps it.
fn runs(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command| !command.is_empty())
}

#[tokio::test]
async fn secrets_reach_an_agent_as_private_files_only() {
    let shop = Shop::new().await;
    let file = shop.files.secrets().join("password");
    assert_eq!(fs::read_to_string(&file).unwrap(), "it's $ecret\n");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for part in ["cmdline", "environ"] {
        let text = fs::read(format!("/proc/{}/{part}", shop.pids[0])).unwrap();
        assert!(!String::from_utf8_lossy(&text).contains("$ecret"));
    }
}

#[tokio::test]
async fn a_killed_agent_is_reaped_and_started_again_once_its_server_is_gone() {
    let shop = Shop::new().await;
    assert_eq!(started(&shop.platform, &shop.cluster, 0).await, shop.first);
    signal(shop.pids[0], Signal::KILL);
    let again = shop.restarted().await;
    assert_eq!(PlacedMember { agent_pid: shop.first.agent_pid, ..again }, shop.first);
    assert!(!Path::new(&format!("/proc/{}", shop.pids[0])).exists());
    assert!(!runs(shop.pids[1]));
}

#[tokio::test]
async fn an_agent_that_keeps_dying_is_quoted_until_it_is_well() {
    let shop = Shop::new().await;
    let broken = shop.temp.folder.path().join("broken");
    fs::write(&broken, "the disk is on fire\n").unwrap();
    signal(shop.pids[0], Signal::KILL);
    let problem = shop.until(|now| now.problem.is_some()).await.problem.unwrap();
    assert!(matches!(&problem, Obstacle::Blocked(why) if why.contains("disk is on fire")));
    fs::remove_file(broken).unwrap();
    assert!(shop.until(|now| now.problem.is_none()).await.agent_pid.is_some());
}

#[tokio::test]
async fn agents_outlive_their_operator_and_the_next_one_adopts_them() {
    let mut shop = Shop::new().await;
    drop(shop.platform);
    shop.platform = shop.temp.claim().await;
    let adopted = shop.until(|_| true).await;
    assert!(adopted.instance.is_some());
    assert_eq!(
        PlacedMember { instance: shop.first.instance.clone(), has_old_agent: false, ..adopted },
        shop.first
    );

    fs::remove_dir_all(shop.files.secrets()).unwrap();
    signal(shop.pids[0], Signal::KILL);
    assert_eq!(shop.restarted().await.server, shop.first.server);
    assert!(!runs(shop.pids[1]));
    assert!(shop.files.secrets().join("password").exists());
}

#[tokio::test]
async fn down_stops_orphans_of_its_own_folder_only() {
    let (Shop { platform, pids, temp, .. }, other) = (Shop::new().await, Shop::new().await);
    drop(platform);
    temp.folder.down().await.unwrap();
    assert_eq!((pids.map(runs), other.pids.map(runs)), ([false; 2], [true; 2]));
    let status =
        temp.folder.store().list::<DatabaseCluster>().await.unwrap().remove(0).status.unwrap();
    assert_eq!(status.phase, Phase::Stopped);
}

#[tokio::test]
async fn a_frozen_agent_is_stopped_gracefully_and_nothing_starts_afterwards() {
    let shop = Shop::new().await;
    shop.pids.iter().for_each(|pid| signal(*pid, Signal::STOP));
    shop.platform.stop_all().await.unwrap();
    assert_eq!(shop.pids.map(runs), [false; 2]);
    assert_eq!(shop.last_line().await, ["stopped gracefully"]);
    assert!(shop.platform.ensure_member(&shop.cluster, PROFILE, FIRST).await.is_err());
}

#[tokio::test]
async fn a_volume_that_is_taken_away_ends_its_agent_and_is_made_again_when_it_can_be() {
    let shop = Shop::new().await;
    let (volume, obstacle) = (shop.files.volume(), shop.files.root.join("obstacle"));
    fs::write(&obstacle, "").unwrap();
    let exchange = rustix::fs::RenameFlags::EXCHANGE;
    rustix::fs::renameat_with(rustix::fs::CWD, &obstacle, rustix::fs::CWD, &volume, exchange)
        .unwrap();
    let blocked = shop.until(|now| now.problem.is_some()).await;
    assert!(blocked.problem.unwrap().to_string().contains("cannot use the volume of shop-0"));
    assert_eq!((blocked.volume, blocked.agent_pid, runs(shop.pids[1])), (None, None, false));

    fs::remove_file(&volume).unwrap();
    let again = shop.restarted().await;
    assert!(again.problem.is_none() && again.volume.is_some() && again.volume != shop.first.volume);
}

#[tokio::test]
async fn a_member_whose_port_is_taken_says_so_and_starts_when_it_is_free() {
    let shop = Shop::new().await;
    let port = shop.first.server.port;
    let other_program = ports::bind(port).unwrap().listen(1).unwrap();
    signal(shop.pids[0], Signal::KILL);
    let problem = shop.until(|now| now.problem.is_some()).await.problem.unwrap().to_string();
    assert!(problem.contains(&format!("port {port}, for the server of shop-0")), "{problem}");
    drop(other_program);
    assert_eq!(shop.restarted().await.problem, None);
}

#[tokio::test]
async fn removal_goes_by_uid_and_a_kept_volume_returns_with_its_ports() {
    let mut shop = Shop::new().await;
    let Shop { platform, cluster, first, files, .. } = &mut shop;
    let volume = first.volume.clone().unwrap();
    platform.remove_member(cluster, FIRST, "another", Removal::Left).await.unwrap();
    assert!(platform.remove_volume(cluster, FIRST, &volume).await.is_err());
    platform
        .remove_member(cluster, FIRST, first.instance.as_ref().unwrap(), Removal::Left)
        .await
        .unwrap();
    assert!(!runs(first.agent_pid.unwrap()) && !files.secrets().exists());
    platform.remove_volume(cluster, FIRST, "another").await.unwrap();

    let again = started(platform, cluster, 0).await;
    assert_eq!(
        (&again.volume, &again.server, &again.agent),
        (&first.volume, &first.server, &first.agent)
    );
    cluster.spec.deletion_policy = Some(DeletionPolicy::Delete);
    platform.remove_member(cluster, FIRST, &again.instance.unwrap(), Removal::Left).await.unwrap();
    platform.remove_volume(cluster, FIRST, &volume).await.unwrap();
    assert_eq!(platform.observe(cluster).await.unwrap(), Placement::default());
    assert!(!files.root.exists());
}

#[test]
fn a_long_log_is_rotated_and_its_reader_misses_nothing() {
    use std::io::Write;
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("agent.log");
    let mut writer = fs::OpenOptions::new().create(true).append(true).open(&path).unwrap();
    writeln!(writer, "{}", "x".repeat(9 << 20)).unwrap();
    let mut reader = log::Reader::at_end(path.clone());
    writeln!(writer, "before").unwrap();
    log::rotate(&path);
    write!(writer, "after\nhalf").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "after\nhalf");
    assert_eq!(reader.read(usize::MAX).unwrap(), ["before", "after"]);
    assert_eq!(log::Reader::tail(path, 2).unwrap().0, ["before", "after"]);
}
