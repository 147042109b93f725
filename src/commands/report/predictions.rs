//! Judges every case, and leaves out those that other evidence has overtaken.

use std::borrow::Cow;
use std::collections::HashMap;

use super::evidence::Case;
use super::findings::Doubt;
use super::simulation::{Prediction, Simulator};
use crate::server::ledger::Operation;

type Predicted<'c> = Vec<(Cow<'c, Case>, Prediction)>;

/// A workload's earlier pods are left out once its template is clean and a pod made since its last edit is clean too.
/// The template alone proves nothing, since a webhook may be what aims its pods.
pub fn predictions<'c>(
    simulator: &Simulator<'_>,
    recorded: &'c [Case],
    templates: &'c [Case],
    pods: &'c [Case],
) -> anyhow::Result<Predicted<'c>> {
    let mut all: Predicted<'c> = templates.iter().map(|case| predict(simulator, case)).collect::<Result<_, _>>()?;
    let stored: Predicted<'c> = pods.iter().map(|case| predict(simulator, case)).collect::<Result<_, _>>()?;
    let edited = newest_clean(&all);
    let created = newest_clean(&stored);
    for case in recorded.iter().filter(|case| !is_by_a_scheduler(simulator, case, recorded)) {
        let (case, mut prediction) = predict(simulator, case)?;
        let workload = (case.namespace.clone(), case.workload.clone());
        match edited.get(&workload).filter(|edited| **edited > case.seen.last && !prediction.is_harmless()) {
            Some(edited) if created.get(&workload).is_some_and(|created| created >= edited) => continue,
            Some(_) => {
                let why =
                    format!("{} in {} was edited, and none of its pods has been seen since", workload.1, workload.0);
                let doubt = Doubt::needing(why, "Let that workload make a pod, and run report again.");
                prediction.doubts.extend(prediction.offenders.drain(..).map(|(pool, _)| (pool, doubt.clone())));
            }
            None => {}
        }
        all.push((case, prediction));
    }
    all.extend(stored.into_iter().filter(|(case, _)| case.is_running));
    Ok(all)
}

/// A stored job does not say which runner made it. It is not put down to one under which it would be harmed if
/// another may have made it.
fn predict<'c>(simulator: &Simulator<'_>, case: &'c Case) -> anyhow::Result<(Cow<'c, Case>, Prediction)> {
    let prediction = simulator.predict(case)?;
    for requester in case.other_requesters.iter().filter(|_| !prediction.is_harmless()) {
        let other = case.clone().sent_by(requester);
        let prediction = simulator.predict(&other)?;
        if prediction.is_harmless() {
            return Ok((Cow::Owned(other), prediction));
        }
    }
    Ok((Cow::Borrowed(case), prediction))
}

fn newest_clean(predicted: &Predicted<'_>) -> HashMap<(String, String), u64> {
    let mut times = HashMap::<_, u64>::new();
    for (case, _) in predicted.iter().filter(|(case, prediction)| !case.is_job && prediction.is_harmless()) {
        let time = times.entry((case.namespace.clone(), case.workload.clone())).or_default();
        *time = case.time.max(*time);
    }
    times
}

/// A scheduler, whatever its name, binds others' pods to where their placement allows. Once that is steered it
/// chooses another node, so the pod's creation says all.
fn is_by_a_scheduler(simulator: &Simulator<'_>, binding: &Case, recorded: &[Case]) -> bool {
    let Operation::Bind(node) = &binding.operation else { return false };
    let is_its_creation = |case: &&Case| {
        matches!(case.operation, Operation::Create)
            && case.namespace == binding.namespace
            && (case.workload == binding.workload || case.spec() == binding.spec())
    };
    let mut creations = recorded.iter().filter(is_its_creation).peekable();
    creations.peek().is_some()
        && creations.all(|case| case.requester != binding.requester)
        && simulator.allows(binding, node)
}
