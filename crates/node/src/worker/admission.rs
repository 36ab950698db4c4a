//! The checks on a session that has yet to log in, or whose user may not do everything.

use std::sync::atomic::Ordering::SeqCst;

use commands::{Categories, Error, Flags, Spec};
use keyspace::DbIndex;
use wire::{Request, parse_i64};

use super::session::{Session, State, Wait};
use super::{ConnectionId, Worker};
use crate::access::{DenialContext, NO_AUTH, Offence, PROTECTED, Standing};
use crate::channels::Topic;
use crate::diagnosis::Caller;
use crate::{Node, once};

/// What a client that has not logged in may have waiting, of requests and of replies.
pub(super) const STRANGER_BYTES: usize = 32 << 10;
const STRANGER_WORDS: i64 = 10;
const STRANGER_WORD_BYTES: i64 = 16 << 10;

pub(super) enum Admission {
    Granted,
    /// Only the users could tell, and they are not loaded.
    Undecided,
    Refused(Error, Option<Offence>),
}

impl State {
    pub(super) fn admission(&self, node: &Node, spec: &Spec, request: Request<'_>) -> Admission {
        let account = &self.login.account;
        match self.login.standing {
            Standing::Unknown => {
                // Enough to see how the loading goes, for a local client of a group that seems open.
                let categories = spec.categories();
                let is_harmless = spec.name == "info"
                    || (categories.contains(Categories::CONNECTION)
                        && !categories.contains(Categories::ADMIN)
                        && !is_login(spec, request)
                        && spec.name != "client|tracking");
                let seems_open = account.accepts(None)
                    && account.is_unrestricted
                    && node.settings().users.is_empty();
                match is_harmless
                    && spec.flags.contains(Flags::LOADING)
                    && seems_open
                    && !self.client.endpoints.is_remote
                {
                    true => Admission::Granted,
                    false => Admission::Undecided,
                }
            }
            Standing::Barred => Admission::Refused(PROTECTED, None),
            Standing::Stranger if spec.flags.contains(Flags::NO_AUTH) => Admission::Granted,
            Standing::Stranger => Admission::Refused(NO_AUTH, None),
            Standing::Provisional | Standing::Admitted => {
                let Err(denial) = account.user.check(spec, request, self.next_db()) else {
                    let wrapped = (spec.name == once::COMMAND.spec.name)
                        .then(|| once::wrapped(&node.commands, request).ok());
                    return wrapped.flatten().map_or(Admission::Granted, |(number, request)| {
                        self.admission(node, &node.commands.command(number).spec, request)
                    });
                };
                let context = match self.transaction.is_some() || self.is_in_exec {
                    true => DenialContext::Transaction,
                    false => DenialContext::Alone,
                };
                let error = match self.is_in_exec {
                    true => denial.error_in_transaction(spec, request),
                    false => denial.error("NOPERM ", &account.name, spec, request),
                };
                let object = denial.object(spec, request);
                Admission::Refused(
                    error,
                    Some(Offence::new(Some(denial.reason), context, object, &account.name)),
                )
            }
        }
    }

    /// The database in which its next command will run, after any SELECT that it has queued.
    fn next_db(&self) -> DbIndex {
        self.transaction.as_ref().and_then(|queued| queued.selected).unwrap_or(self.db)
    }

    /// False if the connection must close: its login has ended, or it listens to what it no longer may.
    #[cold]
    fn renew_login(&mut self, node: &Node) -> bool {
        let is_valid = self.login.renew(node, &self.client);
        let user = &self.login.account.user;
        let listens = self.is_subscriber() || self.is_monitor || self.tracking.is_some();
        let was_trusted = listens || self.transaction.is_some();
        is_valid
            && (self.login.is_in() || self.login.standing == Standing::Unknown || !was_trusted)
            && Topic::ALL.into_iter().zip(&self.subscriptions).all(|(topic, names)| {
                names.iter().all(|name| user.permits_channel(name, topic == Topic::Pattern))
            })
    }
}

pub(super) fn is_login(spec: &Spec, request: Request<'_>) -> bool {
    matches!(spec.name, "auth" | "mc.auth")
        || (spec.name == "hello" && request.iter().any(|word| word.eq_ignore_ascii_case(b"auth")))
}

impl Session {
    /// Logs a refusal under this session's name.
    pub(super) fn report(&mut self, node: &Node, offence: Offence) {
        self.publish_activity();
        offence.report(node, Caller::Client(self.state.client.id));
    }

    /// Closes a connection that has not logged in, and holds more than it needs to. If `is_dry`, its
    /// input is the start of one request.
    #[cold]
    pub(super) fn limit_stranger(&mut self, is_dry: bool) {
        let excess = is_dry.then(|| excess(self.input.unread())).flatten();
        // It may yet turn out to need no password. Meanwhile nothing more is read from it.
        if self.state.login.standing == Standing::Unknown
            && !matches!(self.wait, Some(Wait::Reader))
        {
            self.wait = self.wait.take().or(excess.map(|_| Wait::Node));
        } else if self.output.bytes.len() > STRANGER_BYTES {
            self.state.client.is_killed.store(true, SeqCst);
            self.abort();
        } else if let Some(what) = excess.filter(|_| !self.state.is_closing) {
            self.reply().error(format!("ERR Protocol error: unauthenticated {what} length"));
            (self.state.is_closing, self.input) = (true, Default::default());
        }
    }
}

/// Which of an unfinished request's lengths is more than a login needs.
fn excess(input: &[u8]) -> Option<&'static str> {
    let length = |rest: &[u8], marker| {
        let line = rest.strip_prefix(&[marker])?;
        let end = line.iter().position(|&byte| byte == b'\r')?;
        Some((parse_i64(&line[..end])?, end + 3))
    };
    if let Some((words, mut at)) = length(input, b'*') {
        if words > STRANGER_WORDS {
            return Some("multibulk");
        }
        while let Some((bytes, header)) = input.get(at..).and_then(|rest| length(rest, b'$')) {
            if !(0..=STRANGER_WORD_BYTES).contains(&bytes) {
                return Some("bulk");
            }
            at += header + bytes as usize + 2;
        }
    }
    (input.len() > STRANGER_BYTES).then_some("bulk")
}

impl Worker {
    /// Has every session go by the users as they are now.
    #[cold]
    pub(super) fn renew_logins(&mut self) {
        for id in Vec::from_iter(self.sessions.iter().map(|(id, _)| ConnectionId(id))) {
            self.renew_login(id);
        }
    }

    #[cold]
    pub(super) fn renew_login(&mut self, id: ConnectionId) {
        let session = &mut self.sessions[id.0];
        if !session.state.is_closing && !session.state.renew_login(&self.node) {
            self.close_after_replies(id);
        }
    }
}
