//! Long histories of concurrent clients.

use holdfast_history::CheckError;

use crate::clients::{Shape, run};

const USUAL: Shape =
    Shape { ops: 4000, pipeline: 4, families: 8, crash_every_ops: 500, forgetful: false };

#[test]
fn valid_histories_pass() {
    for (pipeline, families) in [(1, 1), (4, 2), (4, 8), (16, 8)] {
        for seed in 0..10 {
            let outcome = run(seed, Shape { pipeline, families, ..USUAL }).check();
            let summary = outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert!(summary.answered > 2000 && summary.refused > 0 && summary.unknown > 0);
        }
    }
}

#[test]
fn the_search_grows_no_faster_than_the_history() {
    let summary = run(1, Shape { ops: 200_000, ..USUAL }).check().unwrap();
    assert!(summary.steps < 10 * summary.answered as u64, "{summary:?}");
}

#[test]
fn a_store_that_forgets_at_a_crash_is_caught() {
    for pipeline in [1, 4, 16] {
        for seed in 0..10 {
            let outcome = run(seed, Shape { pipeline, forgetful: true, ..USUAL }).check();
            assert!(matches!(outcome, Err(CheckError::Violation(_))), "seed {seed}: {outcome:?}");
        }
    }
}

#[test]
fn a_spent_budget_is_no_verdict() {
    assert!(matches!(run(1, USUAL).check_within(5), Err(CheckError::OutOfBudget { .. })));
}
