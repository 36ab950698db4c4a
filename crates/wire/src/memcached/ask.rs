//! What a request asks for, whichever dialect it came in.

use bitflags::bitflags;

use crate::{Batch, Request};

/// The position of the first key among an internal command's words.
pub const FIRST_KEY: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Text,
    Meta,
    Binary,
}

macro_rules! verbs {
    ($($(#[$doc:meta])* $verb:ident $command:literal,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum Verb { $($(#[$doc])* $verb,)* }

        impl Verb {
            const ALL: &[Verb] = &[$(Verb::$verb,)*];

            /// The internal command that runs it.
            #[inline]
            fn command(self) -> &'static str {
                match self { $(Verb::$verb => $command,)* }
            }
        }
    };
}

verbs! {
    /// It needs no data, and its echo is its whole reply.
    #[default]
    Say "mc.say",
    Get "mc.get",
    Inspect "mc.get",
    /// A read that may set a deadline, create the item, or claim its renewal.
    GetAndTouch "mc.gat",
    Touch "mc.touch",
    Set "mc.set",
    Add "mc.set",
    Replace "mc.set",
    Append "mc.set",
    Prepend "mc.set",
    Delete "mc.delete",
    Increment "mc.incr",
    Decrement "mc.incr",
    Flush "mc.flush",
    Stats "mc.stats",
    Version "mc.version",
    Mechanisms "mc.version",
    /// A user and a password stand in place of the key and the value.
    Login "mc.auth",
    Quit "mc.quit",
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Switches: u8 {
        /// `noreply`, the meta flag `q`, or a quiet opcode.
        const QUIET = 1 << 0;
        const WANTS_CAS = 1 << 1;
        const WANTS_VALUE = 1 << 2;
        const WANTS_KEY = 1 << 3;
        /// Marks an item as stale, where it would be deleted or the write refused.
        const INVALIDATES = 1 << 4;
        /// The key came in base64, and goes back so.
        const BASE64 = 1 << 5;
    }
}

/// A request without its keys and value.
///
/// An expiry is in memcached's form: 0 for never, below that for now, then seconds from now up to
/// thirty days, and beyond that a Unix time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ask<'a> {
    pub dialect: Dialect,
    pub verb: Verb,
    pub switches: Switches,
    pub(super) opcode: u8,
    pub flags: Option<u32>,
    pub expiry: Option<i64>,
    /// The item must still have this token.
    pub cas: Option<u64>,
    /// The expiry of the item to create if there is none.
    pub vivify: Option<i64>,
    /// An item that expires before this is due for renewal.
    pub renew_before: Option<i64>,
    pub delta: Option<u64>,
    pub initial: Option<u64>,
    /// What the reply repeats: a meta request's flags, or a binary one's opaque bytes.
    pub echo: &'a [u8],
}

impl<'a> Ask<'a> {
    #[inline]
    pub fn has(&self, switch: Switches) -> bool {
        self.switches.contains(switch)
    }

    /// Begins a request in `batch`, to which the caller adds keys and a value.
    ///
    /// The terms are five bytes, of which the last says which numbers follow.
    #[inline]
    pub(super) fn begin(&self, batch: &mut Batch) {
        let numbers = [
            self.flags.map(u64::from),
            self.expiry.map(i64::cast_unsigned),
            self.cas,
            self.vivify.map(i64::cast_unsigned),
            self.renew_before.map(i64::cast_unsigned),
            self.delta,
            self.initial,
        ];
        let present = numbers.iter().rev().fold(0, |bits, it| bits << 1 | u8::from(it.is_some()));
        batch.add_word(self.verb.command().as_bytes());
        batch.add_word_with(|out| {
            let Ask { dialect, verb, switches, opcode, .. } = *self;
            out.extend_from_slice(&[dialect as u8, verb as u8, switches.bits(), opcode, present]);
            for number in numbers.iter().flatten() {
                out.extend_from_slice(&number.to_le_bytes());
            }
        });
        batch.add_word(self.echo);
    }

    /// None if the parser did not make these words.
    #[inline]
    pub fn read(terms: &[u8], echo: &'a [u8]) -> Option<Ask<'a>> {
        let (&[dialect, verb, switches, opcode, mut present], rest) = terms.split_first_chunk()?;
        let mut numbers = rest.as_chunks().0.iter();
        let mut next = || {
            let is_present = present & 1 == 1;
            present >>= 1;
            if is_present { numbers.next().copied().map(u64::from_le_bytes) } else { None }
        };
        Some(Ask {
            dialect: *[Dialect::Text, Dialect::Meta, Dialect::Binary].get(usize::from(dialect))?,
            verb: *Verb::ALL.get(usize::from(verb))?,
            switches: Switches::from_bits_retain(switches),
            opcode,
            flags: next().map(|flags| flags as u32),
            expiry: next().map(u64::cast_signed),
            cas: next(),
            vivify: next().map(u64::cast_signed),
            renew_before: next().map(u64::cast_signed),
            delta: next(),
            initial: next(),
            echo,
        })
    }

    pub fn of(request: Request<'a>) -> Option<Ask<'a>> {
        Ask::read(request.get(1)?, request.get(2)?)
    }
}
