//! The arguments that `LMPOP` and `ZMPOP` share.

use keyspace::{End, Key};

use crate::{Args, Error, Result};

/// Takes up to `count` elements from the first of `keys` that has any.
pub(crate) struct MultiPop<'a> {
    pub keys: Vec<Key<'a>>,
    pub end: End,
    pub count: usize,
}

impl<'a> MultiPop<'a> {
    /// Reads `numkeys key [key ...] end [COUNT count]`.
    pub fn parse(args: &mut Args<'a>, ends: &[(&str, End)]) -> Result<MultiPop<'a>> {
        let number = args.at_least(1, "ERR numkeys should be greater than 0")?;
        let keys = args.keys().take(number).collect();
        let end = args.choice(ends).ok_or(Error::SYNTAX)?;
        let counted = args.keyword("COUNT");
        let count =
            if counted { args.at_least(1, "ERR count should be greater than 0")? } else { 1 };
        args.end().map(|()| MultiPop { keys, end, count })
    }
}
