//! The state of the server process, as the supervisor and its controller publish it.

use std::rc::Rc;

use quorate_api::Settings;

/// One run of the server, from its start to its exit.
pub(crate) struct ServerProcess {
    /// Counts this agent's starts of a server, so no two runs have the same number.
    pub number: u64,
    pub pid: Option<u32>,
    pub started_with: StartedWith,
}

/// What was in force when a server was started.
#[derive(Default)]
pub(crate) struct StartedWith {
    /// The revision of the record.
    pub revision: u64,
    /// The serial of the keyring.
    pub keyring: u64,
    pub settings: Settings,
    /// Present if `settings` are the last good ones, because the server failed on the wanted ones.
    pub rejected: Option<RejectedSettings>,
}

impl ServerProcess {
    /// The error of the start that failed on `wanted`, if this run is the fallback from that start.
    pub(crate) fn rejection_of(&self, wanted: &Settings) -> Option<&str> {
        let rejected = self.started_with.rejected.as_ref()?;
        (rejected.settings == *wanted).then_some(&rejected.error)
    }
}

/// Settings on which the server did not start.
#[derive(Clone)]
pub(crate) struct RejectedSettings {
    pub settings: Settings,
    pub error: String,
}

/// What is known of the server. `R` is what the controller has read from the running process.
#[derive(Default)]
pub(crate) struct ServerStatus<R> {
    pub process: Option<Rc<ServerProcess>>,
    /// Reset whenever a process starts or exits.
    pub readings: R,
    /// The version that a server last reported.
    pub version: Option<String>,
    /// Why the server does not start, or cannot be read.
    pub problem: Option<String>,
    starts: u64,
}

impl<R: Default> ServerStatus<R> {
    pub(crate) fn record_start(&mut self, pid: Option<u32>, started_with: StartedWith) {
        self.starts += 1;
        self.process = Some(Rc::new(ServerProcess { number: self.starts, pid, started_with }));
        self.readings = R::default();
    }

    pub(crate) fn record_exit(&mut self) {
        self.process = None;
        self.readings = R::default();
    }

    /// The number of the run of the server, while there is one.
    pub(crate) fn process_number(&self) -> Option<u64> {
        self.process.as_ref().map(|process| process.number)
    }
}

/// A value that is true only of one run of the server. For any other run it reads as absent, so its
/// owner need not notice an exit in time to clear it.
pub(crate) struct PerProcess<T>(Option<(u64, T)>);

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> PerProcess<T> {
    pub(crate) fn of(&self, process: &ServerProcess) -> Option<&T> {
        self.0.as_ref().filter(|(number, _)| *number == process.number).map(|(_, value)| value)
    }

    pub(crate) fn set(&mut self, process: &ServerProcess, value: T) {
        self.0 = Some((process.number, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_true_of_one_run_is_unknown_for_the_next_even_with_the_same_pid() {
        let mut status = ServerStatus::<()>::default();
        let mut start = || {
            status.record_start(Some(7), StartedWith::default());
            status.process.clone().unwrap()
        };
        let (first, second) = (start(), start());
        let mut value = PerProcess::default();
        value.set(&first, "applied");
        assert_eq!((value.of(&first), value.of(&second)), (Some(&"applied"), None));
    }
}
