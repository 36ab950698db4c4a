//! Where a command's keys stand among its words, in the terms of Valkey's key specifications.

use bitflags::bitflags;
use wire::{Request, parse_i64};

bitflags! {
    /// What a command does to a key, under the names and in the order that `COMMAND` gives them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct KeyUse: u16 {
        const RO = 1 << 0;
        const RW = 1 << 1;
        const OW = 1 << 2;
        const RM = 1 << 3;
        const ACCESS = 1 << 4;
        const UPDATE = 1 << 5;
        const INSERT = 1 << 6;
        const DELETE = 1 << 7;
        /// The others are the most that it may do; its options decide.
        const VARIABLE_FLAGS = 1 << 8;
    }
}

/// Where the search for keys begins.
#[derive(Clone, Copy, Debug)]
pub enum Begin {
    At(usize),
    /// After the option `keyword`, among the options that start at the word `from`.
    After {
        keyword: &'static str,
        from: usize,
        /// The options that are followed by users' text, which could spell the keyword, and by how
        /// many words of it. If the keyword is one of them it may be repeated, and the last counts.
        texts: &'static [(&'static str, usize)],
    },
}

/// Which words from there on are keys.
#[derive(Clone, Copy, Debug)]
pub enum Extent {
    /// Every `step`th word up to `last`, which counts from the beginning or, if negative, from the
    /// request's end. With a `share` over 1, only the first of that many equal parts.
    Range { last: isize, step: usize, share: usize },
    /// A count, then that many keys.
    Counted,
}

#[derive(Clone, Copy, Debug)]
pub struct KeySpec {
    pub begin: Begin,
    pub extent: Extent,
    pub usage: KeyUse,
}

impl KeySpec {
    /// The one key at `index`.
    pub const fn at(index: usize, usage: &[KeyUse]) -> KeySpec {
        let mut spec = KeySpec {
            begin: Begin::At(index),
            extent: Extent::Range { last: 0, step: 1, share: 0 },
            usage: KeyUse::empty(),
        };
        let mut at = 0;
        while at < usage.len() {
            spec.usage = spec.usage.union(usage[at]);
            at += 1;
        }
        spec
    }

    /// Every `step`th word from `index` to the end.
    pub const fn every(index: usize, step: usize, usage: &[KeyUse]) -> KeySpec {
        KeySpec { extent: Extent::Range { last: -1, step, share: 0 }, ..KeySpec::at(index, usage) }
    }

    /// The one key after an option; see [`Begin::After`].
    pub const fn after(
        keyword: &'static str,
        from: usize,
        texts: &'static [(&'static str, usize)],
        usage: &[KeyUse],
    ) -> KeySpec {
        KeySpec { begin: Begin::After { keyword, from, texts }, ..KeySpec::at(from, usage) }
    }

    /// A count at `index`, then that many keys.
    pub const fn counted(index: usize, usage: &[KeyUse]) -> KeySpec {
        KeySpec { extent: Extent::Counted, ..KeySpec::at(index, usage) }
    }

    /// The positions of its keys in `request`. Those that a malformed request lacks are left out;
    /// its handler then refuses it.
    #[inline(always)]
    pub fn positions(&self, request: Request<'_>) -> impl Iterator<Item = usize> + use<> {
        let words = request.len();
        let begin = match self.begin {
            Begin::At(index) => index,
            Begin::After { keyword, from, texts } => after_option(request, keyword, from, texts),
        };
        let (first, end, step) = match self.extent {
            Extent::Range { last: last @ 0.., step, .. } => {
                (begin, begin + last as usize + 1, step)
            }
            Extent::Range { last, step, share } => {
                let span = words.saturating_sub(begin) / share.max(1);
                (begin, (begin + span + 1).saturating_add_signed(last), step)
            }
            Extent::Counted => {
                let count = request.get(begin).and_then(parse_i64).unwrap_or(0);
                (begin + 1, begin + 1 + count.clamp(0, words as i64) as usize, 1)
            }
        };
        let positions = std::iter::successors(Some(first), move |position| Some(position + step));
        positions.take_while(move |&position| position < end.min(words))
    }
}

/// The request's length if the option is not there.
fn after_option(
    request: Request<'_>,
    keyword: &str,
    from: usize,
    texts: &[(&str, usize)],
) -> usize {
    let (mut at, mut found) = (from, request.len());
    while let Some(word) = request.get(at) {
        let is = |option: &str| word.eq_ignore_ascii_case(option.as_bytes());
        let text_words = texts.iter().find(|(option, _)| is(option)).map(|&(_, words)| words);
        match (is(keyword), text_words) {
            (true, None) => return at + 1,
            (true, Some(_)) => found = at + 1,
            (false, _) => {}
        }
        at += 1 + text_words.unwrap_or(0);
    }
    found
}
