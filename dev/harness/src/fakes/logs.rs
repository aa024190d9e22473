//! The log of a simulation, in its own time. The test harness prints it if the test fails.

use std::fmt;

use tokio::time::Instant;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

struct Since(Instant);

impl FormatTime for Since {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        write!(writer, "{:8.3}", self.0.elapsed().as_secs_f64())
    }
}

/// Takes all that this thread logs, until the guard is dropped.
pub(super) fn capture() -> DefaultGuard {
    let format = tracing_subscriber::fmt().with_ansi(false).with_target(false);
    let subscriber = format.with_timer(Since(Instant::now())).with_test_writer().finish();
    tracing::subscriber::set_default(subscriber)
}
