//! Reads a file of a bounded size.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;

/// Reads one byte past `limit` at most, so that the caller can refuse a larger file quickly.
pub fn read(path: &Path, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}
