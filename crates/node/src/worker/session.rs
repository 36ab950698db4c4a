//! One connection: its buffers, what it has chosen, and what it waits for.

use std::collections::BTreeSet;
use std::sync::Arc;

use consensus::Moment;
use keyspace::{DbIndex, Seq, StagedString};
use wire::{Protocol, Reply, RequestParser};

use super::arrivals::Arrivals;
use super::gather::Gather;
use super::growth::Successor;
use super::output::{IDLE_BUFFER_BYTES, Output};
use super::parking::Rerun;
use super::schedule::Schedule;
use super::sliced::Sliced;
use super::timing::Timing;
use super::transaction::Transaction;
use super::{Exception, Notice};
use crate::access::Login;
use crate::clients::{Activity, Client};
use crate::control::SyncOptions;
use crate::peer::Watch;
use crate::tracking::TrackingMode;
use crate::{Node, Seat};

/// A session stops running requests when this much output is unsent, and stops reading when this
/// much input waits for something other than its client.
pub(super) const BACKLOG_BYTES: usize = 1 << 20;

/// Finishes a command that could not answer at once: it writes the reply and gives true.
pub(crate) type Pending = Box<dyn FnMut(&Node, &mut Reply<'_>) -> bool + Send>;

/// Why a session's next request is not being run.
pub(super) enum Wait {
    /// Something about the node keeps it from running; it is tried again when anything changes.
    Node,
    /// Its client has to read first.
    Reader,
    /// Its tenant is over a cap.
    Cap,
    Pending(Pending),
    /// What its next request needs is being read, for the party of this number.
    Flash(usize),
    /// Its requests are at the leader, as the order in this slot.
    Leader(usize),
    /// The reads in the first `input_bytes` may run here once `ticket` is readable.
    ReadIndex {
        seat: Seat,
        ticket: u64,
        input_bytes: usize,
    },
}

/// `CLIENT REPLY`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Replying {
    #[default]
    On,
    Off,
    /// Set by the command itself; it becomes `Skip` as that command ends.
    SkipNext,
    Skip,
}

/// What commands can see and change of a session.
pub(crate) struct State {
    pub client: Arc<Client>,
    pub login: Login,
    pub db: DbIndex,
    pub protocol: Protocol,
    pub replying: Replying,
    /// `READONLY`: a follower answers this session's reads itself.
    pub reads_locally: bool,
    /// By [`crate::channels::Topic`].
    pub subscriptions: [BTreeSet<Vec<u8>>; 3],
    pub tracking: Option<TrackingMode>,
    pub exception: Exception,
    pub is_monitor: bool,
    pub transaction: Option<Transaction>,
    pub watches: Vec<Watch>,
    /// Whether a transaction's commands are being run, which cannot wait.
    pub is_in_exec: bool,
    /// No more requests are run, and the connection closes once its replies are out.
    pub is_closing: bool,
    /// Whether the command that is pending waits for something that may never happen.
    pub may_wait_for_ever: bool,
    /// The last record that its replies depended on, here or, as a log index, at the leader.
    pub last_dependency: Seq,
    pub last_forwarded_index: u64,
    /// The group that those two are of.
    pub last_seat: Seat,
    pub sync_options: SyncOptions,
}

impl State {
    /// Whether something holds for its next command alone, which must then be run by itself.
    #[inline]
    pub(super) fn runs_singly(&self) -> bool {
        self.replying != Replying::On || self.exception != Exception::None
    }

    /// WAIT goes by the group that was last used.
    #[inline]
    pub(super) fn depend_on(&mut self, seat: Seat, record: Seq, index: u64) {
        if seat != self.last_seat {
            (self.last_seat, self.last_dependency, self.last_forwarded_index) =
                (seat, Seq::NONE, 0);
        }
        self.last_dependency = self.last_dependency.max(record);
        self.last_forwarded_index = self.last_forwarded_index.max(index);
    }

    /// Says whether the reply of the command that just ran is wanted.
    #[inline]
    pub(super) fn end_command(&mut self) -> bool {
        self.age_exception();
        let mode = self.replying;
        self.replying = match mode {
            Replying::SkipNext => Replying::Skip,
            Replying::Skip => Replying::On,
            other => other,
        };
        mode == Replying::On
    }
}

#[derive(Default)]
pub(super) struct Input {
    bytes: Vec<u8>,
    consumed: usize,
    successor: Successor,
}

impl Input {
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    /// How much output may be unsent before requests wait.
    ///
    /// A client that sends a whole pipeline before it reads must not be stopped, or both would wait
    /// for ever. So output may grow as big as the input behind it, which keeps memory in proportion
    /// to what the client has sent.
    #[inline]
    pub fn most_output_bytes(&self) -> usize {
        BACKLOG_BYTES.max(self.unread().len())
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if self.consumed > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.consumed));
            self.successor = Successor::default();
        }
        self.bytes.extend_from_slice(bytes);
        self.successor.keep_up(&mut self.bytes, bytes.len());
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
        if self.consumed == self.bytes.len() {
            (self.consumed, self.successor) = Default::default();
            self.bytes.clear();
            self.bytes.shrink_to(IDLE_BUFFER_BYTES);
        }
    }
}

