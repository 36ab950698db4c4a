//! Who may read a node's figures over HTTP.

use std::net::SocketAddr;
use std::sync::Arc;

use acl::PasswordHash;
use keyspace::DbIndex;
use wire::Batch;

use super::Account;
use crate::Node;
use crate::settings::ClientCertificates;

/// Somebody who may see the names of keys and clients.
pub struct Observer(pub(crate) Arc<Account>);

impl Node {
    /// In protected mode, another machine needs the name and password of a user who may run `INFO`.
    pub fn trusts_observer(&self, remote: SocketAddr, login: Option<(&str, &str)>) -> bool {
        self.is_unguarded_from(remote)
            || login
                .and_then(|login| self.account_for(remote, login))
                .is_some_and(|account| self.may_run(&account, &["info"]))
    }

    /// By the rules of the client port: without a login it is the default user, if that needs none.
    pub fn admit_observer(
        &self,
        remote: SocketAddr,
        login: Option<(&str, &str)>,
    ) -> Option<Observer> {
        let account = match login {
            Some(login) => self.account_for(remote, login)?,
            None if self.access.is_ready(self) && self.is_open_to(remote) => {
                Some(self.access.users().default_account().clone()).filter(|it| it.accepts(None))?
            }
            None => return None,
        };
        let commands: [&[_]; _] = [&["info"], &["holdfast", "why"], &["holdfast", "top"]];
        commands.iter().all(|words| self.may_run(&account, words)).then_some(Observer(account))
    }

    /// Whether a client there could get in without a certificate, which HTTP cannot show.
    fn is_open_to(&self, remote: SocketAddr) -> bool {
        let settings = self.settings();
        let needs_certificate = settings.port == 0
            && settings.tls_port != 0
            && settings.tls_auth_clients == ClientCertificates::Required;
        self.is_unguarded_from(remote)
            && (remote.ip().to_canonical().is_loopback() || !needs_certificate)
    }

    fn is_unguarded_from(&self, remote: SocketAddr) -> bool {
        remote.ip().to_canonical().is_loopback() || !self.settings().protected_mode
    }

    /// A user who takes any password does not count, since anybody could name it.
    fn account_for(
        &self,
        remote: SocketAddr,
        (name, password): (&str, &str),
    ) -> Option<Arc<Account>> {
        let (is_ready, users) = (self.access.is_ready(self), self.access.users());
        let (remote, now) = (remote.to_string(), self.host.now());
        let mut throttle = self.access.throttle.lock();
        if !is_ready || throttle.must_wait(&remote, now) {
            return None;
        }
        let hash = PasswordHash::of(password.as_bytes());
        let is_proven = |it: &&Arc<Account>| it.user.accepts(hash) && !it.user.takes_any_password();
        let account = users.accounts.get(name.as_bytes()).filter(is_proven);
        if account.is_none() {
            throttle.add_failure(&remote, now);
        }
        account.cloned()
    }

    fn may_run(&self, account: &Account, words: &[&str]) -> bool {
        let mut batch = Batch::default();
        let request = batch.push(words);
        let number = self.commands.resolve(request).expect("it is in the table");
        account.user.check(&self.commands.command(number).spec, request, DbIndex::FIRST).is_ok()
    }
}
