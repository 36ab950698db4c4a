//! What a command would wait for.

use std::time::Duration;

use keyspace::{Kind, UnixMillis};

use crate::{Error, Result};

/// A command found nothing to take from the keys of its first [`crate::KeySpec`]. Where waiting is
/// possible, it is run again once one of them holds a value of `kind`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub kind: Kind,
    /// None for no end.
    pub timeout: Option<Duration>,
    /// It is run again on any change to its keys, because their loss is an error to report.
    pub wakes_on_loss: bool,
    /// The request to run again, in RESP, if "from now on" in it had to be made definite.
    pub request: Option<Vec<u8>>,
}

impl Block {
    /// A timeout of zero has no end.
    pub(crate) fn new(kind: Kind, timeout_millis: i64, now: UnixMillis) -> Result<Block> {
        if timeout_millis < 0 {
            return Err(Error::new("ERR timeout is negative"));
        }
        timeout_millis
            .checked_add_unsigned(now.0)
            .ok_or(Error::new("ERR timeout is out of range"))?;
        let timeout = (timeout_millis > 0).then(|| Duration::from_millis(timeout_millis as u64));
        Ok(Block { kind, timeout, wakes_on_loss: false, request: None })
    }
}
