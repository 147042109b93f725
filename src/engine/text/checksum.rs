//! A short name for any text, the same in every replica and release.

use aws_lc_rs::digest::{SHA256, digest};

pub fn checksum(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
