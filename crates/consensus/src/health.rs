//! Which members are slow, and whether the leader should make way.
//!
//! A member is slow only beside the others: it must take several times as long as a majority does,
//! for most of the time. Without a faster majority no other leader would do better, so members that
//! are slow alike are all well.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use keyspace::codec::{Malformed, Reader};

use crate::NodeId;
use crate::time::{put_span, read_span};

/// Vitals are taken, and scored, once in so long.
pub(crate) const PERIOD: Duration = Duration::from_millis(100);
/// A slow member takes so many times the majority's time, and its ailment's margin besides.
const SLOW_FACTOR: u32 = 3;
/// What a period adds to a score if the member was slow, and takes if it was not or did nothing.
const SLOW_POINTS: u32 = 10;
const WELL_POINTS: u32 = 5;
const IDLE_POINTS: u32 = 1;
/// After a slow leader has gone, the next must be well for so many periods before it may go too.
/// That doubles with each further one.
const TRIAL_PERIODS: u32 = 15;
/// A leader that is well for so many periods undoes one doubling, and a slow one is remembered
/// for as long, or twice as long as the last time.
const PARDON_PERIODS: u32 = 3000;
/// A leader that commits nothing for so many periods steps down.
const STANDSTILL_PERIODS: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ailment {
    Cpu,
    Disk,
    Network,
}

impl Ailment {
    /// A process that stalls seems to have the others too, so that comes first.
    pub const ALL: [Ailment; 3] = [Ailment::Cpu, Ailment::Disk, Ailment::Network];

    fn margin(self) -> Duration {
        Duration::from_millis(match self {
            Ailment::Cpu | Ailment::Network => 15,
            Ailment::Disk => 20,
        })
    }

    /// The score at which it counts, and the highest. It counts until the score is back at zero.
    /// A slow disk holds up no commit, and seldom mends, so it is judged longer both ways.
    fn scores(self) -> (u32, u32) {
        match self {
            Ailment::Cpu | Ailment::Network => (60, 200),
            Ailment::Disk => (200, 1000),
        }
    }
}

impl fmt::Display for Ailment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["cpu", "disk", "network"][*self as usize])
    }
}

/// What one member measured of itself in one period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    /// The longest that a tick was late.
    pub stall: Option<Duration>,
    /// The wait for its quickest sync of the log, which neither a big batch nor a hiccup moves.
    pub sync: Option<Duration>,
    /// The round trip in which it reaches a majority.
    pub round_trip: Option<Duration>,
}

impl Vitals {
    fn of(&self, ailment: Ailment) -> Option<Duration> {
        [self.stall, self.sync, self.round_trip][ailment as usize]
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        Ailment::ALL.into_iter().for_each(|ailment| put_span(out, self.of(ailment)));
    }

    pub(crate) fn decode(r: &mut Reader<'_>) -> Result<Vitals, Malformed> {
        Ok(Vitals { stall: read_span(r)?, sync: read_span(r)?, round_trip: read_span(r)? })
    }
}

#[derive(Clone, Copy, Default)]
struct Score {
    points: u32,
    is_ailing: bool,
}

/// One member's judgement of all voters. It outlasts terms.
#[derive(Default)]
pub(crate) struct Scores {
    members: BTreeMap<NodeId, [Score; 3]>,
    /// The last leader, and whether it seemed slow.
    leader: Option<(NodeId, bool)>,
    /// How many leaders have lately gone while they seemed slow.
    departures: u32,
    /// For how many periods in a row the leader has been well.
    calm_periods: u32,
    is_on_trial: bool,
    /// The members that were slow while they led.
    slow_leaders: BTreeMap<NodeId, Bench>,
}

struct Bench {
    /// Since it was last slow as the leader.
    periods: u32,
    /// For how many of those it is kept from leading. A relapse within as many again doubles it.
    term_periods: u32,
}

/// Notices a leader that is heard, and yet commits nothing, as when its links drop big packets.
#[derive(Default)]
pub(crate) struct Standstill {
    committed: u64,
    periods: u32,
    /// Another leader may do no better, and a slow link needs its time.
    doublings: u32,
    moving_periods: u32,
}

