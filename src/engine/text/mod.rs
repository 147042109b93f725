//! Text from outside, and words for people.

mod checksum;
mod decode;
pub mod json;
mod one_line;
mod words;
pub mod yaml;

pub use checksum::checksum;
pub use decode::decode;
pub use one_line::{OneLine, clip};
pub use words::{count, some_of};