pub(super) struct Session {
    pub state: State,
    pub input: Input,
    pub arrivals: Arrivals,
    pub parser: RequestParser,
    pub output: Output,
    pub wait: Option<Wait>,
    /// While it has one, each of its turns is a slice of that.
    pub job: Option<Box<Sliced>>,
    /// What has been copied so far of the long string in its next request.
    pub staged: Option<Box<StagedString>>,
    pub rerun: Rerun,
    /// Since when a read has waited for a follower to be allowed to answer it.
    pub read_waiting_since: Option<Moment>,
    /// How much of the input arrived before a read index that has been reached, in each group.
    pub readable: Vec<(Seat, usize)>,
    /// Where its last turn ended, and its job belongs.
    pub seat: Seat,
    /// Since when its next request has found no group to run in.
    pub unrouted_since: Option<Moment>,
    pub gather: Option<Box<Gather>>,
    /// How much of it monitors have been shown.
    pub shown_bytes: usize,
    /// The invalidations that its order has caused.
    pub notices_after_reply: Vec<(Notice, Seq)>,
    /// Whether the leader has said that its order waits for a key.
    pub is_blocked: bool,
    /// The client will send nothing more.
    pub is_input_ended: bool,
    pub activity: Activity,
    pub schedule: Schedule,
    pub timing: Timing,
    /// Which of the worker's lists it is on.
    pub is_runnable: bool,
    pub is_watched: bool,
    pub is_changed: bool,
}

impl Session {
    pub fn new(node: &Node, client: Arc<Client>) -> Session {
        let (activity, protocol) = (*client.activity.lock(), client.endpoints.protocol);
        Session {
            state: State {
                login: Login::new(node, &client),
                client,
                db: DbIndex::FIRST,
                protocol,
                replying: Replying::On,
                reads_locally: false,
                subscriptions: Default::default(),
                tracking: None,
                exception: Exception::None,
                is_monitor: false,
                transaction: None,
                watches: Vec::new(),
                is_in_exec: false,
                is_closing: false,
                may_wait_for_ever: false,
                last_dependency: Seq::NONE,
                last_forwarded_index: 0,
                last_seat: Seat::ROOT,
                sync_options: SyncOptions::default(),
            },
            input: Input::default(),
            arrivals: Arrivals::default(),
            parser: RequestParser::new(protocol),
            output: Output::default(),
            wait: None,
            job: None,
            staged: None,
            rerun: Rerun::default(),
            read_waiting_since: None,
            readable: Vec::new(),
            seat: Seat::ROOT,
            unrouted_since: None,
            gather: None,
            shown_bytes: 0,
            notices_after_reply: Vec::new(),
            is_blocked: false,
            is_input_ended: false,
            activity,
            schedule: Schedule::default(),
            timing: Timing::default(),
            is_runnable: false,
            is_watched: false,
            is_changed: false,
        }
    }

    pub fn reply(&mut self) -> Reply<'_> {
        Reply::new(&mut self.output.bytes, self.state.protocol)
    }

    pub fn consume(&mut self, bytes: usize) {
        self.input.consume(bytes);
        self.staged.take_if(|_| bytes > 0);
        self.arrivals.keep_last(self.input.unread().len());
        self.shown_bytes = self.shown_bytes.saturating_sub(bytes);
        self.readable
            .iter_mut()
            .for_each(|(_, readable)| *readable = readable.saturating_sub(bytes));
        self.unrouted_since.take_if(|_| bytes > 0);
    }

    /// Closes the connection after what may be sent. Its client learns nothing about the rest.
    pub fn abort(&mut self) {
        self.output.abandon();
        self.state.is_closing = true;
        (self.wait, self.job, self.staged) = (None, None, None);
        self.timing = Timing::default();
        self.input = Input::default();
    }

    /// Whether it waits for something that only a look at the node will show.
    #[inline]
    pub fn needs_watching(&self) -> bool {
        self.output.is_held()
            || !matches!(self.wait, None | Some(Wait::Reader | Wait::Leader(_) | Wait::Flash(_)))
    }

    pub fn publish_activity(&mut self) {
        let activity = &mut self.activity;
        activity.db = self.state.db.number().unwrap_or_default();
        activity.protocol = self.state.protocol;
        activity.reads_locally = self.state.reads_locally;
        activity.subscriptions = self.state.subscriptions.each_ref().map(BTreeSet::len);
        activity.queued_commands = self.state.transaction.as_ref().map(|queued| queued.count);
        (activity.tracking, activity.is_monitor) = (self.state.tracking, self.state.is_monitor);
        activity.watched_keys = self.state.watches.len();
        activity.is_blocked = self.is_blocked || matches!(self.wait, Some(Wait::Pending(_)));
        activity.is_blocked_on_keys = self.is_blocked;
        activity.input_bytes = self.input.unread().len();
        activity.output_bytes = self.output.bytes.len();
        *self.state.client.activity.lock() = *activity;
    }
}
