//! What the leader lets an order do. It goes by its own users, which may be newer than the origin's.

use std::sync::Arc;

use acl::PasswordHash;
use commands::{Error, Spec};
use keyspace::DbIndex;
use keyspace::codec::{Malformed, Put, Reader};
use wire::Request;

use super::{Account, DenialContext, NO_AUTH, Offence, Users};
use crate::Node;
use crate::diagnosis::Caller;

/// Whose order it is.
#[derive(Clone, Debug)]
pub(crate) enum Author {
    /// The node's own, which runs no command.
    Node,
    /// A user's name and generation.
    User(Arc<[u8]>, u64),
    /// A user's name and any password that was given, from a provisional login.
    Claimant(Arc<[u8]>, Option<PasswordHash>),
}

impl Author {
    /// None if its login has ended.
    pub fn account<'a>(&self, users: &'a Users) -> Option<&'a Arc<Account>> {
        match self {
            Author::Node => None,
            Author::Claimant(name, password) => {
                users.accounts.get(name).filter(|account| account.accepts(*password))
            }
            Author::User(name, generation) => {
                users.accounts.get(name).filter(|account| account.generation == *generation)
            }
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Author::Node => out.push(0),
            Author::User(name, generation) => {
                out.push(1);
                out.put_bytes(name);
                out.put_number(*generation);
            }
            Author::Claimant(name, password) => {
                out.push(2);
                out.put_bytes(name);
                out.put_bytes(password.map(|hash| hash.to_string()).unwrap_or_default().as_bytes());
            }
        }
    }

    pub fn decode(reader: &mut Reader<'_>) -> Result<Author, Malformed> {
        Ok(match reader.byte()? {
            0 => Author::Node,
            1 => Author::User(reader.bytes()?.into(), reader.number()?),
            2 => Author::Claimant(reader.bytes()?.into(), PasswordHash::parse(reader.bytes()?)),
            _ => return Err(Malformed),
        })
    }
}

/// The limits of an author who may not do everything.
#[derive(Clone)]
pub(crate) struct Permit {
    node: Arc<Node>,
    /// None if the author's login has ended.
    account: Option<Arc<Account>>,
    caller: Caller,
}

impl Permit {
    /// None if there are no limits.
    pub fn of(author: &Author, users: &Users, node: &Arc<Node>, caller: Caller) -> Option<Permit> {
        let account = author.account(users);
        let is_limited = account.is_none_or(|account| !account.is_unrestricted);
        is_limited.then(|| Permit { node: node.clone(), account: account.cloned(), caller })
    }

    /// A denial enters the log.
    pub fn check(
        &self,
        spec: &Spec,
        request: Request<'_>,
        db: DbIndex,
        context: DenialContext,
    ) -> Result<(), Error> {
        let Account { name, user, .. } = &**self.account.as_ref().ok_or(NO_AUTH)?;
        let Err(denial) = user.check(spec, request, db) else { return Ok(()) };
        Offence::new(Some(denial.reason), context, denial.object(spec, request), name)
            .report(&self.node, self.caller);
        Err(match context {
            DenialContext::Alone => denial.error("NOPERM ", name, spec, request),
            DenialContext::Transaction => denial.error_in_transaction(spec, request),
            DenialContext::Script => {
                denial.error("ERR ACL failure in script: ", name, spec, request)
            }
        })
    }
}

impl scripts::Guard for Permit {
    fn admit(&self, spec: &Spec, request: Request<'_>, db: DbIndex) -> Result<(), Error> {
        self.check(spec, request, db, DenialContext::Script)
    }

    fn would_admit(&self, request: Request<'_>, db: DbIndex) -> bool {
        let table = &self.node.commands;
        let number = table.resolve(request).ok().or_else(|| table.named(request.get(0)?));
        let permits = |(account, number): (&Arc<Account>, usize)| {
            account.user.check(&table.command(number).spec, request, db).is_ok()
        };
        self.account.as_ref().zip(number).is_some_and(permits)
    }
}
