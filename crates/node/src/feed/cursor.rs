//! Where a reader is, and the text that stands for it. See docs/formats.md.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cluster::GroupId;
use commands::Error;
use consensus::{ClusterId, NodeId};
use keyspace::codec::{Malformed, Put, Reader};

const PREFIX: &str = "v1.";
/// Enough for a snapshot of a thousand groups.
const MAX_CURSOR_BYTES: usize = 64 << 10;

const INVALID: Error =
    Error::new("BADCURSOR That is no cursor of CHANGES, nor one of start, now and snapshot");
const NEWER: Error = Error::new("BADCURSOR That cursor is of a newer version of Holdfast");
const FOREIGN: Error = Error::new(
    "BADCURSOR That cursor is of another data set, or from before a restore or a rebuild",
);

/// What comes next in a group's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    /// The index of the entry in which the record begins.
    pub entry: u64,
    /// How many of that entry's records have been passed.
    pub record: u64,
    /// How many of that record's steps have.
    pub step: u64,
}

impl Position {
    /// A log's first entry founds its group, and changes no data.
    pub const FIRST: Position = Position::at(2);
    /// Past all that a dissolved group has logged.
    pub const END: Position = Position::at(u64::MAX);

    pub const fn at(entry: u64) -> Position {
        Position { entry, record: 0, step: 0 }
    }

    pub fn after(entry: u64) -> Position {
        Position::at(entry.saturating_add(1)).max(Position::FIRST)
    }
}

/// The replica that keeps a group's part of a snapshot, and its number for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Holder {
    pub group: GroupId,
    pub replica: NodeId,
    pub hold: u64,
}

/// Where some of a checkpoint's keys begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Part {
    pub block: usize,
    pub offset: usize,
}

impl Part {
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        [self.block, self.offset].into_iter().for_each(|it| out.put_number(it as u64));
    }

    pub(super) fn decode(reader: &mut Reader<'_>) -> Result<Part, Malformed> {
        Ok(Part { block: reader.narrow()?, offset: reader.narrow()? })
    }
}

/// What comes next in a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Bookmark {
    pub holders: Vec<Holder>,
    /// How many of them have given all that they have.
    pub finished: usize,
    pub part: Part,
    pub step: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub(super) dataset: ClusterId,
    /// By the groups' ids. A group that came later is at its beginning.
    positions: Vec<Position>,
    /// While there is one, the positions are those of the snapshot.
    pub(super) bookmark: Option<Bookmark>,
}

impl Cursor {
    pub(super) fn new(dataset: ClusterId) -> Cursor {
        Cursor { dataset, positions: Vec::new(), bookmark: None }
    }

    pub(super) fn position(&self, group: GroupId) -> Position {
        self.positions.get(group.0 as usize).copied().unwrap_or(Position::FIRST)
    }

    /// It never goes back.
    pub(super) fn advance(&mut self, group: GroupId, to: Position) {
        let at = group.0 as usize;
        self.positions.resize(self.positions.len().max(at + 1), Position::FIRST);
        self.positions[at] = self.positions[at].max(to);
    }

    /// Passes all that `other` has passed.
    pub(super) fn merge(&mut self, other: &Cursor) {
        (0..).map(GroupId).zip(&other.positions).for_each(|(group, &to)| self.advance(group, to));
    }

    pub fn parse(text: &[u8]) -> Result<Cursor, Error> {
        let Some(encoded) = text.strip_prefix(PREFIX.as_bytes()) else {
            let version = text.strip_prefix(b"v").and_then(|it| it.split(|&it| it == b'.').next());
            return Err(if version.and_then(wire::parse_i64) > Some(1) { NEWER } else { INVALID });
        };
        let encoded = Some(encoded).filter(|it| it.len() <= MAX_CURSOR_BYTES).ok_or(INVALID)?;
        let bytes = URL_SAFE_NO_PAD.decode(encoded).or(Err(INVALID))?;
        match bytes.split_last_chunk() {
            Some((body, &checksum)) if crc32fast::hash(body) == u32::from_le_bytes(checksum) => {
                Cursor::decode(&mut Reader(body)).or(Err(INVALID))
            }
            _ => Err(INVALID),
        }
    }

