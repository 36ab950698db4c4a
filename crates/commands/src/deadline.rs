//! The ways in which commands give and ask for deadlines.

use keyspace::UnixMillis;
use wire::parse_i64;

use crate::{Args, Error, Result};

/// A unit of time, and whether it counts from now or from the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timescale {
    unit_millis: i64,
    from_now: bool,
}

impl Timescale {
    pub const SECONDS: Timescale = Timescale { unit_millis: 1000, from_now: true };
    pub const MILLIS: Timescale = Timescale { unit_millis: 1, from_now: true };
    pub const UNIX_SECONDS: Timescale = Timescale { unit_millis: 1000, from_now: false };
    pub const UNIX_MILLIS: Timescale = Timescale { unit_millis: 1, from_now: false };

    /// The options that bring a deadline.
    pub const OPTIONS: &[(&str, Timescale)] = &[
        ("EX", Timescale::SECONDS),
        ("PX", Timescale::MILLIS),
        ("EXAT", Timescale::UNIX_SECONDS),
        ("PXAT", Timescale::UNIX_MILLIS),
    ];

    /// The instant that `amount` names, which is an error below `least`. One before the epoch
    /// counts as the epoch.
    pub fn deadline(
        self,
        amount: &[u8],
        least: i64,
        now: UnixMillis,
        args: &Args<'_>,
    ) -> Result<UnixMillis> {
        let amount = parse_i64(amount).ok_or(Error::NOT_AN_INTEGER)?;
        let millis = amount.checked_mul(self.unit_millis).filter(|_| amount >= least);
        match millis.and_then(|millis| millis.checked_add_unsigned(self.origin(now))) {
            Some(instant) => Ok(UnixMillis(instant.max(0) as u64)),
            None => Err(format!("ERR invalid expire time in '{}' command", args.command()).into()),
        }
    }

    /// `deadline` on this scale, to the nearest unit.
    pub fn express(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        let unit_millis = self.unit_millis as u64;
        ((deadline.0.saturating_sub(self.origin(now)) + unit_millis / 2) / unit_millis) as i64
    }

    fn origin(self, now: UnixMillis) -> u64 {
        if self.from_now { now.0 } else { 0 }
    }
}

/// What the options of a command like `SET` or `GETEX` say of the deadline.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum DeadlineOption<'a> {
    #[default]
    Unsaid,
    /// The command's own word for the other choice: `KEEPTTL` or `PERSIST`.
    Keyword,
    Given(Timescale, &'a [u8]),
}

impl<'a> DeadlineOption<'a> {
    /// Takes the next option if it concerns the deadline. It may repeat, but not contradict, an
    /// earlier one.
    pub fn take(&mut self, args: &mut Args<'a>, keyword: &str) -> Result<bool> {
        let new = match args.choice(Timescale::OPTIONS) {
            Some(scale) => Self::Given(scale, args.bytes()?),
            None if args.keyword(keyword) => Self::Keyword,
            None => return Ok(false),
        };
        match (std::mem::replace(self, new), new) {
            (Self::Unsaid, _) | (Self::Keyword, Self::Keyword) => Ok(true),
            (Self::Given(before, _), Self::Given(scale, _)) if before == scale => Ok(true),
            _ => Err(Error::SYNTAX),
        }
    }

    pub fn has_keyword(self) -> bool {
        matches!(self, Self::Keyword)
    }

    /// See [`Timescale::deadline`].
    pub fn deadline(self, least: i64, now: UnixMillis, args: &Args) -> Result<Option<UnixMillis>> {
        let Self::Given(scale, amount) = self else { return Ok(None) };
        scale.deadline(amount, least, now, args).map(Some)
    }
}

/// The `NX`, `XX`, `GT` and `LT` of the commands that set a deadline.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Conditions {
    if_none: bool,
    if_any: bool,
    if_later: bool,
    if_earlier: bool,
}

impl Conditions {
    pub fn parse<'a>(words: impl Iterator<Item = &'a [u8]>) -> Result<Conditions> {
        let mut all = Conditions::default();
        for word in words {
            match word {
                _ if word.eq_ignore_ascii_case(b"NX") => all.if_none = true,
                _ if word.eq_ignore_ascii_case(b"XX") => all.if_any = true,
                _ if word.eq_ignore_ascii_case(b"GT") => all.if_later = true,
                _ if word.eq_ignore_ascii_case(b"LT") => all.if_earlier = true,
                _ => return Err(Error::quoting("ERR Unsupported option ", word, "")),
            }
        }
        if all.if_none && (all.if_any || all.if_later || all.if_earlier) {
            Err(Error::new("ERR NX and XX, GT or LT options at the same time are not compatible"))
        } else if all.if_later && all.if_earlier {
            Err(Error::new("ERR GT and LT options at the same time are not compatible"))
        } else {
            Ok(all)
        }
    }

    /// Having no deadline counts as having the latest of all.
    pub fn allow(self, old: Option<UnixMillis>, new: UnixMillis) -> bool {
        match old {
            None => !self.if_any && !self.if_later,
            Some(old) => {
                !self.if_none && (!self.if_later || new > old) && (!self.if_earlier || new < old)
            }
        }
    }
}
