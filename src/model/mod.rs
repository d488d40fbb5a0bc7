//! Plain data that the other modules share. It imports none of them.

mod event;
mod launch;
pub mod note;
pub mod report;
mod summary;
mod totals;
mod version;

pub use event::{Batch, Event, Kind, Request};
pub use launch::{Choice, Coverage, Judgement, Launch, LaunchKind, Progress, Verdict};
pub use note::Note;
pub use summary::{Row, Summary};
pub use totals::{Form, Purpose, Share, Tally, Totals, Usd};
pub use version::Version;
