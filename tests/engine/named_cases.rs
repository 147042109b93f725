use crate::cases::offline::{admit, as_it_arrives, binding, create, engine, updated};
use crate::cases::{self, Action};
use crate::support::fixtures::review;

#[test]
fn every_named_case_holds_in_the_engine() {
    cases::assert_all_match(cases::all().iter().map(|case| {
        let (engine, stored) = (engine(&case.policy), as_it_arrives(&case.object));
        let seen = match &case.action {
            Action::Create => create(&engine, &case.requester, case.namespace, &case.object),
            Action::Update(change) => {
                let new = updated(&stored, change);
                let seen = admit(&engine, review(&case.requester, case.namespace, &new, Some(&stored)), None);
                assert!(seen.result.iter().all(|admitted| *admitted == new), "{} was changed", case.name);
                seen
            }
            Action::Bind(node) => {
                admit(&engine, review(&case.requester, case.namespace, &binding(&stored, node), None), Some(&stored))
            }
        };
        case.mismatch(&seen)
    }));
}
