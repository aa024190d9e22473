//! Command lines and start-up scripts for the programs of MySQL and MariaDB.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use quorate_api::Address;

use crate::files::write_private;

/// The client's arguments for an address and a user name.
pub(crate) fn client_arguments(address: &Address, username: &str) -> Vec<String> {
    let words = ["-h", &address.host, "-P", &address.port.to_string(), "-u", username];
    words.map(str::to_owned).into()
}

/// Writes a script that the server runs before it accepts clients, and returns the option that
/// names the script.
pub(crate) fn init_file(data: &Path, script: &str) -> io::Result<OsString> {
    let file = data.with_extension("sql");
    write_private(&file, script)?;
    Ok(path_option("--init-file=", &file))
}

/// A command-line option, such as `--datadir=`, followed by a path.
pub(crate) fn path_option(name: &str, path: &Path) -> OsString {
    [name.as_ref(), path.as_os_str()].into_iter().collect()
}
