//! Turns a job's log, however it was saved, into numbered lines of plain text.

use std::io::{self, Read};
use std::sync::LazyLock;

use anstream::adapter::strip_str;
use encoding_rs::{Encoding, UTF_8};
use regex::Regex;
use serde::Serialize;

use super::pattern;

/// The pod's start is near the top of a log and the failure near its end, so a long log's middle is passed over.
const HEAD_BYTES: u64 = 1 << 20;
const TAIL_BYTES: usize = 2 << 20;
const MAX_LINE_BYTES: usize = 4096;

/// A time, the stream, and `+` where the line goes on from the one before.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9]{4}-[0-9-]{5}T[0-9:.]+Z ([0-9a-f]{2})[OE]([ +]|$)"));
static SECTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"section_(start|end):[0-9]+:[a-zA-Z0-9_.-]+(\[[^\]]*\])?"));

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Line {
    /// `None` for what the cluster said.
    #[serde(rename = "line")]
    pub number: Option<usize>,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writer {
    Runner,
    Pod,
    /// The log has no streams.
    Unknown,
}

pub(super) enum Piece {
    Line(Line, Writer),
    /// Part of the log was passed over.
    Gap,
}

impl Line {
    pub fn unnumbered(text: &str) -> Self {
        Self::new(None, text)
    }

    pub(super) fn new(number: Option<usize>, text: &str) -> Self {
        Self { number, text: text[..text.floor_char_boundary(MAX_LINE_BYTES)].to_owned() }
    }
}

pub(super) fn read(mut reader: impl Read, visit: &mut impl FnMut(Piece)) -> io::Result<()> {
    let mut head = Vec::new();
    let mut tail = Vec::new();
    let mut skipped_lines = None;
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    while reader.by_ref().take(TAIL_BYTES as u64).read_to_end(&mut tail)? > 0 {
        if tail.len() > 2 * TAIL_BYTES {
            *skipped_lines.get_or_insert(0) += memchr::memchr_iter(b'\n', &tail[..TAIL_BYTES]).count();
            tail.drain(..TAIL_BYTES);
        }
    }
    // A job may print anything, so a byte that is no text is passed over.
    let encoding = Encoding::for_bom(&head).map_or(UTF_8, |(encoding, _)| encoding);
    let mut splitter = Splitter { visit, has_streams: false };
    let Some(skipped_lines) = skipped_lines else {
        head.append(&mut tail);
        splitter.split(&encoding.decode(&head).0, 1);
        return Ok(());
    };
    let start = encoding.decode(&head).0;
    splitter.split(&start, 1);
    (splitter.visit)(Piece::Gap);
    splitter.split(&encoding.decode(&tail).0, 1 + start.matches('\n').count() + skipped_lines);
    Ok(())
}

struct Splitter<'v, V> {
    visit: &'v mut V,
    has_streams: bool,
}

impl<V: FnMut(Piece)> Splitter<'_, V> {
    fn split(&mut self, text: &str, first_number: usize) {
        // A log that was copied from a web page has no-break spaces.
        let text = text.replace('\u{a0}', " ");
        let mut joined = String::new();
        let mut number = first_number;
        let mut stream = None;
        for (index, raw) in text.lines().enumerate() {
            let prefix = PREFIX.captures(raw);
            let own_stream = prefix.as_ref().and_then(|prefix| prefix.get(1)).map(|it| it.as_str());
            let goes_on = prefix.as_ref().is_some_and(|prefix| &prefix[2] == "+") && own_stream == stream;
            if !goes_on {
                self.emit(&std::mem::take(&mut joined), number, stream);
                number = first_number + index;
            }
            joined += &raw[prefix.map_or(0, |prefix| prefix.get_match().end())..];
            stream = own_stream;
        }
        self.emit(&joined, number, stream);
    }

    fn emit(&mut self, raw: &str, number: usize, stream: Option<&str>) {
        self.has_streams |= stream == Some("00");
        let writer = match stream {
            Some("00") => Writer::Runner,
            Some(_) if self.has_streams => Writer::Pod,
            _ => Writer::Unknown,
        };
        for part in raw.split('\r').filter(|part| !part.is_empty()) {
            let plain = strip_str(&SECTION.replace_all(part, "")).to_string();
            (self.visit)(Piece::Line(Line::new(Some(number), plain.trim_matches([' ', '\t'])), writer));
        }
    }
}
