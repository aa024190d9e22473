//! The parts of the spec that a rollout carries to the members.

use quorate_api::{Scalar, Settings};

/// One parameter that a running server takes, and one that it takes only when it starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Parameters {
    pub dynamic: u8,
    pub at_start: u8,
}

impl Parameters {
    /// The server starts, with another value than it was given.
    pub const CLAMPED: u8 = 8;
    /// The server does not start, and nothing shows that beforehand.
    pub const FATAL: u8 = 9;

    pub fn are_sound(self) -> bool {
        self.at_start < Self::CLAMPED
    }

    pub fn settings(self) -> Settings {
        let all = [("dynamic", self.dynamic), ("at_start", self.at_start)];
        let set = all.into_iter().filter(|(_, value)| *value != 0);
        set.map(|(name, value)| (name.to_owned(), Scalar::Number(value.into()))).collect()
    }

    pub fn of(settings: &Settings) -> Self {
        let value = |name| match settings.get(name) {
            Some(Scalar::Number(number)) => number.as_u64().unwrap_or_default() as u8,
            _ => 0,
        };
        Self { dynamic: value("dynamic"), at_start: value("at_start") }
    }
}

/// What an instance is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Template {
    Sound(u8),
    /// The agent answers, and says that its server does not start.
    NoServer,
    /// Not even the agent starts, as with an image that does not exist.
    NoAgent,
}

impl Template {
    pub fn is_sound(self) -> bool {
        matches!(self, Self::Sound(_))
    }
}

impl Default for Template {
    fn default() -> Self {
        Self::Sound(0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Spec {
    pub parameters: Parameters,
    pub template: Template,
    pub stopped: bool,
}

impl Spec {
    /// As a user would have it who wants the cluster to run.
    pub fn corrected(self) -> Self {
        let at_start = if self.parameters.are_sound() { self.parameters.at_start } else { 0 };
        Self {
            parameters: Parameters { at_start, ..self.parameters },
            template: if self.template.is_sound() { self.template } else { Template::default() },
            stopped: false,
        }
    }
}
