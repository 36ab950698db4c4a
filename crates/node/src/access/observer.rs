//! Who may read a node's figures over HTTP.

use std::net::SocketAddr;

use acl::PasswordHash;
use keyspace::DbIndex;
use wire::Batch;

use crate::Node;

impl Node {
    /// In protected mode, another machine needs the name and password of a user who may run `INFO`.
    pub fn trusts_observer(&self, remote: SocketAddr, login: Option<(&str, &str)>) -> bool {
        if remote.ip().to_canonical().is_loopback() || !self.settings().protected_mode {
            return true;
        }
        let Some((name, password)) = login.filter(|_| self.access.is_ready(self)) else {
            return false;
        };
        let (users, remote, now) = (self.access.users(), remote.to_string(), self.host.now());
        let (mut throttle, mut batch) = (self.access.throttle.lock(), Batch::default());
        if throttle.must_wait(&remote, now) {
            return false;
        }
        let (info, hash) = (
            self.commands.named(b"info").expect("it is in the table"),
            PasswordHash::of(password.as_bytes()),
        );
        let user = users.accounts.get(name.as_bytes()).map(|account| &account.user);
        let Some(user) = user.filter(|user| user.accepts(hash) && !user.takes_any_password())
        else {
            throttle.add_failure(&remote, now);
            return false;
        };
        user.check(&self.commands.command(info).spec, batch.push(["info"]), DbIndex::FIRST).is_ok()
    }
}
