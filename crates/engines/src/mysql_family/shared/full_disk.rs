//! A server that cannot write its binary log or relay log sleeps for a minute before it tries again.

/// Whether a line of the server's log says that, for a file in the data folder.
pub(crate) fn begins_pause(line: &str) -> bool {
    line.contains("Disk is full writing './")
}