    /// As [`Cursor::parse`], for a cursor that must be of `dataset`.
    pub(crate) fn parse_of(text: &[u8], dataset: ClusterId) -> Result<Cursor, Error> {
        Some(Cursor::parse(text)?).filter(|cursor| cursor.dataset == dataset).ok_or(FOREIGN)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.dataset.0.to_le_bytes());
        out.put_number(self.positions.len() as u64);
        for &position in &self.positions {
            let Position { entry, record, step } = position;
            match position == Position::END {
                true => out.put_number(0),
                false => [entry, record, step].into_iter().for_each(|it| out.put_number(it)),
            }
        }
        if let Some(Bookmark { holders, finished, part, step }) = &self.bookmark {
            out.put_number(holders.len() as u64);
            for Holder { group, replica, hold } in holders {
                [group.0.into(), replica.0, *hold].into_iter().for_each(|it| out.put_number(it));
            }
            out.put_number(*finished as u64);
            part.encode(out);
            out.put_number(*step);
        }
    }

    fn decode(r: &mut Reader<'_>) -> Result<Cursor, Malformed> {
        let dataset = ClusterId(u64::from_le_bytes(r.array()?));
        let positions = r.list(|r| match r.number()? {
            0 => Ok(Position::END),
            1 | u64::MAX => Err(Malformed),
            entry => Ok(Position { entry, record: r.number()?, step: r.number()? }),
        })?;
        let holder = |r: &mut Reader<'_>| {
            Ok(Holder {
                group: GroupId(r.narrow()?),
                replica: NodeId(r.number()?),
                hold: r.number()?,
            })
        };
        let mut bookmark = None;
        if !r.is_empty() {
            let (holders, finished) = (r.list(holder)?, r.narrow()?);
            bookmark =
                Some(Bookmark { holders, finished, part: Part::decode(r)?, step: r.number()? });
        }
        r.is_empty().then_some(Cursor { dataset, positions, bookmark }).ok_or(Malformed)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = Vec::with_capacity(64);
        self.encode(&mut bytes);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// What a client may give in place of a cursor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Oldest,
    Now,
    Snapshot,
    After(Cursor),
}

impl Start {
    pub fn parse(word: &[u8], dataset: ClusterId) -> Result<Start, Error> {
        let names = [("start", Start::Oldest), ("now", Start::Now), ("snapshot", Start::Snapshot)];
        match names.into_iter().find(|(name, _)| word.eq_ignore_ascii_case(name.as_bytes())) {
            Some((_, start)) => Ok(start),
            None => Cursor::parse_of(word, dataset).map(Start::After),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample() -> Cursor {
        let mut cursor = Cursor::new(ClusterId(7));
        cursor.advance(GroupId(0), Position { entry: 300, record: 2, step: 1 });
        cursor.advance(GroupId(2), Position::END);
        cursor
    }

    #[test]
    fn the_text_of_version_1_never_changes() {
        let text = "v1.BwAAAAAAAAADrAICAQIAAADpEixg";
        assert_eq!(sample().to_string(), text);
        assert_eq!(Cursor::parse_of(text.as_bytes(), ClusterId(7)), Ok(sample()));
        assert_eq!(Cursor::parse_of(text.as_bytes(), ClusterId(8)), Err(FOREIGN));
        assert_eq!(Cursor::parse(text.replace("v1", "v2").as_bytes()), Err(NEWER));
    }

    #[test]
    fn a_cursor_that_is_cut_short_or_mistyped_is_refused() {
        let text = sample().to_string().into_bytes();
        for at in 0..text.len() {
            let mut mistyped = text.clone();
            mistyped[at] = if text[at] == b'A' { b'B' } else { b'A' };
            assert_eq!(Cursor::parse(&text[..at]), Err(INVALID));
            assert_eq!(Cursor::parse(&mistyped), Err(INVALID));
        }
    }

    proptest! {
        #[test]
        fn whatever_decodes_reads_back_from_its_text(tail in prop::collection::vec(0u8..4, 0..20)) {
            if let Ok(cursor) = Cursor::decode(&mut Reader(&[&[9; 8], &tail[..]].concat())) {
                prop_assert_eq!(Cursor::parse(cursor.to_string().as_bytes()), Ok(cursor));
            }
        }
    }
}
