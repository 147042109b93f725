//! A cause, with the evidence for it.

use super::cause::{Advice, Cause, Source};
use super::facts::Facts;
use super::lines::Line;

#[derive(Clone)]
pub struct Diagnosis {
    pub cause: &'static Cause,
    pub facts: Facts,
    /// The first is the line that has the cause's sign.
    pub evidence: Vec<Line>,
    pub details: Vec<String>,
    /// The evidence is weaker than the sign alone would suggest.
    is_doubted: bool,
}

/// The first cause whose sign is in one of the lines. Of several lines, the last counts.
pub fn diagnose(source: Source, lines: &[Line]) -> Option<Diagnosis> {
    // Tools that wrap an error escape its quotes.
    let texts: Vec<(String, &Line)> = lines.iter().rev().map(|line| (line.text.replace('\\', ""), line)).collect();
    let mut causes = Cause::all().iter().filter(|cause| cause.is_from(source));
    causes.find_map(|cause| texts.iter().find_map(|(text, line)| found_in(cause, source, text, line)))
}

/// For one text that is from no log.
pub fn diagnose_text(source: Source, text: &str) -> Option<Diagnosis> {
    diagnose(source, &[Line::unnumbered(text)])
}

fn found_in(cause: &'static Cause, source: Source, text: &str, line: &Line) -> Option<Diagnosis> {
    let mut facts = Facts::default();
    if !facts.read(cause.sign.as_ref()?.regex(), text) {
        return None;
    }
    // A script's output could name any image or container.
    if !matches!(source, Source::Script | Source::Transfer) {
        facts.read_mentions(text);
    }
    let details = Vec::from_iter(facts.remove("what"));
    Some(Diagnosis { cause, facts, evidence: vec![line.clone()], details, is_doubted: false })
}

impl Diagnosis {
    /// For a cause that was worked out, and not read. `id` must be in the table.
    pub(super) fn of(id: &str) -> Self {
        let cause = Cause::with_id(id).expect("the id is constant");
        Self { cause, facts: Facts::default(), evidence: Vec::new(), details: Vec::new(), is_doubted: false }
    }

    pub fn advice(&self) -> Advice {
        self.cause.advice(&self.facts, self.evidence.first().map_or("", |line| &line.text))
    }

    pub fn is_sure(&self) -> bool {
        !self.is_doubted && !self.advice().is_likely
    }

    pub fn into_likely(self) -> Self {
        self.likely_if(true)
    }

    pub(super) fn likely_if(self, is_doubted: bool) -> Self {
        Self { is_doubted: self.is_doubted || is_doubted, ..self }
    }

    /// The other causes that fit the same evidence.
    pub fn rivals(&self) -> Vec<Self> {
        let rival = |cause: &'static Cause| Self { facts: self.facts.clone(), ..Self::of(&cause.id) }.into_likely();
        self.advice().rivals.into_iter().map(rival).collect()
    }
}
