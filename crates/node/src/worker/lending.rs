//! A worker that has others waiting lends a session's job to one that is idle, for a few slices.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use consensus::Moment;
use keyspace::Miss;

use super::overload::Turn;
use super::parking::Parked;
use super::run_queue::{Length, Ticket, with_time};
use super::schedule::Task;
use super::session::Wait;
use super::sliced::{AHEAD_BYTES, Sliced};
use super::{ConnectionId, Mail, Post, Worker};
use crate::access::Account;
use crate::clients::Client;
use crate::tenant::Amounts;

/// After this many a job goes home, where its client may have left.
const MOST_SLICES: u32 = 16;

pub(crate) struct Loan {
    client: Arc<Client>,
    account: Arc<Account>,
    sliced: Sliced,
    output: Vec<u8>,
    slices: u32,
    /// What it needs from flash, which its own worker loads.
    misses: Vec<Miss>,
}

impl Worker {
    /// Says whether the session's job has gone to another worker.
    pub(super) fn lend_job(&mut self, id: ConnectionId) -> bool {
        // During a stop, the other may be gone.
        if self.queue.is_empty() || self.node.is_closing.load(SeqCst) {
            return false;
        }
        let (me, workers) = (self.runner.worker, self.node.workers());
        let mut others = (1..workers).map(|distance| &self.node.posts[(me + distance) % workers]);
        let session = &mut self.sessions[id.0];
        let Some(sliced) = session.job.as_mut().filter(|sliced| !sliced.has_ended()) else {
            return false;
        };
        let claim = |post: &&Post| post.is_idle.load(Relaxed) && post.is_idle.swap(false, Relaxed);
        let Some(borrower) = others.find(claim) else { return false };
        let (client, account) = (session.state.client.clone(), session.state.login.account.clone());
        let loan = Loan {
            client,
            account,
            sliced: sliced.lend(),
            output: Vec::new(),
            slices: 0,
            misses: Vec::new(),
        };
        borrower.mailbox.send(Mail::Loan(Box::new(loan)));
        true
    }

    /// Takes another worker's job, or takes one of its own back.
    pub(super) fn handle_loan(&mut self, loan: Box<Loan>) {
        if loan.client.worker != self.runner.worker {
            return self.queue.push(&loan.account.clone(), Task::Loan(loan), Length::Long);
        }
        let id = loan.client.connection;
        if let Some(session) = self.sessions.get_mut(id.0)
            && Arc::ptr_eq(&session.state.client, &loan.client)
            && let Some(sliced) = session.job.as_mut().filter(|sliced| sliced.is_lent())
        {
            sliced.take_back(loan.sliced, loan.output.len());
            session.output.bytes.extend_from_slice(&loan.output);
            if !loan.misses.is_empty() {
                self.runner.take_seat(session.seat);
                self.runner.turn = Turn::default();
                session.wait =
                    Some(Wait::Flash(self.runner.park(Parked::Session(id), loan.misses)));
                self.queue.charge(&loan.account, self.runner.turn.spent);
            }
            self.mark_changed(id);
            self.make_runnable(id);
        }
    }

    /// Gives the time at which the turn ended.
    pub(super) fn give_loan_turn(
        &mut self,
        mut loan: Box<Loan>,
        ticket: Ticket,
        began: Moment,
    ) -> Moment {
        loan.sliced.slice(&self.node, &mut loan.output);
        (loan.slices, loan.misses) = (loan.slices + 1, loan.sliced.take_misses());
        let ended = self.node.host.now();
        self.queue.end_turn(ticket, with_time(Amounts::default(), ended.since(began)));
        let is_due = loan.slices == MOST_SLICES
            || loan.output.len() >= AHEAD_BYTES
            || !loan.misses.is_empty();
        match loan.sliced.has_ended() || is_due || !self.queue.is_empty() {
            true => self.node.posts[loan.client.worker].mailbox.send(Mail::Loan(loan)),
            false => self.handle_loan(loan),
        }
        ended
    }
}
