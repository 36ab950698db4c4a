//! The checkpoints that this process keeps open for readers of snapshots.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use consensus::{Checkpoint, Moment};
use keyspace::{Db, DbIndex, Effect, Effects, SLOTS, Slot, SlotSet};
use parking_lot::Mutex;

use super::cursor::Part;
use super::feeder::{Poll, Turn};
use super::lineage::Lineage;
use super::message::Answer;
use crate::{Node, Seat};

/// For each group. A further one ends the one that has gone unread for longest.
const MAX_HOLDS: usize = 8;
/// About how much is read at a time. A cursor counts its steps from the start of such a part.
const PART_BYTES: usize = 48 << 10;
const READER_PATIENCE: Duration = Duration::from_secs(300);
/// In case the reply with the last part was lost.
const KEPT_AFTER_END: Duration = Duration::from_secs(10);

/// What a group's checkpoint is to its cluster.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    /// Keys of other slots are on their way in or out.
    pub(super) owned: SlotSet,
    pub(super) lineage: Lineage,
}

impl Cut {
    /// Needs all stripes.
    pub fn of(node: &Node, db: &mut Db<'_>) -> Cut {
        let owned = if node.is_in_cluster() { node.ownership().owned } else { SlotSet::all() };
        Cut { owned, lineage: Lineage::read(db) }
    }
}

struct Hold {
    seat: Seat,
    checkpoint: Arc<Checkpoint>,
    owned: SlotSet,
    /// The parts within blocks that have been named. Any other offset could be inside a value.
    named: BTreeSet<Part>,
    until: Moment,
}

#[derive(Default)]
pub(super) struct Snapshots(Mutex<BTreeMap<u64, Hold>>);

impl Snapshots {
    pub fn hold(&self, node: &Node, checkpoint: Arc<Checkpoint>, cut: Cut, now: Moment) -> Answer {
        let (hold, seat) = (node.next_feed_serial(), node.seat);
        let (index, time) = (checkpoint.position().index, checkpoint.time);
        let (owned, until) = (cut.owned.clone(), now + READER_PATIENCE);
        let mut holds = self.0.lock();
        let mut others = Vec::from_iter(holds.values_mut().filter(|it| it.seat == seat));
        others.sort_by_key(|it| std::cmp::Reverse(it.until));
        others.into_iter().skip(MAX_HOLDS - 1).for_each(|it| it.until = Moment::PAST);
        holds.insert(hold, Hold { seat, checkpoint, owned, named: BTreeSet::new(), until });
        Answer::Snapshot { hold, index, time, cut }
    }

    pub fn keep(&self, hold: u64, is_wanted: bool, now: Moment) {
        let time = if is_wanted { READER_PATIENCE } else { KEPT_AFTER_END };
        self.0.lock().entry(hold).and_modify(|it| it.until = now + time);
    }

    pub fn read(&self, node: &Node, hold: u64, part: Part, turn: &mut Turn<'_>) -> Poll<Answer> {
        turn.take_time()?;
        let has_part =
            |it: &&Hold| it.seat == node.seat && (part.offset == 0 || it.named.contains(&part));
        let found = self
            .0
            .lock()
            .get(&hold)
            .filter(has_part)
            .map(|it| (it.checkpoint.clone(), it.owned.clone()));
        let Some((checkpoint, owned)) = found else { return Ok(Answer::Gone) };
        self.keep(hold, true, turn.now);
        let (effects, next) = match read_part(node, &checkpoint, &owned, part) {
            Ok(read) => read,
            Err(error) => return Ok(Answer::Refused(format!("ERR {error}").into())),
        };
        let within_block = next.filter(|next| next.offset > 0);
        self.0.lock().entry(hold).and_modify(|it| it.named.extend(within_block));
        Ok(Answer::Part { effects: effects.into(), time: checkpoint.time, next })
    }

    /// The first index that their readers will go on from.
    pub fn first_needed(&self, node: &Node) -> u64 {
        let holds = self.0.lock();
        let own = holds.values().filter(|hold| hold.seat == node.seat);
        own.map(|hold| hold.checkpoint.position().index + 1).min().unwrap_or(u64::MAX)
    }

    /// Says whether any are left. Closing a deleted file takes a while.
    pub fn tidy(&self, root: &Node, now: Moment) -> bool {
        let is_in_the_way = |hold: &Hold| {
            root.seat(hold.seat).is_none_or(|node| {
                let current = || node.shipping.entries.get().and_then(|it| it.checkpoint());
                node.group.is_disk_full()
                    && current().is_none_or(|it| it.file.id() != hold.checkpoint.file.id())
            })
        };
        let is_over = |_: &u64, hold: &mut Hold| hold.until <= now || is_in_the_way(hold);
        let ended = Vec::from_iter(self.0.lock().extract_if(.., is_over));
        let last = ended.into_iter().filter_map(|(_, hold)| Arc::into_inner(hold.checkpoint));
        last.for_each(|checkpoint| checkpoint.file.retire());
        !self.0.lock().is_empty()
    }
}

/// The effects that build the clients' keys in one part, and the part after it.
fn read_part(
    node: &Node,
    checkpoint: &Checkpoint,
    owned: &SlotSet,
    mut part: Part,
) -> Result<(Vec<u8>, Option<Part>), Box<dyn Error>> {
    let (mut block, mut shown, mut read_bytes) = (Vec::new(), Vec::new(), 0);
    let has_all = owned.len() == SLOTS;
    while read_bytes < PART_BYTES {
        if !checkpoint.file.read_block(part.block, &mut block)? {
            return Ok((shown, None));
        }
        let mut rest = &block[part.offset..];
        let effects = keyspace::expand(&mut rest, node.group.keyspace.flash())?;
        for effect in Effects::new(&effects) {
            if let effect @ Effect::Key(place, _) = effect?
                && place.db != DbIndex::SYSTEM
                && (has_all || owned.contains(Slot::of(place.key)))
            {
                effect.encode(&mut shown);
            }
        }
        read_bytes += block.len().max(effects.len());
        part = match rest.is_empty() {
            true => Part { block: part.block + 1, offset: 0 },
            false => Part { offset: block.len() - rest.len(), ..part },
        };
    }
    Ok((shown, Some(part)))
}
