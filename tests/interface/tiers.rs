//! No test with real servers is outside the tiers.

use std::fs;

use anyhow::Result;
use quorate_harness::files_below;

use crate::in_repository;

/// `tests/servers` has its own runner, and there the compiler drops a `#[test]` without a warning.
#[test]
fn each_test_with_real_servers_names_its_tier() -> Result<()> {
    for file in files_below(&in_repository("tests/servers")) {
        let has_plain_test =
            fs::read_to_string(&file)?.lines().any(|line| line.trim() == "#[test]");
        assert!(!has_plain_test, "write #[tier(..)] in place of #[test] in {}", file.display());
    }
    Ok(())
}