impl Standstill {
    /// Says after each period whether the leader should go. It `is_to_blame` if it has entries to
    /// commit, and a majority without it has nothing to write.
    pub fn observe(&mut self, committed: u64, is_to_blame: bool) -> bool {
        let has_moved = std::mem::replace(&mut self.committed, committed) != committed;
        self.periods = if has_moved || !is_to_blame { 0 } else { self.periods + 1 };
        self.moving_periods += u32::from(has_moved);
        if self.moving_periods == PARDON_PERIODS {
            (self.doublings, self.moving_periods) = (self.doublings.saturating_sub(1), 0);
        }
        let is_over = self.periods >= STANDSTILL_PERIODS << self.doublings;
        if is_over {
            (self.doublings, self.periods) = ((self.doublings + 1).min(5), 0);
        }
        is_over
    }
}

impl Scores {
    /// Takes one period's vitals, of the voters that gave any.
    pub fn judge(&mut self, voters: &[NodeId], vitals: &[(NodeId, Vitals)], leader: NodeId) {
        self.members.retain(|id, _| voters.contains(id));
        for ailment in Ailment::ALL {
            let time_of = |id| vitals.iter().find(|(of, _)| *of == id)?.1.of(ailment);
            let mut times = Vec::from_iter(voters.iter().copied().filter_map(time_of));
            times.sort();
            let limit =
                times.get(voters.len() / 2).map(|&usual| usual * SLOW_FACTOR + ailment.margin());
            let (threshold, most) = ailment.scores();
            for &id in voters {
                let score = &mut self.members.entry(id).or_default()[ailment as usize];
                score.points = match time_of(id).zip(limit) {
                    Some((time, limit)) if time > limit => (score.points + SLOW_POINTS).min(most),
                    Some(_) => score.points.saturating_sub(WELL_POINTS),
                    None => score.points.saturating_sub(IDLE_POINTS),
                };
                score.is_ailing = score.points >= if score.is_ailing { 1 } else { threshold };
            }
        }
        self.follow(leader);
    }

    pub fn ailment(&self, id: NodeId) -> Option<Ailment> {
        let scores = self.members.get(&id)?;
        Ailment::ALL.into_iter().find(|&ailment| scores[ailment as usize].is_ailing)
    }

    /// Whether it is slow, or halfway to being found so.
    pub fn is_suspect(&self, id: NodeId) -> bool {
        let is_high = |(ailment, score): (Ailment, &Score)| {
            score.is_ailing || score.points >= ailment.scores().0 / 2
        };
        self.members.get(&id).is_some_and(|all| Ailment::ALL.into_iter().zip(all).any(is_high))
    }

    /// Whether it was lately slow as the leader. It may well keep up as a follower.
    pub fn has_led_slowly(&self, id: NodeId) -> bool {
        self.slow_leaders.get(&id).is_some_and(|bench| bench.periods < bench.term_periods)
    }

    /// Whether the leader is slow, and another might not be. One that is slow from the time when
    /// it relieved a slow one is slow from the work of leading, as the next would be.
    pub fn wants_other_than(&self, leader: NodeId) -> bool {
        let is_judged = self.leader.is_some_and(|(judged, _)| judged == leader);
        is_judged && !self.is_on_trial && self.ailment(leader).is_some()
    }

