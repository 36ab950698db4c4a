//! Which of a cluster's groups a request is for.

use commands::Command;
use keyspace::{Slot, SlotStanding};
use wire::Request;

use super::gather::Merge;
use crate::Node;
use crate::control::Action;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Reach {
    /// It needs no group, or there is only one.
    #[default]
    Anywhere,
    Slot(Slot),
    /// It cannot run.
    SeveralSlots,
    /// It is about what the whole cluster shares.
    Directory,
    /// It has no keys, and runs in a group that this node leads.
    Primary,
    /// It runs in each of those.
    Gathered(Merge),
}

impl Reach {
    /// With a key of `slot` too.
    #[inline]
    pub fn and(self, slot: Slot) -> Reach {
        match self {
            Reach::Slot(own) if own != slot => Reach::SeveralSlots,
            Reach::SeveralSlots => self,
            _ => Reach::Slot(slot),
        }
    }

    /// For a request that names no key.
    #[inline(never)]
    pub fn of_keyless(command: &Command<Action>, request: Request<'_>) -> Reach {
        let channels = |count| {
            let slots = request.iter().skip(1).take(count).map(Slot::of);
            slots.fold(Reach::Anywhere, Reach::and)
        };
        match (command.spec.name, command.handler) {
            ("spublish", _) => channels(1),
            ("ssubscribe", _) => channels(usize::MAX),
            (name, _) if let Some(merge) = Merge::of(name) => Reach::Gathered(merge),
            ("publish", _) | (_, Some(Action::Users(_))) => Reach::Directory,
            (name, Some(Action::Script(_))) if name.contains('|') => Reach::Directory,
            (_, Some(action)) if action.is_on_data() => Reach::Primary,
            _ => Reach::Anywhere,
        }
    }

    /// That of its slot in `node`'s group. It counts only under that slot's lock.
    #[inline]
    pub fn standing(self, node: &Node) -> SlotStanding {
        match self {
            Reach::Slot(slot) => node.group.keyspace.standing(slot),
            _ => SlotStanding::Owned,
        }
    }

    /// Whether it may run right after a request that has been routed to `node`.
    #[inline]
    pub fn may_follow_at(self, node: &Node) -> bool {
        match self {
            Reach::Anywhere => true,
            Reach::Slot(slot) => node.group.keyspace.standing(slot) == SlotStanding::Owned,
            Reach::Directory => node.is_root(),
            _ => false,
        }
    }
}
