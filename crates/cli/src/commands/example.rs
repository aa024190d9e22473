//! `example` and `completion`: print files for a user who has the program but no checkout.

use clap::CommandFactory;
use clap_complete::Shell;
use quorate_engines::PROFILES;

use crate::arguments::Invocation;
use crate::error::Error;
use crate::terminal::print;

pub fn example(engine: &str) -> Result<(), Error> {
    let mut chosen = PROFILES.iter().filter(|profile| profile.name.eq_ignore_ascii_case(engine));
    chosen.try_for_each(|profile| print(profile.example.trim_end()))
}

pub fn completion(shell: Shell) -> Result<(), Error> {
    // The script is buffered, because `generate` would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Invocation::command(), "quorate", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}
