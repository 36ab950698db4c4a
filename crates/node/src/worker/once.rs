//! The leader's side of [ONCE](crate::once).

use commands::{Call, Error, Ran};
use keyspace::{Db, DbIndex};
use wire::{Batch, Reply, Request};

use super::executor::Executor;
use super::runner::Plan;
use crate::Node;
use crate::access::Author;
use crate::control::Action;
use crate::once::{self, Recalled, Token};
use crate::peer::{Order, Purpose, Watch};

/// A bigger reply is not kept.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// The errors by which a command says that it has not begun, and may be tried again.
const REFUSALS: [&[u8]; 4] = [b"-OOM ", b"-MISCONF ", b"-NOSCRIPT ", b"-ERR Function not found"];

const NOT_KEPT: &str =
    "ERR The command ran under this ONCE token, and its reply was too big to keep";

impl Watch {
    /// How EXEC carries its token. No client can watch that database, and a leader of a version
    /// without ONCE finds the key changed, and runs nothing.
    pub(super) fn on_token(token: &[u8]) -> Watch {
        Watch { db: DbIndex::SYSTEM, key: token.to_vec(), token: 0 }
    }

    pub(super) fn is_on_token(&self) -> bool {
        self.db == DbIndex::SYSTEM
    }
}

/// The tokens of an order, by the place of their requests. A transaction's is at the first.
#[derive(Default)]
pub(super) struct Tokens(Vec<(usize, Result<Token, Error>)>);

impl Tokens {
    pub fn of(node: &Node, order: &Order, batch: &Batch, plans: &[Plan]) -> Tokens {
        let table = &node.commands;
        let request = |index| batch.request(index, &order.requests);
        let user = match &order.author {
            Author::User(name, _) | Author::Claimant(name, _) => &name[..],
            Author::Node => b"",
        };
        let new = |token, requests: &[Request<'_>]| {
            let key = requests.iter().find_map(|&request| {
                let keys = table.command(table.resolve(request).ok()?).spec.keys;
                request.get(keys.iter().flat_map(|keys| keys.positions(request)).next()?)
            });
            let (setting, is_cluster) =
                ((order.db, order.protocol), node.settings().cluster_enabled);
            Token::new((user, token), setting, requests.iter().copied(), key, is_cluster)
        };
        if let Purpose::Exec(watches) = &order.purpose {
            let Some(watch) = watches.iter().find(|it| it.is_on_token()) else {
                return Tokens::default();
            };
            // Its own name sets it apart from its one command, whose reply has another form.
            let mut exec = Batch::default();
            let requests = (0..plans.len()).map(request).chain([exec.push(["exec"])]);
            return Tokens(vec![(0, new(&watch.key, &Vec::from_iter(requests)))]);
        }
        let is_once = |&index: &usize| {
            let command = plans[index].command.as_ref().map(|&number| table.command(number));
            command.is_ok_and(|it| matches!(it.handler, Some(Action::Once)))
        };
        let token = |request| new(once::token_of(request), &[once::wrapped(table, request)?.1]);
        Tokens(
            (0..plans.len()).filter(is_once).map(|index| (index, token(request(index)))).collect(),
        )
    }

    pub fn at(&self, index: usize) -> Option<&Result<Token, Error>> {
        let found = self.0.binary_search_by_key(&index, |&(index, _)| index);
        found.ok().map(|at| &self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Token> {
        self.0.iter().filter_map(|(_, token)| token.as_ref().ok())
    }
}

impl Executor<'_> {
    /// The reply that a token has, if it has one. An error means that nothing may run.
    pub fn recall(
        &self,
        token: &Result<Token, Error>,
        db: &mut Db<'_>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let number = self.node.commands.named(b"once").expect("it is declared");
        let reply =
            match token.as_ref().map_err(Error::clone)?.recall(db, &self.conditions.settings)? {
                Recalled::Reply(reply) => Some(reply),
                Recalled::Nothing => {
                    self.conditions.admit(&once::COMMAND.spec, self.node, db)?;
                    None
                }
            };
        self.tallies[number].add_call();
        Ok(reply)
    }

    /// `flags` go before the error that stands for a `reply` that is too big.
    pub fn remember(&self, token: &Token, reply: &[u8], flags: &[u8], db: &mut Db<'_>) {
        let settings = &self.conditions.settings;
        if reply.len() <= MAX_REPLY_BYTES.min(self.conditions.reply_limit_bytes()) {
            token.remember(db, reply, settings);
        } else {
            token.remember(db, &[flags, b"-", NOT_KEPT.as_bytes(), b"\r\n"].concat(), settings);
        }
        self.conditions.account(&once::COMMAND.spec, token.stripes(db.seed()), db);
    }

    /// Runs what a ONCE wraps, whole, unless its token has a reply.
    pub fn run_once(
        &mut self,
        token: &Result<Token, Error>,
        (number, call, request): (usize, &Call, Request<'_>),
        db: &mut Db<'_>,
        out: &mut Reply<'_>,
    ) -> Ran {
        let token = match (self.recall(token, db), token) {
            (Ok(None), Ok(token)) => token,
            (Ok(reply), _) => {
                out.raw(&reply.unwrap_or_default());
                return Ran::Done;
            }
            (Err(refusal), _) => return self.reject(number, &refusal, request, out),
        };
        let (start, changes) = (out.position(), db.counters().changes);
        let may_slice = std::mem::take(&mut self.may_slice);
        let ran = self.run(number, call, request, db, out);
        self.may_slice = may_slice;
        let reply = out.since(start);
        let was_refused = db.counters().changes == changes
            && REFUSALS.iter().any(|refusal| reply.starts_with(refusal));
        match ran {
            Ran::Missed => {}
            _ if was_refused => {}
            // What was written of it is not whole.
            _ if out.has_overflowed() => {
                self.remember(token, format!("-{NOT_KEPT}\r\n").as_bytes(), b"", db)
            }
            _ => self.remember(token, reply, b"", db),
        }
        ran
    }
}
