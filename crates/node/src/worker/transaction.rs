//! A session's side of MULTI and WATCH. The commands wait here, and go to the leader with EXEC.

use std::collections::BTreeSet;

use commands::{Command, Error, Flags};
use keyspace::DbIndex;
use keyspace::codec::Reader;
use wire::{Batch, Request, RequestParser, encode_request};

use super::admission::Admission;
use super::reach::Reach;
use super::runner::Runner;
use super::session::{Session, State};
use super::turn::run_control;
use crate::control::Action;
use crate::peer::Watch;

#[derive(Default)]
pub(crate) struct Transaction {
    /// In RESP.
    pub(super) requests: Vec<u8>,
    pub count: usize,
    /// Whether a command was refused, which dooms the rest.
    pub(super) is_doomed: bool,
    pub(super) may_write: bool,
    pub(super) has_scripts: bool,
    pub(super) changes_users: bool,
    /// By the last SELECT among them.
    pub(super) selected: Option<DbIndex>,
    /// In a cluster, that of their keys.
    pub(super) reach: Reach,
}

impl Transaction {
    pub(super) fn queue(
        &mut self,
        command: &Command<Action>,
        request: Request<'_>,
    ) -> Result<(), Error> {
        if command.spec.flags.contains(Flags::NO_MULTI) {
            return Err(format!(
                "ERR Command '{}' not allowed inside a transaction",
                command.spec.name
            )
            .into());
        }
        encode_request(&mut self.requests, request.iter());
        self.count += 1;
        self.may_write |= command.spec.may_write();
        self.has_scripts |= command.handler.is_some_and(Action::is_script);
        self.changes_users |= matches!(command.handler, Some(Action::Users(_)));
        Ok(())
    }

    /// Writes the reply of EXEC from the leader's, and runs the commands that concern only this
    /// node in their places.
    pub(super) fn conclude(self, replies: &[u8], runner: &mut Runner, session: &mut Session) {
        let (node, mut replies) = (runner.node.clone(), Reader(replies));
        if replies.flag() != Ok(true) {
            return session.output.bytes.extend_from_slice(replies.0);
        }
        let batch = parse(&self.requests);
        session.reply().array(batch.len());
        session.state.is_in_exec = true;
        for request in (0..batch.len()).map(|index| batch.request(index, &self.requests)) {
            let number = node.commands.resolve(request).expect("it was queued");
            let command = node.commands.command(number);
            match command.handler {
                Some(Action::Control(control)) => {
                    match session.state.admission(node.root(), &command.spec, request) {
                        Admission::Refused(error, offence) => {
                            offence.into_iter().for_each(|offence| session.report(&node, offence));
                            session.reply().error(error.text());
                        }
                        _ => run_control(number, control, request, runner, session),
                    }
                }
                _ => session.output.bytes.extend_from_slice(
                    replies.bytes().unwrap_or(b"-ERR the leader gave no reply\r\n"),
                ),
            }
        }
        session.state.is_in_exec = false;
    }
}

impl State {
    /// Takes the transaction, and ends the watches with it.
    pub fn end_transaction_if(&mut self, is_over: bool) -> Option<Transaction> {
        self.transaction.take_if(|_| is_over).inspect(|_| self.watches = Vec::new())
    }

    /// A key that is watched already keeps its earlier token.
    pub(super) fn add_watches(&mut self, request: &[u8], tokens: &[u8]) {
        let (batch, mut tokens) = (parse(request), Reader(tokens));
        let keys = batch.request(0, request).skip(1).iter();
        let new = Vec::from_iter(keys.map(|key| (key, tokens.number().unwrap_or_default())));
        let mut known = BTreeSet::from_iter(
            self.watches.iter().filter(|w| w.db == self.db).map(|w| w.key.as_slice()),
        );
        let new = Vec::from_iter(new.into_iter().filter(|(key, _)| known.insert(key)));
        self.watches.extend(new.into_iter().map(|(key, token)| Watch {
            db: self.db,
            key: key.to_vec(),
            token,
        }));
    }

    /// What it holds for a transaction, which counts as unanswered input.
    pub(super) fn transaction_bytes(&self) -> usize {
        let watched: usize =
            self.watches.iter().map(|watch| size_of::<Watch>() + watch.key.len()).sum();
        watched + self.transaction.as_ref().map_or(0, |queued| queued.requests.len())
    }
}

fn parse(requests: &[u8]) -> Batch {
    let mut batch = Batch::default();
    RequestParser::default()
        .parse(requests, usize::MAX, &mut batch)
        .expect("this node encoded them");
    batch
}
