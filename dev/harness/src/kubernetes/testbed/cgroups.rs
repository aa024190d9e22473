//! The test bed's cgroups: one tree in each v1 hierarchy, below the owner's own so that its limits hold.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Process, eventually};
use anyhow::{Context, Result};

/// With the default, the whole cluster would get as much processor as one compiler beside it.
const CPU_SHARES: &str = "10240";

/// The folders of a tree called `name`, for this process.
pub fn plan(name: &str) -> Result<Vec<PathBuf>> {
    Ok(folders(&fs::read_to_string("/proc/self/cgroup")?, name))
}

fn folders(membership: &str, name: &str) -> Vec<PathBuf> {
    let hierarchies = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    hierarchies
        .filter(|(controllers, _)| !controllers.is_empty())
        .map(|(controllers, own)| {
            let (mount, own) = (controllers.trim_start_matches("name="), own.trim_matches('/'));
            ["/sys/fs/cgroup", mount, own, name].iter().collect()
        })
        .collect()
}

/// Removes the cgroups below one. They stay busy for a moment after their processes have ended.
fn clear(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let below = entry?.path();
        if below.is_dir() {
            clear(&below)?;
            fs::remove_dir(below)?;
        }
    }
    Ok(())
}

/// Makes a cgroup that can take processes, with none below it.
pub fn create(folder: &Path) -> Result<()> {
    if folder.exists() {
        // A kubelet would wait for seconds on each cgroup of a container from before the reboot.
        return eventually("old cgroups to go", || clear(folder));
    }
    fs::create_dir(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    // A new cpuset has no processors and no memory.
    for file in ["cpuset.cpus", "cpuset.mems"] {
        if let Ok(inherited) = fs::read(folder.with_file_name(file)) {
            fs::write(folder.join(file), inherited)?;
        }
    }
    let shares = folder.join("cpu.shares");
    if shares.exists() {
        fs::write(shares, CPU_SHARES)?;
    }
    Ok(())
}

/// The first process that runs `program` in a cgroup with `fragment` in its path.
pub fn find_process(fragment: &str, program: &str) -> Result<Process> {
    let ids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.map(Process)
        .filter(|process| {
            process.arguments().first().is_some_and(|first| Path::new(first).ends_with(program))
        })
        .find(|Process(id)| {
            fs::read_to_string(format!("/proc/{id}/cgroup")).is_ok_and(|all| all.contains(fragment))
        })
        .with_context(|| format!("{program} is not running there"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_goes_below_the_callers_cgroup_in_each_v1_hierarchy() {
        let membership = "3:name=systemd:/user.slice\n2:cpu,cpuacct:/\n1:memory:/a/b:c\n0::/d\n";
        let expected = [
            "/sys/fs/cgroup/systemd/user.slice/testbed",
            "/sys/fs/cgroup/cpu,cpuacct/testbed",
            "/sys/fs/cgroup/memory/a/b:c/testbed",
        ];
        assert_eq!(folders(membership, "testbed"), expected.map(PathBuf::from));
    }
}
