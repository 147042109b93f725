//! Text from outside, and words for people.

mod decode;
mod one_line;
mod words;
pub mod yaml;

pub use decode::{NotText, decode};
pub use one_line::{OneLine, clip};
pub use words::{count, some_of};
