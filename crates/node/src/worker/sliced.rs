//! Commands that take more than one slice, and the turns of the sessions that have one.

use std::time::Duration;

use bytes::Bytes;
use commands::{Job, Prepared, Progress, Spec};
use consensus::probe::{self, Path};
use keyspace::{DbIndex, Miss, Seq};
use tracing::warn;
use wire::{Batch, Protocol, Reply, Request};

use super::claims::Claim;
use super::parking::Parked;
use super::runner::Runner;
use super::session::{Session, Wait};
use super::{ConnectionId, Worker};
use crate::Node;
use crate::diagnosis::{Caller, Finished};

/// A job waits for its client while this much is unsent. One send of it takes about a slice.
pub(super) const AHEAD_BYTES: usize = 128 << 10;
/// A result whose sources have changed this often is made under their locks.
const MAX_CONFLICTS: u32 = 4;

/// A command's job, and what is needed when that ends.
pub(super) struct Sliced {
    job: Whereabouts,
    ending: Option<Progress>,
    purpose: Purpose,
    protocol: Protocol,
    work: usize,
    /// What its slices have taken so far.
    time: Duration,
    /// Messages that must not land inside its reply, and the last record of each group that they
    /// depend on.
    pub later: (Vec<u8>, Vec<Seq>),
}

enum Whereabouts {
    Here(Job),
    /// Another worker has it, and this is how it left.
    Lent {
        held_bytes: usize,
        is_growing: bool,
    },
}

enum Purpose {
    /// The request is done with, and is kept only for the logs.
    Reply { command: usize, request: Batch, reply_bytes: usize },
    /// The replies are the leader's, and only have to be copied.
    Relay,
    /// The request is still the session's next.
    Prepare(Attempt),
}

/// A write that is being prepared.
#[derive(Default)]
pub(super) struct Attempt {
    prepared: Option<Box<Prepared>>,
    /// How often its sources had changed when it came back.
    conflicts: u32,
    claim: Option<Claim>,
    time: Duration,
}

impl Runner {
    /// Sets the terms for the commands that are about to run. `attempt` is the first one's.
    #[inline]
    pub fn begin_slicing(&mut self, attempt: &mut Option<Attempt>, slices_replies: bool) {
        (self.slicer.work, self.slicer.slices_replies) =
            (self.conditions.slice_work(), slices_replies);
        if let Some(attempt) = attempt {
            self.slicer.offer(attempt.prepared.take());
            self.prepared_in.set(attempt.time);
            self.measures_all = true;
            if attempt.conflicts >= MAX_CONFLICTS {
                self.slicer.work = usize::MAX;
            }
        }
    }

    /// Takes back what a command that was attempted did not use.
    #[inline]
    pub fn end_attempt(&mut self) {
        self.slicer.offer(None);
        self.prepared_in.take();
    }

