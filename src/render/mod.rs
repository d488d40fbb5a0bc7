//! Text, JSON, CSV and HTML. Every name from outside passes through `inert` or an escaper.

pub mod advice;
mod chart;
pub mod csv;
pub mod doctor;
pub mod figures;
pub mod html;
pub mod json;
pub mod mitigations;
mod notes;
pub mod report;
pub mod summary;
mod table;
pub mod text;
