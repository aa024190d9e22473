//! The parts of an option file that MySQL and MariaDB share.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use quorate_api::{Scalar, Settings, parameter_key};
use quorate_protocol::Keyring;

use super::{parameters, values};
use crate::{Error, tls};

const MIB: u64 = 1 << 20;

/// Writes the server's TLS files, and returns the option lines that name them.
pub(crate) fn with_tls(data: &Path, keys: &Keyring) -> io::Result<String> {
    tls::write_files(data, keys)?;
    let file = quoted(&tls::identity_file(data).to_string_lossy());
    let required = u8::from(keys.requires_tls);
    // `ssl_ca` is set because MySQL reloads only a certificate that it can verify itself.
    Ok(format!(
        "ssl_ca={file}\nssl_cert={file}\nssl_key={file}\nrequire_secure_transport={required}\n"
    ))
}

/// The value that option `lines` give to `variable`.
pub(crate) fn find(lines: &str, variable: &str) -> Option<String> {
    let mut options = lines.lines().filter_map(|line| line.split_once('='));
    let (_, value) = options.find(|(name, _)| parameters::variable(name) == variable)?;
    Some(value.to_owned())
}

/// The user's parameters as option names and quoted values, or an error if one is refused.
pub(crate) fn user_options(
    settings: &Settings,
    refuse: fn(&str, &Scalar) -> Option<String>,
) -> Result<Vec<(String, String)>, Error> {
    let mut variables = BTreeMap::new();
    let line = |(name, value): (&String, &Scalar)| {
        if let Some(reason) = refuse(name, value) {
            return Err(Error::Configure(format!("parameter {name:?}: {reason}")));
        }
        if let Some(duplicate) = variables.insert(parameters::variable(name), name.clone()) {
            return Err(Error::Configure(format!(
                "{name} and {duplicate} are one parameter; keep one"
            )));
        }
        Ok((parameter_key(name), quoted(&values::text(value))))
    };
    let mut lines: Vec<_> = settings.iter().map(line).collect::<Result<_, _>>()?;
    // A managed option is accepted only with the value that the server gets anyway, so it needs no
    // line.
    lines.retain(|(name, _)| !parameters::is_fixed(name));
    Ok(lines)
}

/// The memory for InnoDB's buffer pool, in MiB: three quarters of what is left after 384 MiB for the
/// rest of the server.
pub(crate) fn buffer_pool_budget(memory_bytes: Option<u64>) -> u64 {
    memory_bytes.map_or(0, |bytes| (bytes / MIB).saturating_sub(384) / 4 * 3)
}

/// The sizes of the buffer pool and of the redo log, in MiB. The pool is a whole number of 128 MiB
/// chunks for each instance, so that InnoDB does not round it up.
pub(crate) fn innodb_sizes(budget: u64, instances: u64) -> (u64, u64) {
    let pool = (budget - budget % (128 * instances)).max(64);
    (pool, (pool / 4).clamp(32, 2048))
}

/// Quotes a value for an option file.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
