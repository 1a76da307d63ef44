//! From text to styled rows. Everything here is pure, and is given the width.

mod highlight;
mod inline;
pub mod markdown;
pub mod output;
mod prose;
mod table;
pub mod units;
pub mod wrap;
