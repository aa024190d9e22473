//! The typed reason why something is not yet as the spec says.

use std::fmt;

/// Why something is not yet as its spec says. The text goes into a status, so it names the cause
/// and the fix. The most serious kind sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// A fault that lasts until a user acts, such as a port that is taken.
    Blocked(String),
    /// A fault that may pass by itself.
    Failed(String),
    /// No fault: the work is under way and takes time.
    Waiting(String),
}

impl Obstacle {
    /// The reason, for people.
    pub fn message(&self) -> &str {
        let (Self::Blocked(message) | Self::Failed(message) | Self::Waiting(message)) = self;
        message
    }

    /// Whether something is wrong, as opposed to slow.
    pub fn is_fault(&self) -> bool {
        !matches!(self, Self::Waiting(_))
    }

    /// Whether only a user can remove the obstacle.
    pub fn needs_user(&self) -> bool {
        matches!(self, Self::Blocked(_))
    }

    /// The obstacle as it counts for a member that was made from an earlier spec. Such a member is
    /// about to be replaced, which may fix it, so it does not need a user yet.
    pub fn of_outdated_member(self) -> Self {
        match self {
            Self::Blocked(message) => Self::Failed(message),
            other => other,
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}
