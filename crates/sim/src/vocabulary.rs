//! Every kind of effect, so that a test can show that the load makes them all.

use keyspace::Edit::Stream;
use keyspace::Effect::Key;
use keyspace::{Cause, Change, Edit, Effect, StreamEdit};

/// One list gives both the kinds and an exhaustive match. So a new effect does not compile until it
/// is listed, and then fails the test until the load makes it.
macro_rules! kinds {
    ($($kind:ident: $pattern:pat,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum EffectKind {
            $($kind,)*
        }

        impl EffectKind {
            pub const ALL: &[EffectKind] = &[$(EffectKind::$kind,)*];

            pub(crate) fn of(effect: Effect<'_>) -> EffectKind {
                match effect {
                    $($pattern => EffectKind::$kind,)*
                }
            }
        }
    };
}

kinds! {
    PutString: Key(_, Change::PutString { .. }),
    PutLabelled: Key(_, Change::PutLabelled { .. }),
    SetLabel: Key(_, Change::SetLabel(_)),
    SetDeadline: Key(_, Change::SetDeadline(_)),
    Delete: Key(_, Change::Delete(Cause::Command)),
    Expire: Key(_, Change::Delete(Cause::Expiry)),
    Evict: Key(_, Change::Delete(Cause::Eviction)),
    Move: Effect::Move { .. },
    Copy: Effect::Copy { .. },
    Flush: Effect::Flush { .. },
    Swap: Effect::Swap { .. },
    Publish: Effect::Publish { .. },
    Splice: Key(_, Change::Edit(Edit::Splice { .. })),
    ReplaceBytes: Key(_, Change::Edit(Edit::ReplaceBytes { .. })),
    Push: Key(_, Change::Edit(Edit::Push { .. })),
    Pop: Key(_, Change::Edit(Edit::Pop { .. })),
    Trim: Key(_, Change::Edit(Edit::Trim { .. })),
    InsertElement: Key(_, Change::Edit(Edit::InsertElement { .. })),
    SetElement: Key(_, Change::Edit(Edit::SetElement { .. })),
    RemoveEqual: Key(_, Change::Edit(Edit::RemoveEqual { .. })),
    AddMembers: Key(_, Change::Edit(Edit::AddMembers { .. })),
    RemoveMembers: Key(_, Change::Edit(Edit::RemoveMembers { .. })),
    PutFields: Key(_, Change::Edit(Edit::PutFields { .. })),
    SetFieldDeadlines: Key(_, Change::Edit(Edit::SetFieldDeadlines { .. })),
    PutScores: Key(_, Change::Edit(Edit::PutScores { .. })),
    RemoveScored: Key(_, Change::Edit(Edit::RemoveScored { .. })),
    PopScored: Key(_, Change::Edit(Edit::PopScored { .. })),
    RemoveRanks: Key(_, Change::Edit(Edit::RemoveRanks { .. })),
    RemoveFields: Key(_, Change::Edit(Edit::RemoveFields { cause: Cause::Command | Cause::Eviction, .. })),
    ExpireFields: Key(_, Change::Edit(Edit::RemoveFields { cause: Cause::Expiry, .. })),
    StreamAppend: Key(_, Change::Edit(Stream(StreamEdit::Append { .. }))),
    StreamTrim: Key(_, Change::Edit(Stream(StreamEdit::Trim { .. }))),
    StreamDelete: Key(_, Change::Edit(Stream(StreamEdit::Delete { .. }))),
    StreamSetHistory: Key(_, Change::Edit(Stream(StreamEdit::SetHistory { .. }))),
    StreamPutGroup: Key(_, Change::Edit(Stream(StreamEdit::PutGroup { .. }))),
    StreamRemoveGroup: Key(_, Change::Edit(Stream(StreamEdit::RemoveGroup { .. }))),
    StreamPutConsumer: Key(_, Change::Edit(Stream(StreamEdit::PutConsumer { .. }))),
    StreamRemoveConsumer: Key(_, Change::Edit(Stream(StreamEdit::RemoveConsumer { .. }))),
    StreamDeliver: Key(_, Change::Edit(Stream(StreamEdit::Deliver { .. }))),
    StreamAcknowledge: Key(_, Change::Edit(Stream(StreamEdit::Acknowledge { .. }))),
}
