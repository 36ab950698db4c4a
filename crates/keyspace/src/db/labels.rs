//! Strings with labels, for memcached's clients.

use super::Db;
use crate::{Change, Entry, Key, Label, UnixMillis};

/// A token is the time in milliseconds, and this many bits more.
const SERIAL_BITS: u32 = 20;

impl Db<'_> {
    /// As [`Db::peek`], with the key's label.
    #[inline]
    pub fn peek_labelled(&self, key: Key<'_>) -> Option<(Entry<'_>, Label)> {
        self.locked.stripe(key.hash.stripe()).table(self.access.db)?.get_labelled(key)
    }

    /// Replaces whatever is at `key`, its deadline and its label.
    #[inline]
    pub fn put_labelled(
        &mut self,
        key: Key<'_>,
        value: &[u8],
        deadline: Option<UnixMillis>,
        label: Label,
    ) {
        self.change(key, Change::PutLabelled { value, deadline, label });
    }

    /// Replaces the label of a string that the caller has found.
    pub fn set_label(&mut self, key: Key<'_>, label: Label) {
        self.change(key, Change::SetLabel(label));
    }

    /// A token above all that `key` has had.
    ///
    /// The log's time never goes back, so no counter has to survive a failover. A new leader may
    /// carry on in its predecessor's last millisecond, which is why each starts at a random serial.
    #[inline]
    pub fn fresh_cas(&mut self, key: Key<'_>) -> u64 {
        let last = &mut self.locked.stripe_mut(key.hash.stripe()).last_cas;
        let least = self.now.0 << SERIAL_BITS;
        *last = 1 + match *last >= least {
            true => *last,
            false => least | self.scratch.random.u64(..1 << (SERIAL_BITS - 1)),
        };
        *last
    }
}
