//! A bound for replies that can repeat a value, and so be far longer than all the data.

use wire::Reply;

use crate::{Error, Result};

pub(crate) const MAX_BYTES: usize = 1 << 30;
pub(crate) const DIFFERENCE: &str = "A reply over 1 GiB is refused, so that naming a big value \
    many times cannot fill the server's memory.";

#[derive(Clone, Copy)]
pub(crate) struct ReplyLimit {
    end: usize,
}

impl ReplyLimit {
    /// For the reply that is about to be written.
    #[inline]
    pub fn new(out: &Reply<'_>) -> ReplyLimit {
        ReplyLimit { end: out.position() + MAX_BYTES }
    }

    #[inline]
    pub fn check(self, out: &Reply<'_>) -> Result {
        self.check_with(0, out)
    }

    /// For a reply of which `later_bytes` have yet to be written.
    #[inline]
    pub fn check_with(self, later_bytes: usize, out: &Reply<'_>) -> Result {
        let too_long = || Error::new("ERR the reply would exceed 1 GiB; ask for less at a time");
        if out.position() + later_bytes > self.end { Err(too_long()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use wire::Protocol;

    use super::*;

    #[test]
    fn only_the_reply_itself_counts_towards_the_limit() {
        // Zeros that are never touched take no memory.
        let (mut earlier, mut all) = (vec![0; 100], vec![0; 100 + MAX_BYTES + 1]);
        let limit = ReplyLimit::new(&Reply::new(&mut earlier, Protocol::Resp2));
        assert!(limit.check(&Reply::new(&mut all, Protocol::Resp2)).is_err());
        all.pop();
        assert!(limit.check(&Reply::new(&mut all, Protocol::Resp2)).is_ok());
    }
}
