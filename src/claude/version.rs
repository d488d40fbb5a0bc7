//! Client versions, and those at which its behaviour changed.

use std::fmt;

/// From here on, a summary sends a short note to a small model.
pub const SHORT_SUMMARIES: Version = Version(2, 1, 328);
/// From here on, project and local settings can no longer turn telemetry on or direct it.
pub const PROJECTS_CANNOT_EXPORT: Version = Version(2, 1, 282);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Reads the start of `2.1.358`, `2.1.358-beta` or `2.1.358 (Claude Code)`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().split(|c: char| !c.is_ascii_digit()).map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self(next()?, next()?, next()?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
