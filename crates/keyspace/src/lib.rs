//! The data of one group: its databases, split into lock stripes.
//!
//! - [`Keyspace`] owns the stripes. [`Keyspace::lock`] takes some of them and gives a [`Db`].
//! - [`Db`] is the one way to read and change data. It records each change as an [`Effect`], and
//!   notes which uncommitted writes a read depended on.
//! - A [`Collection`] is read through its view ([`List`], [`Set`], [`Hash`](struct@Hash),
//!   [`SortedSet`]) and changed by an [`Edit`]. So is a [`Stream`], which may be empty.
//! - A [`Frozen`] view, a [`KeyListing`] and a [`Replacement`] let long work go on without locks.
//!   Big values that are let go of wait in the [`Litter`].
//! - [`Db::replay`] applies recorded effects, for recovery and on followers.
//! - [`Db::begin_snapshot`] and [`Keyspace::snapshot_step`] give the data as of one instant, as
//!   effects too, while writes go on.
//! - [`Keyspace::plan_search`] and [`Db::evict`] make room, by a [`Policy`]. [`Sizing`] predicts
//!   what more or less of it would do.
//! - In a cluster, keys lie by [`Slot`], and each slot has a [`SlotStanding`]. Slots move to
//!   another keyspace as a [`Consignment`].
//! - With flash, values and chunks spill there. Work that needs one gives way with a [`Miss`], or waits.
//!
//! Nothing here reads a clock or draws its own randomness, and flash is its only I/O.

pub mod codec;
mod db;
mod effect;
mod event;
mod eviction;
mod frozen;
mod key;
mod key_listing;
mod keyspace;
mod label;
mod listeners;
mod litter;
mod locked;
mod marks;
mod meter;
mod prefetch;
mod recent_writes;
mod repack;
mod replacement;
mod replay;
mod sizing;
mod slot;
mod snapshot;
mod staged;
mod standing;
mod stored;
mod stripe;
mod table;
mod tier;
mod time;
mod transfer;
mod value;

pub use db::{
    Access, Actor, Admission, Audience, Counters, Db, Mirroring, Mode, Naming, Outcome, Published,
    Scratch, Touch, WrongType,
};
pub use effect::{Cause, Change, Effect, Effects, Message, Place};
pub use event::{Event, EventClasses};
pub use eviction::{Order, Policy, Search};
pub use frozen::{Builder, Frozen, Stretch};
pub use key::{DATABASES, DbIndex, HashSeed, Key, KeyHash, STRIPES, StripeSet};
pub use key_listing::KeyListing;
use keyspace::Prefetch;
pub use keyspace::{Census, Keyspace, Spilling};
pub use label::Label;
pub use listeners::{Listeners, Listening};
pub use litter::Litter;
pub use recent_writes::Seq;
pub use repack::{Repacked, Repacker};
pub use replacement::Replacement;
pub use sizing::{Curve, Question, Sizing};
pub use slot::{SLOTS, Slot, SlotSet};
pub use snapshot::SnapshotSlice;
pub use staged::StagedString;
pub use standing::{SlotStanding, goes_with_its_slot};
pub use stored::{Unloadable, expand, has_field_deadlines};
pub use table::Entry;
pub use tier::{Damaged, Miss, patiently, take_wait};
pub use time::UnixMillis;
pub use transfer::{Consignment, OWNERSHIP, SlotWalk, is_move_record};
pub use value::{
    Activity, Big, Collection, Consumer, Delivery, Edit, Element, End, Field, Group, Hash, Item,
    ItemBuffer, Items, Kind, List, Progress, Scored, Set, SetMerge, SortedSet, Stream, StreamEdit,
    StreamEntry, StreamHistory, StreamId, Value, Walk,
};
