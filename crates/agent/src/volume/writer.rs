//! Writes `state.json` on another thread, so that the agent can stop waiting for a disk that hangs.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Writer {
    /// A write that may still take effect. That does no harm: it is as if the agent had crashed after
    /// the write, and before acting on it.
    abandoned: Option<Receiver<io::Result<()>>>,
}

impl Writer {
    /// Blocks until the write has ended, or until the disk `is_hung`. Writes take effect in order.
    pub(super) fn run(
        &mut self,
        write: impl FnOnce() -> io::Result<()> + Send + 'static,
        is_hung: impl Fn() -> bool,
    ) -> io::Result<()> {
        let hung = || io::Error::other("its disk takes no writes");
        if is_hung()
            || self.abandoned.as_ref().is_some_and(|earlier| wait(earlier, &is_hung).is_none())
        {
            return Err(hung());
        }
        self.abandoned = None;
        let (sender, outcome) = channel();
        thread::Builder::new().spawn(move || sender.send(write()))?;
        wait(&outcome, &is_hung).unwrap_or_else(|| {
            self.abandoned = Some(outcome);
            Err(hung())
        })
    }
}

fn wait(outcome: &Receiver<io::Result<()>>, is_hung: impl Fn() -> bool) -> Option<io::Result<()>> {
    loop {
        match outcome.recv_timeout(POLL) {
            Err(RecvTimeoutError::Timeout) if is_hung() => return None,
            Err(RecvTimeoutError::Timeout) => {}
            ended => return Some(ended.unwrap_or_else(|error| Err(io::Error::other(error)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_write_that_was_given_up_ends_before_the_next_begins() {
        let mut writer = Writer::default();
        let ((thaw, frozen), (log, written)) = (channel(), channel());
        let first_log = log.clone();
        let first = move || {
            frozen.recv().unwrap();
            first_log.send(1).map_err(io::Error::other)
        };
        let has_asked = Cell::new(false);
        assert!(writer.run(first, || has_asked.replace(true)).is_err());

        let has_asked = Cell::new(false);
        let thaw_at_second_question = || {
            if has_asked.replace(true) {
                thaw.send(()).ok();
            }
            false
        };
        writer.run(move || log.send(2).map_err(io::Error::other), thaw_at_second_question).unwrap();
        assert_eq!(Vec::from_iter(written.try_iter()), [1, 2]);
    }
}
