//! Plain data that the other modules share. It imports none of them.

pub mod advice;
mod cache;
mod event;
pub mod figures;
mod launch;
mod note;
pub mod report;
mod request;
mod summary;
mod totals;
mod version;

pub use cache::{Cause, HourCache, Rebuilds, Thread};
pub use event::{Batch, Event, Kind};
pub use launch::{Choice, Coverage, Judgement, Launch, LaunchKind, Progress, Verdict};
pub use note::{Code, Note};
pub use request::{Compaction, Request, Tags, Work};
pub use summary::{Agent, Detail, Finding, Row, Split, Subject, Summary, Turn};
pub use totals::{Form, Purpose, Rebuilt, Share, Tally, Totals, Usd};
pub use version::Version;