    fn follow(&mut self, leader: NodeId) {
        let is_suspect = self.is_suspect(leader);
        let last = self.leader.replace((leader, is_suspect));
        self.slow_leaders.retain(|_, bench| {
            bench.periods += 1;
            bench.periods < 2 * bench.term_periods
        });
        // A follower can learn of a handover a period before it would have asked for one.
        for id in last.map(|(id, _)| id).into_iter().chain([leader]) {
            if self.ailment(id).is_some() {
                let first = Bench { periods: 0, term_periods: PARDON_PERIODS };
                let bench = self.slow_leaders.entry(id).or_insert(first);
                if std::mem::take(&mut bench.periods) >= bench.term_periods {
                    bench.term_periods = (2 * bench.term_periods).min(PARDON_PERIODS << 8);
                }
            }
        }
        if let Some((_, was_suspect)) = last.filter(|&(last, _)| last != leader) {
            // One that was elected although it was known to be slow proves nothing about the work.
            self.is_on_trial = was_suspect && !is_suspect;
            (self.departures, self.calm_periods) = (self.departures + u32::from(was_suspect), 0);
        }
        self.calm_periods = if is_suspect { 0 } else { self.calm_periods + 1 };
        let trial_periods = TRIAL_PERIODS << self.departures.saturating_sub(1).min(7);
        self.is_on_trial &= self.calm_periods < trial_periods;
        if self.calm_periods == PARDON_PERIODS {
            (self.departures, self.calm_periods) = (self.departures.saturating_sub(1), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VOTERS: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];

    fn stall(scores: &mut Scores, periods: u32, millis: [u64; 3], leader: usize) {
        let of = |at: usize| {
            let stall = Some(Duration::from_millis(millis[at]));
            (VOTERS[at], Vitals { stall, ..Vitals::default() })
        };
        (0..periods).for_each(|_| scores.judge(&VOTERS, &[0, 1, 2].map(of), VOTERS[leader]));
    }

    #[test]
    fn only_a_lasting_difference_from_the_majority_counts_and_it_is_slow_to_clear() {
        let mut scores = Scores::default();
        stall(&mut scores, 100, [90, 90, 90], 0);
        stall(&mut scores, 100, [90, 90, 1], 0);
        stall(&mut scores, 100, [15, 0, 0], 0);
        stall(&mut scores, 5, [900, 1, 1], 0);
        assert!(!scores.wants_other_than(VOTERS[0]));
        stall(&mut scores, 1, [90, 1, 1], 0);
        assert!(scores.wants_other_than(VOTERS[0]));
        stall(&mut scores, 11, [1, 1, 1], 0);
        assert_eq!(VOTERS.map(|id| scores.ailment(id)), [Some(Ailment::Cpu), None, None]);
        stall(&mut scores, 1, [1, 1, 1], 0);
        assert_eq!(scores.ailment(VOTERS[0]), None);
    }

    #[test]
    fn slowness_that_follows_the_leadership_is_tried_once() {
        let mut scores = Scores::default();
        stall(&mut scores, 10, [90, 1, 1], 0);
        stall(&mut scores, 10_000, [1, 90, 1], 1);
        assert!(!scores.wants_other_than(VOTERS[1]));
        assert_eq!(VOTERS.map(|id| scores.has_led_slowly(id)), [false, true, false]);
        stall(&mut scores, 60, [1, 1, 1], 1);
        stall(&mut scores, 10, [1, 90, 1], 1);
        assert!(scores.wants_other_than(VOTERS[1]));
    }

    #[test]
    fn a_member_that_is_slow_whenever_it_leads_is_benched_ever_longer() {
        let mut scores = Scores::default();
        let benched = [(); 3].map(|()| {
            stall(&mut scores, 10, [90, 1, 1], 0);
            stall(&mut scores, 1, [1, 1, 1], 1);
            (1..).find(|_| {
                stall(&mut scores, PARDON_PERIODS, [1, 1, 1], 1);
                !scores.has_led_slowly(VOTERS[0])
            })
        });
        assert_eq!(benched, [Some(1), Some(2), Some(4)]);
    }

    #[test]
    fn bursts_that_slow_any_leader_soon_cease_to_move_it() {
        let (mut scores, mut leader, mut moves) = (Scores::default(), 0, Vec::new());
        for period in 0..10_000 {
            let mut millis = [1; 3];
            millis[leader] = if period % 100 < 10 { 90 } else { 1 };
            stall(&mut scores, 1, millis, leader);
            if scores.wants_other_than(VOTERS[leader]) {
                leader = (leader + 1) % 3;
                moves.push(period);
            }
        }
        assert_eq!(moves, [5, 105, 205, 305]);
    }
}
