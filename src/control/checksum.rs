//! Tells what a replica wrote from an edit by hand, and one policy's rules from another's.

use aws_lc_rs::digest::{SHA256, digest};

pub fn checksum(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
