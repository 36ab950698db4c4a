//! Takes what Raft has ready: hands entries to the writer, and holds each message until what it
//! vouches for is on disk.

use std::collections::VecDeque;

use raft::Ready;
use raft::prelude::{EntryType, Message as RaftMessage, MessageType};
use storage::HardState;

use super::Replica;
use crate::entries::decode_membership;
use crate::message::Body;
use crate::probe::{self, Bug};
use crate::raft_store::from_raft;
use crate::writer::{DiskEvent, Event, Job};
use crate::{Moment, NodeId, Result};

/// An idle log gets an empty batch after this long. It vouches for the batch before it, whose
/// damage is then reported and not taken for a torn write.
const SEAL_AFTER_TICKS: u32 = 10;

struct Unsynced {
    /// The write that it waits for.
    ticket: u64,
    /// Raft's number for it, if it comes from Raft.
    ready: Option<u64>,
    term: u64,
    messages: Vec<RaftMessage>,
}

pub(super) struct Persist {
    last_ticket: u64,
    unsynced: VecDeque<Unsynced>,
    /// The writes under way, and when each was begun.
    writes: VecDeque<(u64, Moment)>,
    synced_term: u64,
    /// Ticks since the last batch with entries, until it is sealed.
    unsealed_ticks: Option<u32>,
    /// The commit index that followers were last told in full.
    announced_commit: u64,
    expects_more: bool,
}

impl Persist {
    pub fn new(stored: HardState) -> Persist {
        Persist {
            last_ticket: 0,
            unsynced: VecDeque::new(),
            writes: VecDeque::new(),
            synced_term: stored.term,
            unsealed_ticks: None,
            announced_commit: 0,
            expects_more: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.unsynced.is_empty()
    }

    /// When the oldest write that is under way was begun.
    pub fn waiting_since(&self) -> Option<Moment> {
        self.writes.front().map(|&(_, begun)| begun)
    }
}

impl Replica {
    /// Acts on everything that was handled or proposed. After an error the node must stop.
    pub fn advance(&mut self, now: Moment) -> Result {
        loop {
            self.notice_role();
            self.advance_reads(now);
            self.announce_commit();
            if !self.raw.has_ready() {
                self.campaign_if_due();
                if !self.raw.has_ready() {
                    break;
                }
                self.notice_role();
            }
            let ready = self.raw.ready();
            self.take_ready(ready, now)?;
        }
        self.advance_catch_up();
        Ok(())
    }

    pub fn handle_disk(&mut self, DiskEvent(event): DiskEvent, now: Moment) {
        match event {
            Event::Synced { ticket, written } => {
                let mut window = self.entries.window();
                written
                    .into_iter()
                    .for_each(|(position, location)| window.locate(position, location));
                drop(window);
                if let Some(begun) = self.persist.waiting_since() {
                    self.checkup.note_sync(now.since(begun));
                }
                while self.persist.writes.pop_front_if(|(next, _)| *next <= ticket).is_some() {}
                while let Some(done) =
                    self.persist.unsynced.pop_front_if(|next| next.ticket <= ticket)
                {
                    self.finish(done, now);
                }
            }
            Event::Adopted { checkpoint, first_index } => {
                self.handle_adopted(checkpoint, first_index)
            }
            Event::Fetched { first, entries, context } => {
                self.handle_fetched(first, entries, context)
            }
            Event::ChunkRead { to, checkpoint, offset, data } => {
                self.handle_chunk_read(to, checkpoint, offset, data)
            }
            Event::ChunkStored { offered, bytes } => self.handle_chunk_stored(offered, bytes),
            Event::Downloaded { offered, copy } => self.handle_downloaded(offered, copy),
        }
    }

    /// Ends the log with an empty batch, and says whether all of it is now on disk.
    pub fn seal(&mut self, now: Moment) -> bool {
        if self.persist.unsealed_ticks.take().is_some() {
            self.write(Vec::new(), now);
            let (ticket, term) = (self.persist.last_ticket, self.term());
            self.persist.unsynced.push_back(Unsynced {
                ticket,
                ready: None,
                term,
                messages: Vec::new(),
            });
        }
        self.persist.is_idle()
    }

    pub(super) fn tick_seal(&mut self, now: Moment) {
        self.persist.unsealed_ticks = self.persist.unsealed_ticks.map(|ticks| ticks + 1);
        // With a ready outstanding, the hard state may be ahead of what the writer was given.
        if self.persist.unsealed_ticks >= Some(SEAL_AFTER_TICKS) && !self.raw.has_ready() {
            self.seal(now);
        }
    }

