//! Plain data that the other modules share. It imports none of them.

mod bill;
pub mod figures;
mod launch;
mod note;
pub mod report;
mod request;

pub use bill::{Bill, Cause, Finding, Form, Part, Share, Split, Subject, Totals, Usd};
pub use launch::{Choice, Coverage, Judgement, Launch, LaunchKind, Progress, Verdict, Version};
pub use note::{Code, Note};
pub use report::{Agent, Step, Summary};
pub use request::{
    Batch, Compaction, Event, Kind, LATELY_MS, Purpose, Request, Tags, Thread, Work,
};
