//! Whole seeded runs, and the bugs that they must catch.

use history::CheckError::Violation;
use holdfast_sim::{Bug, Coverage, EffectKind, Event, Failure, Fault, Form, Path, run};

#[test]
fn a_fixed_set_of_seeds_passes_and_reaches_every_fault_and_effect() {
    let mut coverage = Coverage::default();
    for seed in 0..120 {
        let report = run(seed, None, false).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        assert!(report.coverage.count(Event::Acknowledged) >= 1000);
        coverage.merge(&report.coverage);
    }
    let paths = [
        Path::CheckpointInstalled,
        Path::EntriesReadFromDisk,
        Path::EntriesReplaced,
        Path::FollowerReadAllowed,
        Path::LogWriteRefused,
        Path::LongRecordAssembled,
        Path::OrderSliced,
        Path::RecordsLost,
        Path::Relayed,
        Path::Repaired,
        Path::RepeatAnsweredFromReceipt,
        Path::ReplySliced,
        Path::SegmentCleaned,
        Path::SegmentDamaged,
        Path::SegmentsLoaded,
        Path::SegmentsReceived,
        Path::SlowLeaderRelieved,
        Path::SourcesChanged,
    ];
    let events =
        [Event::FiveVoters, Event::StatesCompared, Event::CrashWithinRecovery, Event::Healed];
    let forms = [Form::Plain, Form::Transaction, Form::Script, Form::Watched, Form::Listed]
        .map(Event::Answered);
    let load = forms.into_iter().chain([Event::WatchBroken, Event::ElementTaken]);
    // Only memcached's clients make labels, and the simulator has none of those.
    // The checker's keys must not be evicted, so eviction has scenarios of its own.
    let is_made = |kind: &&_| {
        !matches!(kind, EffectKind::PutLabelled | EffectKind::SetLabel | EffectKind::Evict)
    };
    let load = load.chain(EffectKind::ALL.iter().filter(is_made).copied().map(Event::Replayed));
    let faults = Fault::ALL.map(Event::Fault).into_iter().chain(paths.map(Event::Path));
    for event in faults.chain(events).chain(load) {
        assert!(coverage.count(event) > 0, "no seed reached {event:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let play = || Vec::from_iter((0..8).map(|seed| run(seed, None, false).unwrap()));
    let (first, second) = (play(), std::thread::spawn(play).join().unwrap());
    assert_eq!(first, second);
    assert!(first.windows(2).all(|pair| pair[0].trace_hash != pair[1].trace_hash));
}

/// The first failure among seeds that pass without the bug.
fn catch(bug: Bug) -> Failure {
    (0..400).find_map(|seed| run(seed, Some(bug), false).err()).expect("no seed caught it")
}

#[test]
fn catches_a_reply_before_commit() {
    assert!(matches!(catch(Bug::ReplyBeforeCommit), Failure::EarlyReply(_)));
}

#[test]
fn catches_an_acknowledgement_before_the_sync() {
    assert!(matches!(catch(Bug::AckBeforeSync), Failure::EarlyReply(_)));
}

#[test]
fn catches_a_read_without_a_lease() {
    assert!(matches!(catch(Bug::ReadWithoutLease), Failure::History(Violation(_))));
}

#[test]
fn catches_a_follower_read_without_a_read_index() {
    assert!(matches!(catch(Bug::ReadWithoutReadIndex), Failure::History(Violation(_))));
}

#[test]
fn catches_a_forwarded_write_run_twice() {
    assert!(matches!(
        catch(Bug::NoReceiptCheck),
        Failure::History(Violation(_)) | Failure::Unbalanced(_)
    ));
}

#[test]
fn catches_lost_records_that_stay_in_memory() {
    assert!(matches!(catch(Bug::NoReloadAfterLostRecords), Failure::Diverged { .. }));
}
