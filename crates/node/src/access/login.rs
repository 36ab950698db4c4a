//! Who a connection is.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use acl::PasswordHash;
use commands::{Error, Result, Spec};
use keyspace::DbIndex;
use wire::Request;

use super::{Account, Author, DenialContext, Offence, Users, first_ticket, is_readable};
use crate::Node;
use crate::clients::Client;
use crate::diagnosis::Caller;

pub(crate) const NO_AUTH: Error = Error::new("NOAUTH Authentication required.");
pub(crate) const PROTECTED: Error = Error::new(
    "DENIED Running in protected mode: the default user has no password, so only connections from \
     this machine are served. Set requirepass, or on a network that you trust, protected-mode no.",
);
const WRONG_PASSWORD: Error =
    Error::new("WRONGPASS invalid username-password pair or user is disabled.");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// The users are not loaded yet.
    Unknown,
    /// It has to log in.
    Stranger,
    /// Protected mode keeps it out.
    Barred,
    /// It is let in by a node that may be behind its group. The leader checks it again with each
    /// order, and so does the node once it has caught up.
    Provisional,
    /// It has logged in, or did not have to. That lasts even if the password changes.
    Admitted,
}

pub(crate) struct Login {
    pub standing: Standing,
    /// The default user's, unless it has logged in as another.
    pub account: Arc<Account>,
    /// Whether it may do everything, so that its requests need no look.
    pub is_free: bool,
    /// Whether it may be the cause of the next change to the users.
    pub is_changing_users: bool,
    /// Whether the node has caught up for the login that is about to run.
    pub has_awaited_users: bool,
    /// What it logged in with.
    password: Option<PasswordHash>,
    /// It is no longer provisional once reads with this ticket may run.
    ticket: u64,
    /// Of the users that it goes by; none while it has to be looked at anyway.
    edition: u64,
}

impl Login {
    pub fn new(node: &Node, client: &Client) -> Login {
        let (users, standing) = (node.access.users(), Standing::Unknown);
        let account = users.default_account().clone();
        let mut login = Login {
            standing,
            account,
            is_free: false,
            is_changing_users: false,
            has_awaited_users: false,
            password: None,
            ticket: first_ticket(node),
            edition: 0,
        };

        login.renew(node, client);
        login
    }

    #[inline]
    pub fn is_as_of(&self, edition: u64) -> bool {
        self.edition == edition
    }

    /// Whether it has shown a right to take up memory.
    #[inline]
    pub fn is_in(&self) -> bool {
        matches!(self.standing, Standing::Provisional | Standing::Admitted)
    }

    /// Whose turns it takes. A stranger must neither spend the default user's, nor wait for them.
    #[inline]
    pub fn payer<'a>(&'a self, strangers: &'a Account) -> &'a Account {
        if self.is_in() { &self.account } else { strangers }
    }

    /// Goes by the present users. False if its login has been ended.
    pub fn renew(&mut self, node: &Node, client: &Client) -> bool {
        // In this order: the users must be at least as new as what is known of them.
        let is_ready = node.access.is_ready(node);
        let is_current =
            is_ready && (self.standing == Standing::Admitted || is_readable(node, self.ticket));
        let users = node.access.users();
        let Some(account) = users.accounts.get(&self.account.name) else { return false };
        // Whoever turns off its own user can still turn it on again.
        let is_own_change =
            users.edition != self.edition && std::mem::take(&mut self.is_changing_users);
        let is_barred = || {
            client.endpoints.is_remote
                && node.settings().protected_mode
                && users.default_account().accepts(None)
        };
        self.standing = match self.standing {
            Standing::Admitted if account.generation == self.account.generation => {
                Standing::Admitted
            }
            Standing::Admitted if is_own_change => Standing::Admitted,
            Standing::Admitted => return false,
            _ if !is_ready => Standing::Unknown,
            _ if !account.accepts(self.password) && self.password.is_some() => return false,
            _ if !account.accepts(self.password) => Standing::Stranger,
            _ if is_barred() && self.password.is_none() => Standing::Barred,
            _ if is_current => Standing::Admitted,
            _ => Standing::Provisional,
        };
        self.account = account.clone();
        self.settle(&users, client);
        true
    }

    /// `command` is what the client called it.
    pub fn log_in(
        &mut self,
        node: &Node,
        client: &Client,
        (name, password): (&[u8], &[u8]),
        command: &[u8],
    ) -> Result {
        let (users, password) = (node.access.users(), Some(PasswordHash::of(password)));
        let account = users.accounts.get(name).filter(|account| account.accepts(password));
        let is_heard = !matches!(self.standing, Standing::Unknown | Standing::Barred);
        let Some(account) = account.filter(|_| is_heard) else {
            node.access.throttle.lock().add_failure(&client.endpoints.remote, node.host.now());
            // A name that is no user's may be a password in the wrong place.
            let name = if users.accounts.contains_key(name) { name } else { b"(unknown)" };
            Offence::new(None, DenialContext::Alone, command, name)
                .report(node, Caller::Client(client.id));
            return Err(WRONG_PASSWORD);
        };
        let is_current = std::mem::take(&mut self.has_awaited_users) || node.group.is_serving();
        self.standing = if is_current { Standing::Admitted } else { Standing::Provisional };
        self.ticket = node.group.read_ticket.load(SeqCst) + 1;
        (self.account, self.password) = (account.clone(), password);
        self.settle(&users, client);
        Ok(())
    }

    fn settle(&mut self, users: &Users, client: &Client) {
        self.is_free = self.is_in() && self.account.is_unrestricted;
        let is_lasting = matches!(self.standing, Standing::Stranger | Standing::Admitted);
        self.edition = if is_lasting { users.edition } else { 0 };
        client.labels.lock().user = self.account.name.clone();
    }

    #[inline]
    pub fn permits(&self, spec: &Spec, request: Request<'_>, db: DbIndex) -> bool {
        self.is_free || (self.is_in() && self.account.user.check(spec, request, db).is_ok())
    }

    pub fn author(&self) -> Author {
        match self.standing {
            Standing::Admitted => Author::User(self.account.name.clone(), self.account.generation),
            _ => Author::Claimant(self.account.name.clone(), self.password),
        }
    }
}
