//! Makes every commit wait until enough standbys have flushed it.
//!
//! By itself, the server skips that wait under a low `synchronous_commit`, which is also the default
//! of subscriptions. And a query cancel ends the wait with a warning, after which the client is told
//! that it has committed and other sessions can read the rows.

use core::ffi::c_int;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicBool, Ordering};

use crate::server::{self, SIGINT, SignalAction};

/// The session's own `synchronous_commit`, saved while a commit is protected.
static mut OWN_LEVEL: Option<c_int> = None;

/// The session's handler of query cancels, for as long as a commit is protected.
static mut CANCEL_ACTION: SignalAction = [0; 32];

/// Whether a cancel has come since the commit was protected.
static WAS_CANCELLED: AtomicBool = AtomicBool::new(false);

/// Whether a subscription's worker may know of WAL that the standbys lack, and must wait for them
/// before it next reports progress to its publisher. That is so when it starts, because the worker
/// before it may have been ended in the middle of a wait.
static mut WORKER_MUST_WAIT: bool = true;

/// Runs just before a transaction commits or is prepared.
pub unsafe fn prepare() {
    let has_written = server::GetTopTransactionIdIfAny() != 0;
    if server::IsLogicalWorker() {
        // The gate in pg_hba.conf stops clients only. This is not an ERROR, which would disable a
        // subscription that has `disable_on_error`.
        if server::setting(c"quorate.gate") != Some(c"open") {
            let why =
                c"terminating logical replication worker, because this member takes no writes now";
            server::raise(server::FATAL, b"57P01", why);
        }
        // A worker applies COMMIT PREPARED without a statement, and without a transaction ID.
        WORKER_MUST_WAIT |= !has_written && server::XactLastRecEnd != 0;
    }
    // Autovacuum writes nothing of a user's, and has to go on while no standby answers.
    if has_written && !server::is_backend_type(c"autovacuum worker") {
        protect();
    }
}

/// Runs just after a transaction has committed or is prepared. The server holds interrupts here,
/// as a wait for standbys requires.
pub unsafe fn finish() {
    if WORKER_MUST_WAIT && server::IsLogicalWorker() {
        WORKER_MUST_WAIT = false;
        protect();
        server::SyncRepWaitForLSN(server::GetFlushRecPtr(null_mut()), false);
    }
    unprotect();
}

/// Raises `synchronous_commit` to `on`, and ignores query cancels and the time-outs that act through
/// them. Ending the session still ends the wait, and then the server tells the client nothing.
pub unsafe fn protect() {
    if { OWN_LEVEL }.is_some() {
        return;
    }
    let own_level = server::synchronous_commit;
    OWN_LEVEL = Some(own_level);
    set_level(own_level.max(server::SYNCHRONOUS_COMMIT_ON));
    server::sigaction(SIGINT, null(), &raw mut CANCEL_ACTION);
    WAS_CANCELLED.store(false, Ordering::Relaxed);
    server::signal(SIGINT, note_cancel);
    if (&raw const server::QueryCancelPending).read_volatile() != 0 {
        (&raw mut server::QueryCancelPending).write_volatile(0);
        note_cancel(SIGINT);
    }
}

extern "C" fn note_cancel(_: c_int) {
    WAS_CANCELLED.store(true, Ordering::Relaxed);
}

/// Undoes [`protect`]. This comes before the server resets what `SET LOCAL` has set.
///
/// A cancel that came meanwhile is dropped, because it would report a committed transaction as
/// failed. A procedure that commits has more to run, though, and there the cancel is only delayed.
pub unsafe fn unprotect() {
    if let Some(own_level) = OWN_LEVEL {
        OWN_LEVEL = None;
        set_level(own_level);
        server::sigaction(SIGINT, &raw const CANCEL_ACTION, null_mut());
        if WAS_CANCELLED.load(Ordering::Relaxed) && server::SPI_inside_nonatomic_context() {
            server::send_to_self(SIGINT);
        }
    }
}

unsafe fn set_level(level: c_int) {
    server::synchronous_commit = level;
    server::assign_synchronous_commit(level, null_mut());
}