    /// While more entries are about to be proposed, followers learn of commits with those.
    pub fn expect_more(&mut self, expects_more: bool) {
        self.persist.expects_more = expects_more;
    }

    /// Under load each append carries the commit index. The last one of a burst needs a message.
    fn announce_commit(&mut self) {
        let committed = self.committed();
        if self.is_leader()
            && !self.persist.expects_more
            && committed == self.last_index()
            && committed > self.persist.announced_commit
        {
            self.persist.announced_commit = committed;
            self.raw.raft.bcast_append();
        }
    }

    fn take_ready(&mut self, mut ready: Ready, now: Moment) -> Result {
        if !ready.snapshot().is_empty() {
            self.install_checkpoint();
        }
        if ready.must_sync() {
            let entries: Vec<_> = ready.entries().iter().map(from_raft).collect();
            let mut window = self.entries.window();
            entries.iter().for_each(|entry| window.push(entry));
            drop(window);
            self.write(entries, now);
            self.persist.unsealed_ticks = Some(0);
        }
        // A leader's messages need not wait for its entries, nor a heartbeat's answer for anything,
        // once the term is on disk: after a crash the node must not lead the same term again.
        let is_term_synced = self.persist.synced_term == self.term();
        let mut messages = Vec::new();
        let leaders = ready.take_messages().into_iter().map(|message| (message, true));
        let others = ready.take_persisted_messages().into_iter().map(|message| (message, false));
        for (message, is_leaders) in leaders.chain(others) {
            match is_term_synced
                && (is_leaders
                    || message.msg_type == MessageType::MsgHeartbeatResponse
                    || probe::is_planted(Bug::AckBeforeSync))
            {
                true => self.send_raft(message, now),
                false => messages.push(message),
            }
        }
        let committed = ready.take_committed_entries();
        let (ticket, term) = (self.persist.last_ticket, self.term());
        let unsynced = Unsynced { ticket, ready: Some(ready.number()), term, messages };
        let must_wait = ready.must_sync() || !self.persist.is_idle();
        self.raw.advance_append_async(ready);
        if must_wait {
            self.persist.unsynced.push_back(unsynced)
        } else {
            self.finish(unsynced, now)
        }

        for entry in committed.iter().filter(|entry| entry.entry_type != EntryType::EntryNormal) {
            self.apply_membership(decode_membership(&entry.context)?, entry.index);
            // The next batch records that it has committed. A member that forgot this would wait
            // for the votes of the former members, or not know that it has one itself.
            self.persist.unsealed_ticks = Some(SEAL_AFTER_TICKS);
        }
        if let Some(last) = committed.last() {
            self.raw.advance_apply_to(last.index);
        }
        Ok(())
    }

    pub(super) fn hard_state(&self) -> HardState {
        HardState { term: self.term(), vote: self.raw.raft.vote, commit: self.committed() }
    }

    fn write(&mut self, entries: Vec<storage::Entry>, now: Moment) {
        self.persist.last_ticket += 1;
        let (ticket, hard_state) = (self.persist.last_ticket, self.hard_state());
        self.persist.writes.push_back((ticket, now));
        self.wiring.jobs.send(Job::Append { ticket, entries, hard_state });
    }

    fn finish(&mut self, done: Unsynced, now: Moment) {
        self.persist.synced_term = done.term;
        if let Some(number) = done.ready {
            self.raw.on_persist_ready(number);
        }
        // An installed checkpoint counts as applied once it is on disk.
        let (base, log) = (self.entries.window().base.index, &self.raw.raft.raft_log);
        if log.applied < base && base <= log.persisted {
            self.raw.advance_apply_to(base);
        }
        done.messages.into_iter().for_each(|message| self.send_raft(message, now));
    }

    fn send_raft(&mut self, mut message: RaftMessage, now: Moment) {
        let to = NodeId(message.to);
        if message.msg_type == MessageType::MsgSnapshot {
            return self.begin_offer(to, message.get_snapshot().get_metadata().index);
        }
        if message.msg_type == MessageType::MsgHeartbeat && self.is_resting(to, now) {
            return;
        }
        Replica::stamp(&mut message, now);
        self.send(to, Body::Raft(Box::new(message)));
    }
}
