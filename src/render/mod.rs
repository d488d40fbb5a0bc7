//! Every word and number format that a user sees. Each name from outside passes through `inert`
//! or an escaper.

pub mod advice;
mod chart;
pub mod csv;
mod detail;
mod headline;
mod hidden;
pub mod html;
pub mod json;
pub mod list;
pub mod markdown;
pub mod mitigations;
pub mod names;
pub mod page;
pub mod report;
pub mod steps;
pub mod summary;
mod table;
pub mod text;
pub mod times;

pub use crate::model::figures;
pub use detail::last;
