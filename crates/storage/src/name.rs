//! The names of our files. Any other name in the directory is left alone.

use std::fmt;

use crate::CheckpointId;

/// Tells log files apart. It says nothing of their order, because files are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileNumber(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Name {
    Manifest,
    NextManifest,
    Log(FileNumber),
    Checkpoint(CheckpointId),
    Attachment(u64),
    IncomingAttachment(u64),
}

impl Name {
    pub fn parse(text: &str) -> Option<Name> {
        let name = match text.split('-').collect::<Vec<_>>()[..] {
            ["manifest"] => Name::Manifest,
            ["manifest.tmp"] => Name::NextManifest,
            ["log", number] => Name::Log(FileNumber(number.parse().ok()?)),
            ["checkpoint", index, term, nonce] => Name::Checkpoint(CheckpointId {
                index: index.parse().ok()?,
                term: term.parse().ok()?,
                nonce: u64::from_str_radix(nonce, 16).ok()?,
            }),
            ["flash", id] => Name::Attachment(u64::from_str_radix(id, 16).ok()?),
            ["flash", id, "part"] => Name::IncomingAttachment(u64::from_str_radix(id, 16).ok()?),
            _ => return None,
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Name::Manifest => write!(f, "manifest"),
            Name::NextManifest => write!(f, "manifest.tmp"),
            Name::Log(FileNumber(number)) => write!(f, "log-{number:08}"),
            Name::Checkpoint(CheckpointId { index, term, nonce }) => {
                write!(f, "checkpoint-{index}-{term}-{nonce:016x}")
            }
            Name::Attachment(id) => write!(f, "flash-{id:016x}"),
            Name::IncomingAttachment(id) => write!(f, "flash-{id:016x}-part"),
        }
    }
}
