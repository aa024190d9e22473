//! The checks on users' names and values that every engine makes alike.

use quorate_protocol::Login;

use crate::Error;

const MAX_PASSWORD_BYTES: usize = 255;

/// What an engine allows of an administrator's name.
pub(crate) struct Names {
    pub title: &'static str,
    pub max_length: usize,
    pub is_kept: fn(&str) -> bool,
}

impl Names {
    /// The name to give that administrator, if the account can be made.
    pub(crate) fn of<'a>(&self, Login { username, password }: &'a Login) -> Result<&'a str, Error> {
        self.refuse(username, &password.0).map_or(Ok(username), |it| Err(Error::Configure(it)))
    }

    /// Why that name and password cannot be used. The reason does not repeat the password.
    pub(crate) fn refuse(&self, username: &str, password: &str) -> Option<String> {
        let Self { title, max_length, is_kept } = *self;
        let plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if !(1..=max_length).contains(&username.len())
            || !username.chars().all(plain)
            || username.starts_with('-')
        {
            Some(format!(
                "the username must be 1 to {max_length} letters, digits, \"_\", \"-\" or \".\", \
                 and not begin with \"-\""
            ))
        } else if is_kept(username) {
            Some(format!("the username {username} is kept for Quorate or {title}: choose another"))
        } else if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
            Some(format!("the password must have 1 to {MAX_PASSWORD_BYTES} bytes"))
        } else if password.contains(char::is_control) {
            Some("the password has a line break or another control character: remove it".to_owned())
        } else {
            None
        }
    }
}

/// The refusal of an option that is in a list of ours, by reason. A name there that ends in `*`
/// stands for all that begin so.
pub(crate) fn reserved(ours: &[(&str, &str)], name: &str) -> Option<String> {
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(beginning) => name.starts_with(beginning),
        None => name == pattern,
    };
    let (reason, _) = ours.iter().find(|(_, names)| names.split_whitespace().any(matches))?;
    Some(format!("Quorate sets it, because {reason}. Remove it"))
}
