//! A node's parsed copy of the stored users.

use std::collections::BTreeMap;
use std::sync::Arc;

use acl::{DEFAULT_USER, PasswordHash, User};
use consensus::NodeId;
use keyspace::Db;

use super::store;
use crate::tenant::Tenant;

pub(crate) struct Account {
    pub name: Arc<[u8]>,
    /// A login lasts while this stays the same.
    pub generation: u64,
    pub user: User,
    pub is_unrestricted: bool,
    pub tenant: Arc<Tenant>,
    stored: Vec<u8>,
}

impl Account {
    fn new(
        name: &[u8],
        (generation, user): (u64, User),
        stored: Vec<u8>,
        tenant: Arc<Tenant>,
    ) -> Arc<Account> {
        let is_unrestricted = user.is_unrestricted();
        Arc::new(Account { name: name.into(), generation, user, is_unrestricted, tenant, stored })
    }

    /// Pays for connections that have not logged in. No rule can name it, and no one can log in as it.
    pub fn of_strangers() -> Arc<Account> {
        Account::new(b"not logged in", (0, User::open()), Vec::new(), Arc::default())
    }

    /// With no password: whether it needs none.
    pub fn accepts(&self, password: Option<PasswordHash>) -> bool {
        let is_open = || self.user.is_enabled() && self.user.takes_any_password();
        password.map_or_else(is_open, |password| self.user.accepts(password))
    }
}

pub(crate) struct Users {
    /// Counts this node's copies, from 1.
    pub edition: u64,
    pub accounts: BTreeMap<Arc<[u8]>, Arc<Account>>,
    pub(super) stamp: u64,
    /// What the store has of this node's files.
    pub(super) configured: Vec<u8>,
}

impl Default for Users {
    fn default() -> Users {
        let accounts = only_default(Arc::default());
        Users { edition: 1, accounts, stamp: 0, configured: Vec::new() }
    }
}

/// The accounts while the store has none.
fn only_default(tenant: Arc<Tenant>) -> BTreeMap<Arc<[u8]>, Arc<Account>> {
    let default = Account::new(DEFAULT_USER, (0, User::open()), Vec::new(), tenant);
    BTreeMap::from([(default.name.clone(), default)])
}

impl Users {
    pub fn default_account(&self) -> &Arc<Account> {
        &self.accounts[DEFAULT_USER]
    }

    /// Only users that have changed are parsed again.
    pub(super) fn renewed(&self, node: NodeId, db: &mut Db<'_>) -> Users {
        let mut accounts = only_default(self.default_account().tenant.clone());
        for (name, stored) in store::users(db) {
            let account = match self.accounts.get(&name[..]) {
                Some(known) if known.stored == stored => known.clone(),
                known => {
                    let tenant = known.map(|known| known.tenant.clone()).unwrap_or_default();
                    Account::new(&name, store::decode(&stored), stored, tenant)
                }
            };
            accounts.insert(account.name.clone(), account);
        }
        let configured = store::configured(db, node).unwrap_or_default();
        Users { edition: self.edition + 1, accounts, stamp: store::stamp(db), configured }
    }
}
