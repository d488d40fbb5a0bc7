//! Every word and number format that a user sees. Each name from outside passes through `inert`
//! or an escaper.

pub mod advice;
mod bill;
pub mod json;
pub mod last;
pub mod list;
pub mod names;
pub mod page;
pub mod report;
pub mod status;
pub mod summary;
mod table;
pub mod text;
