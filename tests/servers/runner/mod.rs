//! Chooses the tests to run, runs them, and reports their times and what could not run.
//!
//! Rust's own test runner cannot ignore a test for a reason that shows only at run time.

pub mod turns;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, panic};

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use quorate_harness::Unavailable;

/// Which commands run a test. Each tier also runs the tiers before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Run by `dev/test`. The servers are processes on this machine.
    Local,
    /// Run by `.ci/run`. The servers are in pods.
    Kubernetes,
    /// Run by `cargo xtask full`, on either platform.
    Full,
}

impl Tier {
    /// The last tier that the environment asks for.
    fn from_environment() -> Self {
        let is_set = |variable| env::var(variable).is_ok_and(|value| value == "1");
        if is_set("QUORATE_FULL") {
            Self::Full
        } else if is_set("QUORATE_KUBERNETES") {
            Self::Kubernetes
        } else {
            Self::Local
        }
    }

    fn command(self) -> &'static str {
        match self {
            Self::Local => "dev/test",
            Self::Kubernetes => "QUORATE_KUBERNETES=1 dev/test",
            Self::Full => "cargo xtask full",
        }
    }
}

/// A function with the `#[tier]` attribute.
pub struct Test {
    pub path: &'static str,
    pub tier: Tier,
    pub function: fn() -> Result<()>,
}

#[linkme::distributed_slice]
pub static TESTS: [Test];

/// Adds a function to [`TESTS`]. The `#[tier]` attribute expands to this.
macro_rules! register {
    ($function:ident, $tier:ident) => {
        crate::runner::register!($function = crate::runner::Tier::$tier);
    };
    ($function:ident, $tier:ident on $($engine:ident),+) => {
        crate::runner::register!($function = match ENGINE {
            $(quorate_harness::Engine::$engine)|+ => crate::runner::Tier::$tier,
            _ => crate::runner::Tier::Full,
        });
    };
    ($function:ident = $tier:expr) => {
        #[allow(unsafe_code, reason = "linkme collects the tests in a section of the binary")]
        const _: () = {
            #[linkme::distributed_slice(crate::runner::TESTS)]
            static TEST: crate::runner::Test = crate::runner::Test {
                path: concat!(module_path!(), "::", stringify!($function)),
                tier: $tier,
                function: $function,
            };
        };
    };
}
pub(crate) use register;

impl Test {
    fn name(&self) -> &'static str {
        self.path.trim_start_matches(concat!(env!("CARGO_CRATE_NAME"), "::"))
    }

    fn run(&self) -> Result<Completion, Failed> {
        let outcome = panic::catch_unwind(self.function);
        let error = outcome.as_ref().ok().and_then(|returned| returned.as_ref().err());
        let Some(Unavailable(reason)) = error.and_then(|error| error.downcast_ref()) else {
            summary().times.push((turns::time_since_turn_began(), self.name()));
            let returned = outcome.unwrap_or_else(|cause| panic::resume_unwind(cause));
            returned.map_err(|error| format!("{error:?}"))?;
            return Ok(Completion::Completed);
        };
        summary().not_run.entry(reason.clone()).or_default().insert(self.name());
        if env::var("CI").is_ok_and(|value| value == "true") {
            return Err(format!("CI must run every test of its tiers, but {reason}").into());
        }
        Ok(Completion::ignored_with(reason))
    }
}

/// What is printed after the standard result line.
struct Summary {
    times: Vec<(Duration, &'static str)>,
    /// The tests that this machine could not run, by reason.
    not_run: BTreeMap<String, BTreeSet<&'static str>>,
}

fn summary() -> MutexGuard<'static, Summary> {
    static SUMMARY: Mutex<Summary> =
        Mutex::new(Summary { times: Vec::new(), not_run: BTreeMap::new() });
    SUMMARY.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Summary {
    fn print(&mut self, of_later_tiers: &[&Test]) {
        self.times.sort_by_key(|(time, _)| Reverse(*time));
        if !self.times.is_empty() {
            println!("Running times, without the wait for a turn:");
        }
        for (time, name) in &self.times {
            println!("{:7.1}s  {name}", time.as_secs_f64());
        }
        println!();
        for tier in [Tier::Kubernetes, Tier::Full] {
            let count = of_later_tiers.iter().filter(|test| test.tier == tier).count();
            if count > 0 {
                println!("The {tier:?} tier has {count} more tests: {}", tier.command());
            }
        }
        if self.not_run.is_empty() {
            println!("This machine could run every test that was chosen.");
        }
        for (reason, names) in &self.not_run {
            println!("\nCould not run, because {reason}:");
            names.iter().for_each(|name| println!("    {name}"));
        }
    }
}

/// Runs the tests of the tiers that the environment asks for. A filter searches all tiers.
pub fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    let searches_all_tiers = arguments.filter.is_some() || arguments.list;
    let last_tier = if searches_all_tiers { Tier::Full } else { Tier::from_environment() };
    let (mut chosen, of_later_tiers): (Vec<&Test>, _) =
        TESTS.iter().partition(|test| test.tier <= last_tier);
    // Backwards, so that the long tests of ZooKeeper and Solr do not run alone at the end.
    chosen.sort_by_key(|test| Reverse(test.name()));

    let trial = |test: &&'static Test| {
        let trial = Trial::ignorable_test(test.name(), || test.run());
        if arguments.list { trial.with_kind(format!("{:?}", test.tier)) } else { trial }
    };
    let trials = chosen.iter().map(trial).collect();
    // Each test gets a thread and waits there for its turn. With fewer threads, the queue for
    // Kubernetes could occupy them all.
    if let Some(limit) = arguments.test_threads.replace(chosen.len()) {
        turns::set_limit(limit);
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    if !arguments.list {
        summary().print(&of_later_tiers);
    }
    conclusion.exit_code()
}
