//! The checks on user names, passwords and parameters that all engines share.

use quorate_protocol::Login;

use crate::Error;

const MAX_PASSWORD_BYTES: usize = 255;

/// One engine's rules for the administrator's user name.
pub(crate) struct UsernameRules {
    pub title: &'static str,
    pub max_length: usize,
    pub is_reserved: fn(&str) -> bool,
}

impl UsernameRules {
    /// The administrator's user name, or an error if the account cannot be created.
    pub(crate) fn check<'a>(
        &self,
        Login { username, password }: &'a Login,
    ) -> Result<&'a str, Error> {
        self.refuse(username, &password.0)
            .map_or(Ok(username), |reason| Err(Error::Configure(reason)))
    }

    /// Why the user name or the password cannot be used. The reason never includes the password.
    pub(crate) fn refuse(&self, username: &str, password: &str) -> Option<String> {
        let Self { title, max_length, is_reserved } = *self;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if !(1..=max_length).contains(&username.len())
            || !username.chars().all(is_allowed)
            || username.starts_with('-')
        {
            Some(format!(
                "the username must be 1 to {max_length} letters, digits, \"_\", \"-\" or \".\", \
                 and not begin with \"-\""
            ))
        } else if is_reserved(username) {
            Some(format!(
                "the username {username} is reserved for Quorate or {title}: choose another"
            ))
        } else if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
            Some(format!("the password must have 1 to {MAX_PASSWORD_BYTES} bytes"))
        } else if password.contains(char::is_control) {
            Some("the password has a line break or another control character: remove it".to_owned())
        } else {
            None
        }
    }
}

/// Why a user cannot set the option `name`, if Quorate manages it. `managed` pairs each reason with
/// the names that it applies to. A name that ends in `*` matches every name with that prefix.
pub(crate) fn reserved(managed: &[(&str, &str)], name: &str) -> Option<String> {
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    };
    let (reason, _) = managed.iter().find(|(_, names)| names.split_whitespace().any(matches))?;
    Some(format!("Quorate sets it, because {reason}. Remove it"))
}
