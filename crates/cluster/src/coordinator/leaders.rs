//! Hands each group to its home, ever less eagerly if that does not last.

use std::collections::BTreeMap;
use std::time::Duration;

use consensus::NodeId;
use keyspace::UnixMillis;

use super::elapsed;
use super::view::View;
use crate::{GroupId, Map, Stage};

/// How long a home that has lost its group must be sound to get it back. It doubles with each try.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// A leader that has not handed over by then has refused.
const OFFER_LIFE: Duration = Duration::from_secs(5);
/// A home that has led for so long is forgiven.
const PROBATION: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub(super) struct Handovers(BTreeMap<GroupId, Handover>);

#[derive(Clone, Debug)]
struct Handover {
    home: NodeId,
    wait: Duration,
    phase: Phase,
    since: UnixMillis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Unfit,
    Waiting,
    Offered,
    Leading,
}

impl Handovers {
    pub fn steer(&mut self, map: &mut Map, view: &View<'_>) {
        self.0
            .retain(|id, it| map.groups.get(id).is_some_and(|group| group.home() == Some(it.home)));
        for (&id, group) in &mut map.groups {
            let (Some(home), Some(report)) = (group.home(), view.report(id)) else { continue };
            let heir = group.replica_on(home).filter(|it| it.stage == Stage::Voting);
            let heir = heir.map(|it| it.id).filter(|&id| view.is_sound(report, id));
            let phase = match heir {
                None => Phase::Unfit,
                Some(heir) if heir == report.leader => Phase::Leading,
                Some(_) if group.successor == heir => Phase::Offered,
                Some(_) => Phase::Waiting,
            };
            let fresh = Handover { home, wait: Duration::ZERO, phase, since: view.now };
            let handover = self.0.entry(id).or_insert(fresh);
            if handover.phase != phase {
                (handover.phase, handover.since) = (phase, view.now);
            }
            let lasted = elapsed(handover.since, view.now);
            group.successor = match phase {
                Phase::Waiting if lasted >= handover.wait => {
                    handover.wait = (handover.wait * 2).clamp(FIRST_WAIT, LONGEST_WAIT);
                    (handover.phase, handover.since) = (Phase::Offered, view.now);
                    heir
                }
                Phase::Offered if lasted < OFFER_LIFE => heir,
                Phase::Leading if lasted >= PROBATION || handover.wait.is_zero() => {
                    handover.wait = FIRST_WAIT;
                    None
                }
                _ => None,
            };
        }
    }
}