    /// For a command that gave [`commands::Ran::Replying`], having written `reply_bytes`.
    #[cold]
    pub fn take_reply(
        &self,
        (command, words): (usize, Request<'_>),
        reply_bytes: usize,
        protocol: Protocol,
    ) -> Box<Sliced> {
        probe::reach(Path::ReplySliced);
        let mut request = Batch::default();
        request.push(words.iter());
        self.take_job(Purpose::Reply { command, request, reply_bytes }, protocol)
    }

    /// For a command that gave [`commands::Ran::Preparing`], perhaps after an `earlier` attempt.
    ///
    /// Only then does it hold off the writers of its sources. So however many such commands follow
    /// each other, writers get their turns.
    #[cold]
    pub fn take_preparation(
        &self,
        (spec, request, db): (&Spec, Request<'_>, DbIndex),
        earlier: Option<Attempt>,
        protocol: Protocol,
    ) -> Box<Sliced> {
        earlier.iter().for_each(|_| probe::reach(Path::SourcesChanged));
        let attempt = earlier.map_or_else(Attempt::default, |earlier| Attempt {
            conflicts: earlier.conflicts + 1,
            claim: earlier.claim.or_else(|| Some(Claim::new(&self.node, spec, request, db))),
            ..earlier
        });
        self.take_job(Purpose::Prepare(attempt), protocol)
    }

    pub fn relay(&self, replies: Bytes, protocol: Protocol) -> Box<Sliced> {
        self.sliced(Job::writing(replies), Purpose::Relay, protocol)
    }

    fn take_job(&self, purpose: Purpose, protocol: Protocol) -> Box<Sliced> {
        let job = self.slicer.take_job().expect("the command said that it left one");
        self.sliced(job, purpose, protocol)
    }

    fn sliced(&self, job: Job, purpose: Purpose, protocol: Protocol) -> Box<Sliced> {
        Box::new(Sliced {
            job: Whereabouts::Here(job),
            ending: None,
            purpose,
            protocol,
            work: self.conditions.slice_work(),
            time: Duration::ZERO,
            later: Default::default(),
        })
    }

    /// Counts a command whose job has ended, or gives the attempt with which to run it again.
    pub fn conclude_job(
        &self,
        sliced: Sliced,
        caller: Caller,
        out: &mut Vec<u8>,
    ) -> Option<Attempt> {
        let (command, request, reply_bytes) = match sliced.purpose {
            Purpose::Reply { command, request, reply_bytes } => (command, request, reply_bytes),
            Purpose::Relay => return None,
            Purpose::Prepare(attempt) => {
                let time = attempt.time + sliced.time;
                return Some(match sliced.ending {
                    Some(Progress::Prepared(it)) => Attempt { prepared: Some(it), time, ..attempt },
                    // It meets the damage again under its locks, where it can name the key.
                    _ => Attempt { conflicts: MAX_CONFLICTS, time, ..attempt },
                });
            }
        };
        let (node, start) = (&*self.node, out.len());
        if let Some(Progress::Failed(error)) = &sliced.ending {
            Reply::new(out, sliced.protocol).error(error.text());
        }
        let finished = Finished {
            spec: &node.commands.command(command).spec,
            tally: &node.diagnosis.counts.of(self.worker)[command],
            request: request.request(0, &[]),
            caller,
            began: None,
            reply: &out[start..],
            has_failed: out.len() > start,
        };
        let (settings, time) = (&self.conditions.settings, Some(sliced.time));
        node.diagnosis.handle_measured(node, settings, &finished, time, reply_bytes);
        None
    }
}

impl Sliced {
    /// Runs the next slice, if there is one. Any thread may.
    pub fn slice(&mut self, node: &Node, out: &mut Vec<u8>) {
        let (Whereabouts::Here(job), None) = (&mut self.job, &self.ending) else { return };
        let (began, start) = (node.host.now(), out.len());
        let progress = job.step(self.work, &mut Reply::new(out, self.protocol));
        self.ending = Some(progress).filter(|progress| !matches!(progress, Progress::Paused));
        self.time += node.host.now().since(began);
        if let Purpose::Reply { reply_bytes, .. } = &mut self.purpose {
            *reply_bytes += out.len() - start;
        }
    }

    /// Whether it has met damage in the middle of its reply, which can then be neither finished nor
    /// taken back. It says so in the log.
    pub fn is_broken(&self) -> bool {
        let (Purpose::Reply { request, .. }, Some(Progress::Damaged(damaged))) =
            (&self.purpose, &self.ending)
        else {
            return false;
        };
        let key = request.request(0, &[]).get(1).unwrap_or_default();
        let key = keyspace::Damaged::show_key(key);
        warn!("closing a client, whose reply about {key} cannot be finished: {damaged}");
        true
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether its command has taken effect.
    pub fn is_replying(&self) -> bool {
        !matches!(self.purpose, Purpose::Prepare(_))
    }

    pub fn held_bytes(&self) -> usize {
        self.later.0.len()
            + match self.job {
                Whereabouts::Here(ref job) => job.held_bytes(),
                Whereabouts::Lent { held_bytes, .. } => held_bytes,
            }
    }

    pub fn is_growing(&self) -> bool {
        match self.job {
            Whereabouts::Here(ref job) => job.is_growing(),
            Whereabouts::Lent { is_growing, .. } => is_growing,
        }
    }

    /// What to load before its next slice.
    pub fn take_misses(&mut self) -> Vec<Miss> {
        match &mut self.job {
            Whereabouts::Here(job) => job.take_misses(),
            Whereabouts::Lent { .. } => Vec::new(),
        }
    }

    pub fn time(&self) -> Duration {
        self.time
    }

    pub fn is_lent(&self) -> bool {
        matches!(self.job, Whereabouts::Lent { .. })
    }

    /// Gives the job away, in a wrapping that only counts its time and its output.
    pub fn lend(&mut self) -> Sliced {
        let (held_bytes, is_growing) = (self.held_bytes() - self.later.0.len(), self.is_growing());
        Sliced {
            job: std::mem::replace(&mut self.job, Whereabouts::Lent { held_bytes, is_growing }),
            ending: None,
            purpose: Purpose::Relay,
            time: Duration::ZERO,
            later: Default::default(),
            ..*self
        }
    }

    pub fn take_back(&mut self, lent: Sliced, output_bytes: usize) {
        (self.job, self.ending, self.time) = (lent.job, lent.ending, self.time + lent.time);
        if let Purpose::Reply { reply_bytes, .. } = &mut self.purpose {
            *reply_bytes += output_bytes;
        }
    }
}

impl Session {
    /// Whether its job must not get further ahead of its client.
    fn is_ahead(&self) -> bool {
        // As in `Input::most_output_bytes`, a client may send a whole pipeline before it reads.
        self.job.as_ref().is_some_and(|job| job.is_replying())
            && self.output.bytes.len() >= AHEAD_BYTES.max(self.input.unread().len())
    }
}

impl Worker {
    /// The turn of a session that has a job. Gives an attempt if its request is to be run again.
    #[inline(never)]
    pub(super) fn take_slice(&mut self, id: ConnectionId) -> Option<Attempt> {
        if self.sessions[id.0].job.as_ref().is_some_and(|sliced| sliced.is_lent()) {
            return None;
        }
        let must_pause = self.must_save_memory(id);
        let session = &mut self.sessions[id.0];
        if session.wait.is_none() && (must_pause || session.is_ahead()) {
            session.wait = Some(if must_pause { Wait::Node } else { Wait::Reader });
        }
        let misses = session.job.as_mut().filter(|_| session.wait.is_none())?.take_misses();
        if !misses.is_empty() {
            session.wait = Some(Wait::Flash(self.runner.park(Parked::Session(id), misses)));
            return None;
        }
        if self.lend_job(id) {
            return None;
        }
        let session = &mut self.sessions[id.0];
        let sliced = session.job.as_mut()?;
        sliced.slice(&self.node, &mut session.output.bytes);
        session.activity.last_active = self.runner.conditions.now;
        let Some(mut sliced) = session.job.take_if(|sliced| sliced.has_ended()) else {
            self.make_runnable(id);
            return None;
        };
        if sliced.is_broken() {
            self.readers.handle_job_end();
            self.abort(id);
            return None;
        }
        let (messages, records) = std::mem::take(&mut sliced.later);
        let caller = Caller::Client(session.state.client.id);
        let attempt = self.runner.conclude_job(*sliced, caller, &mut session.output.bytes);
        if !messages.is_empty() {
            records.into_iter().for_each(|seq| self.push(id, seq, |_, _| {}));
            self.push(id, Seq::NONE, |_, out| out.raw(&messages));
        }
        self.readers.handle_job_end();
        if attempt.is_none() {
            self.make_runnable(id);
        }
        attempt
    }
}
