//! Where the time of a connection's requests goes.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use consensus::Moment;
use serde::{Deserialize, Serialize};

use super::Party;
use super::timeline::Window;

/// Requests that take this long are traced.
pub(crate) const SLOW: Duration = Duration::from_millis(10);
/// A pipeline of this many requests is a cause of its own delay.
pub(crate) const DEEP_REQUESTS: u64 = 256;

/// A step on a request's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Socket,
    Queue,
    Lock,
    Run,
    Flash,
    /// At another member, or at the thread of scripts.
    Forward,
    Commit,
    Send,
}

impl Stage {
    /// In the order of the variants.
    pub const ALL: [Stage; 8] = {
        use Stage::*;
        [Socket, Queue, Lock, Run, Flash, Forward, Commit, Send]
    };

    pub fn name(self) -> &'static str {
        ["socket", "queue", "lock", "run", "flash", "forward", "commit", "send"][self as usize]
    }
}

/// Why a request has no reply yet, as far as its own worker can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Socket,
    Queue,
    Lock,
    Run,
    Flash,
    Commit,
    /// It is an order to this very process.
    Order,
    /// It is an order to another, or needs a read index.
    Leader,
    NoLeader,
    /// `WAIT` or `WAITAOF`.
    Copies,
    Cap,
    Pause,
    Memory,
    /// Its slot is being handed over.
    Move,
    Reader,
    Loss,
    Path,
}

impl Reason {
    /// In the order of the variants.
    const ALL: [Reason; 17] = {
        use Reason::*;
        [
            Socket, Queue, Lock, Run, Flash, Commit, Order, Leader, NoLeader, Copies, Cap, Pause,
            Memory, Move, Reader, Loss, Path,
        ]
    };

    pub fn stage(self) -> Stage {
        match self {
            Reason::Socket => Stage::Socket,
            Reason::Queue | Reason::Cap | Reason::Pause | Reason::Memory | Reason::Move => {
                Stage::Queue
            }
            Reason::Lock => Stage::Lock,
            Reason::Run => Stage::Run,
            Reason::Flash => Stage::Flash,
            Reason::Order | Reason::Leader | Reason::NoLeader => Stage::Forward,
            Reason::Commit | Reason::Copies => Stage::Commit,
            Reason::Reader | Reason::Loss | Reason::Path => Stage::Send,
        }
    }
}

/// Nanoseconds by reason.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Times([u64; Reason::ALL.len()]);

impl Index<Reason> for Times {
    type Output = u64;

    fn index(&self, reason: Reason) -> &u64 {
        &self.0[reason as usize]
    }
}

impl IndexMut<Reason> for Times {
    fn index_mut(&mut self, reason: Reason) -> &mut u64 {
        &mut self.0[reason as usize]
    }
}

impl Times {
    pub fn iter(&self) -> impl Iterator<Item = (Reason, u64)> {
        Reason::ALL.into_iter().zip(self.0)
    }
}

/// Times the requests that arrived together. One that runs for long is read in laps.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stopwatch {
    /// What the time since `mark` goes to. None while it is stopped.
    pub reason: Option<Reason>,
    pub mark: Moment,
    /// When the requests arrived, and when this lap began.
    pub arrived: Moment,
    pub lap_began: Moment,
    pub is_first_lap: bool,
    pub times: Times,
}

impl Stopwatch {
    /// The time before its last mark has been counted already, for the requests before these.
    #[inline]
    pub fn start(&mut self, arrived: Moment, reason: Reason) {
        let mark = self.mark.max(arrived);
        let (reason, times) = (Some(reason), Times::default());
        *self = Stopwatch { reason, mark, arrived, lap_began: mark, is_first_lap: true, times };
    }

    /// From `now` on, the time goes to `next`. It does nothing while stopped.
    #[inline]
    pub fn switch(&mut self, next: Reason, now: Moment) {
        if let Some(reason) = &mut self.reason {
            self.times[*reason] += now.0.saturating_sub(self.mark.0);
            (*reason, self.mark) = (next, now.max(self.mark));
        }
    }

    pub fn begin_lap(&mut self) {
        (self.lap_began, self.is_first_lap, self.times) = (self.mark, false, Times::default());
    }

    /// One that has been stopped after a single wait.
    pub fn of_wait(reason: Reason, (from, to): Window) -> Stopwatch {
        let mut watch = Stopwatch::default();
        watch.start(from, reason);
        watch.switch(reason, to);
        watch
    }

    pub(super) fn lap(&self) -> Window {
        (self.lap_began, self.mark)
    }

    /// Since the requests arrived.
    pub fn age(&self) -> Duration {
        self.mark.since(self.arrived)
    }
}

/// A lap of slow requests.
pub(crate) struct Trace {
    pub watch: Stopwatch,
    pub party: Arc<Party>,
    /// The last of them.
    pub command: Option<&'static str>,
    pub requests: u64,
    /// The member that they waited for.
    pub leader: Option<consensus::NodeId>,
    pub seat: crate::Seat,
}
