//! Who may do what.
//!
//! - `store` keeps the group's users in the system database, so they are replicated like any data.
//! - [`Users`] is this node's parsed copy, renewed under the locks whenever the store has changed.
//! - A session's [`Login`] is checked where its client is. An order names its [`Author`], whom the
//!   leader checks again, for each command and for each call of a script.
//! - `configured` turns files and settings into an edit of the store, which an errand takes to the
//!   leader.

mod configured;
mod denials;
mod errands;
mod login;
mod observer;
mod permit;
pub(crate) mod store;
mod throttle;
mod users;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use acl::Dialect;
use keyspace::{Db, HashSeed};
use parking_lot::Mutex;
use tracing::warn;

pub use self::configured::ConfiguredUsers;
pub(crate) use self::configured::{Occasion, run_errand};
pub(crate) use self::denials::{DenialContext, Denials, Offence};
pub(crate) use self::errands::{ERRAND_WORKER, Errands};
pub(crate) use self::login::{Login, NO_AUTH, PROTECTED, Standing};
pub use self::observer::Observer;
pub(crate) use self::permit::{Author, Permit};
use self::throttle::Throttle;
pub(crate) use self::users::{Account, Users};
use crate::clients::Client;
use crate::control::CommandTable;
use crate::settings::PubsubDefault;
use crate::{Node, Settings, group};

pub(crate) struct Access {
    command_names: BTreeSet<&'static str>,
    users: Mutex<Arc<Users>>,
    /// That of `users`.
    edition: AtomicU64,
    /// Set while the keyspace is loaded anew, when equal stamps need not mean equal users.
    is_stale: AtomicBool,
    is_ready: AtomicBool,
    pub errands: Mutex<Errands>,
    pub has_errands: AtomicBool,
    pub denials: Mutex<Denials>,
    throttle: Mutex<Throttle>,
}

impl Access {
    pub fn new(table: &CommandTable) -> Access {
        let users = Users::default();
        Access {
            command_names: table.iter().map(|command| command.spec.name).collect(),
            edition: AtomicU64::new(users.edition),
            users: Mutex::new(Arc::new(users)),
            is_stale: AtomicBool::new(false),
            is_ready: AtomicBool::new(false),
            errands: Mutex::default(),
            has_errands: AtomicBool::new(true),
            denials: Mutex::default(),
            throttle: Mutex::default(),
        }
    }

    pub fn dialect(&self, settings: &Settings) -> Dialect<'_> {
        Dialect {
            commands: Some(&self.command_names),
            starts_with_all_channels: settings.acl_pubsub_default == PubsubDefault::AllChannels,
        }
    }

    pub fn users(&self) -> Arc<Users> {
        self.users.lock().clone()
    }

    /// It rises with every change to the users.
    #[inline]
    pub fn edition(&self) -> u64 {
        self.edition.load(SeqCst)
    }

    /// Renews the copy if the store has changed. `db` has every lock.
    pub fn refresh(&self, node: &Node, db: &mut Db<'_>) {
        if !node.is_root() {
            return;
        }
        // What is loaded so far is an earlier state, which may have let anyone in.
        if node.group.is_reloading.load(SeqCst) {
            return self.is_stale.store(true, SeqCst);
        }
        let known = self.users();
        if self.is_stale.swap(false, SeqCst) || store::stamp(db) != known.stamp {
            let users = Arc::new(known.renewed(node.id(), db));
            *self.users.lock() = users.clone();
            self.edition.store(users.edition, SeqCst);
            node.posts.iter().for_each(|post| post.mailbox.bell.ring());
        }
    }

    /// Whether too many logins from its address have just failed.
    pub fn must_delay_login(&self, node: &Node, client: &Client) -> bool {
        self.throttle.lock().must_wait(&client.endpoints.remote, node.host.now())
    }

    /// Whether the users are loaded, and take account of this node's files.
    #[inline]
    pub fn is_ready(&self, node: &Node) -> bool {
        self.is_ready.load(SeqCst) || self.becomes_ready(node)
    }

    #[cold]
    fn becomes_ready(&self, node: &Node) -> bool {
        let is_ready =
            node.is_loaded() && self.users().configured == node.settings().users.record();
        if is_ready && !self.is_ready.swap(true, SeqCst) {
            let settings = node.settings();
            let has_users = settings.aclfile.is_some() || !settings.users.is_empty();
            if has_users && self.users().default_account().accepts(None) {
                warn!(
                    "users are configured, but a client can still be the default one without a password"
                );
            }
        }
        is_ready
    }
}

/// What stands for a `peer-secret` in a group that has none. Only its members can know it, so the
/// peer port is no way around a password.
pub fn group_key(seed: &HashSeed) -> String {
    acl::PasswordHash::of(&[&b"peer key "[..], &seed.secret()].concat()).to_string()
}

/// Whether this node has been up to date at some moment since its start. If not, it asks to be.
pub(crate) fn has_been_current(node: &Node) -> bool {
    is_readable(node, first_ticket(node))
}

/// Once it is readable, this node has been up to date at some moment since its start.
fn first_ticket(node: &Node) -> u64 {
    group::first_serial(&node.placement.identity) + 1
}

/// Whether this node has applied all that committed before `ticket` was taken. If not, it asks to.
fn is_readable(node: &Node, ticket: u64) -> bool {
    let group = &node.group;
    if group.is_serving() || group.readable_ticket.load(SeqCst) >= ticket {
        return true;
    }
    group.read_ticket.fetch_add(1, SeqCst);
    group.inputs.bell.ring();
    false
}
