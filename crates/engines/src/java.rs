//! The command and the configuration files of a Java server. All values are escaped, so that none
//! can become another property or argument.

use std::fmt::Write;
use std::io;
use std::path::Path;
use std::process::Command;

use crate::Setup;
use crate::files::replace_private;

/// Shortens Java's DNS cache, because a replaced pod has a new address under the same name.
const DNS_CACHING: &str = "networkaddress.cache.ttl=2\nnetworkaddress.cache.negative.ttl=1\n";

/// The heap's share of a member's memory. The rest is for the page cache and the JVM's other
/// memory.
const HEAP_PERCENT: u64 = 50;
const DEFAULT_HEAP_MIB: u64 = 512;

pub(crate) fn heap_mib(setup: &Setup) -> u64 {
    setup
        .memory_bytes
        .map_or(DEFAULT_HEAP_MIB, |bytes| ((bytes >> 20) * HEAP_PERCENT / 100).max(16))
}

/// A `.properties` file.
pub(crate) fn properties<'a>(all: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let escape = |text: &str| {
        text.encode_utf16().fold(String::new(), |mut out, unit| {
            let plain = |character: &char| {
                character.is_ascii_alphanumeric() || "._-,/*+".contains(*character)
            };
            match char::from_u32(unit.into()).filter(plain) {
                Some(character) => out.push(character),
                None => drop(write!(out, "\\u{unit:04x}")),
            }
            out
        })
    };
    all.into_iter().map(|(key, value)| format!("{}={}\n", escape(key), escape(value))).collect()
}

/// Quotes one argument for a Java `@argfile`.
fn quote(word: &str) -> String {
    format!(
        "\"{}\"",
        word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r")
    )
}

/// The command that runs the vendor's start script with these system properties.
///
/// The scripts split their own option variables at spaces. So the properties bypass them, in an
/// argument file in `folder` that Java reads itself.
pub(crate) fn command(
    setup: &Setup,
    script: &str,
    folder: &Path,
    properties: &[(&str, String)],
) -> io::Result<Command> {
    let (security, arguments) = (folder.join("java.security"), folder.join("java.arguments"));
    replace_private(&security, DNS_CACHING)?;
    let ours = [
        ("java.security.properties", security.display().to_string()),
        ("file.encoding", "UTF-8".into()),
    ];
    let lines =
        ours.iter().chain(properties).map(|(key, value)| quote(&format!("-D{key}={value}")) + "\n");
    replace_private(&arguments, lines.collect::<String>())?;
    let mut command = Command::new(setup.programs.clone().unwrap_or_default().join(script));
    // Within this variable only quotes are special, and the other kind of quote protects one.
    let file = arguments.display().to_string().replace('"', "\"'\"'\"");
    let inherited = std::env::var("JDK_JAVA_OPTIONS").unwrap_or_default();
    command.env("JDK_JAVA_OPTIONS", format!("{inherited} \"@{file}\"")).env("LC_ALL", "C.UTF-8");
    Ok(command)
}

/// The error in a line of the server's output, if the line states one. Of a stack trace, that is
/// the exception and its causes.
pub(crate) fn parse_error(line: &str) -> Option<&str> {
    let line = line.trim_start_matches("Caused by: ");
    if line.contains("java.lang.OutOfMemoryError") {
        return Some("Java ran out of memory: give it more in spec.resources");
    }
    let class = line.split(": ").next().filter(|class| !class.contains(char::is_whitespace));
    let is_thrown =
        class.is_some_and(|class| class.ends_with("Exception") || class.ends_with("Error"));
    let is_fatal = ["Error: ", "Error occurred ", "Exception in thread", "ERROR: "]
        .iter()
        .any(|prefix| line.starts_with(prefix));
    (is_thrown || is_fatal).then(|| &line[..line.floor_char_boundary(300)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_become_another_property_or_argument() {
        assert_eq!(properties([("a b", "é\nc=d")]), "a\\u0020b=\\u00e9\\u000ac\\u003dd\n");
        assert_eq!(quote("-Da=\" -Db\\\n"), r#""-Da=\" -Db\\\n""#);
    }

    #[test]
    fn a_lack_of_memory_is_named() {
        let line = "Aborting due to java.lang.OutOfMemoryError: Java heap space";
        assert!(parse_error(line).unwrap().contains("spec.resources"));
    }

    #[test]
    fn of_a_stack_trace_only_the_causes_are_kept() {
        assert_eq!(
            parse_error("Caused by: java.net.BindException: in use"),
            Some("java.net.BindException: in use")
        );
        assert_eq!(parse_error("\tat org.apache.Main.run(Main.java:1)"), None);
    }
}
