//! A seeded user of storage, which knows what a recovery may find.

use std::sync::Arc;

use fastrand::Rng;
use holdfast_storage::simulated::SimDisk;
use holdfast_storage::*;

const LANES: u16 = 3;

/// Files of four blocks, so that a short run rolls and recycles.
pub fn options() -> Options {
    Options { seed: 7, segment_bytes: 4 * BLOCK_BYTES as u64, spare_files: 2 }
}

pub fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    Rng::with_seed(seed).fill(&mut data);
    data
}

pub fn entry(index: u64, term: u64, bytes: usize) -> Entry {
    Entry { index, term, kind: index as u8, data: noise(index << 16 | term, bytes).into() }
}

pub fn hard_state(commit: u64) -> HardState {
    HardState { term: 1, vote: 2, commit }
}

pub fn new_log(disk: &SimDisk) -> Log {
    Log::create(disk.shared(), b"node".to_vec(), options()).unwrap()
}

/// Appends each index as a batch of one block.
pub fn append_each(log: &mut Log, indexes: impl IntoIterator<Item = u64>) -> Vec<Location> {
    let mut append = |index| log.append(&[entry(index, 1, 1000)], hard_state(index)).unwrap()[0];
    indexes.into_iter().map(&mut append).collect()
}

pub fn id(index: u64) -> CheckpointId {
    CheckpointId { index, term: 1, nonce: index }
}

fn lane_blocks(id: CheckpointId, lane: u16) -> Vec<Vec<u8>> {
    (0..2).map(|block| noise(id.nonce ^ u64::from(lane * 2 + block), 300)).collect()
}

/// Writes a checkpoint whose content follows from its id.
pub fn write_checkpoint(disk: Arc<dyn Disk>, id: CheckpointId) -> Result<CheckpointId> {
    let mut writer = CheckpointWriter::create(disk, id)?;
    for block in 0..2 {
        for lane in 0..LANES {
            writer.block(lane, &lane_blocks(id, lane)[block])?;
        }
    }
    writer.finish(&id.nonce.to_le_bytes())
}

fn receive_checkpoint(disk: Arc<dyn Disk>, id: CheckpointId) -> Result<CheckpointId> {
    let peer = SimDisk::new(0).shared();
    let source = CheckpointReader::open(peer.clone(), write_checkpoint(peer, id)?)?;
    let mut incoming = IncomingCheckpoint::create(disk, id)?;
    let mut piece = [0; 1000];
    while let count @ 1.. = source.read_raw(incoming.bytes(), &mut piece)? {
        incoming.append(&piece[..count])?;
    }
    incoming.finish()
}

pub fn read_lane(reader: &CheckpointReader, lane: u16) -> Result<Vec<Vec<u8>>> {
    let (mut lane, mut buffer, mut blocks) = (reader.lane(lane), Vec::new(), Vec::new());
    while lane.read_next(&mut buffer)? {
        blocks.push(buffer.clone());
    }
    Ok(blocks)
}

/// All that a directory holds. The default is a fresh one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub identity: Vec<u8>,
    pub hard_state: HardState,
    pub checkpoint: Option<CheckpointId>,
    /// Those after the checkpoint. How many before it are kept is the log's choice.
    pub entries: Vec<Entry>,
}

impl State {
    /// Reads everything back, and panics if the checkpoint gives wrong bytes without an error.
    pub fn read(disk: Arc<dyn Disk>) -> Result<(State, Option<Recovered>)> {
        let Some(found) = recover(disk.clone())? else { return Ok((State::default(), None)) };
        if let Some(id) = found.checkpoint {
            let reader = CheckpointReader::open(disk, id)?;
            assert_eq!(reader.summary(), id.nonce.to_le_bytes());
            for lane in 0..LANES {
                assert_eq!(read_lane(&reader, lane)?, lane_blocks(id, lane));
            }
        }
        let reader = found.reader();
        let mut state = State {
            identity: found.identity.clone(),
            hard_state: found.hard_state,
            checkpoint: found.checkpoint,
            entries: found
                .entries
                .iter()
                .map(|it| reader.read(it.location))
                .collect::<Result<_>>()?,
        };
        state.trim();
        Ok((state, Some(found)))
    }

    fn base_index(&self) -> u64 {
        self.checkpoint.map_or(0, |it| it.index)
    }

    fn last_index(&self) -> u64 {
        self.base_index() + self.entries.len() as u64
    }

    fn trim(&mut self) {
        let base_index = self.base_index();
        self.entries.retain(|entry| entry.index > base_index);
    }
}

#[derive(Debug)]
pub enum Stop {
    Failed(Error),
    /// Recovery succeeded, but with a state that the workload never had or had moved on from.
    WrongState,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

#[derive(Clone)]
pub struct Workload {
    rng: Rng,
    /// The last state that storage confirmed.
    pub acknowledged: State,
    /// What the calls that have failed since would have made of it.
    in_doubt: Vec<State>,
}

impl Workload {
    pub fn new(seed: u64) -> Workload {
        Workload { rng: Rng::with_seed(seed), acknowledged: State::default(), in_doubt: Vec::new() }
    }

    /// Starts as a node does, and checks what it finds.
    pub fn start(&mut self, disk: &SimDisk) -> Result<Log, Stop> {
        let (state, found) = State::read(disk.shared())?;
        if state != self.acknowledged && !self.in_doubt.contains(&state) {
            return Err(Stop::WrongState);
        }
        Ok(match found {
            Some(found) => self.attempt(state, || found.resume(options()))?,
            None => {
                let next = State { identity: b"node".to_vec(), ..state };
                self.attempt(next, || Log::create(disk.shared(), b"node".to_vec(), options()))?
            }
        })
    }

    pub fn run(&mut self, disk: &SimDisk, actions: usize) -> Result<(), Stop> {
        let mut log = self.start(disk)?;
        Ok((0..actions).try_for_each(|_| self.act(disk, &mut log))?)
    }

    pub fn act(&mut self, disk: &SimDisk, log: &mut Log) -> Result<()> {
        let mut next = self.acknowledged.clone();
        next.hard_state.vote = self.rng.u64(..);
        match self.rng.u8(..20) {
            0..3 if !next.entries.is_empty() => self.checkpoint(disk, log),
            3 => {
                next.hard_state.term += 1;
                let (index, term) = (next.last_index() + self.rng.u64(..3), next.hard_state.term);
                let id = CheckpointId { index, term, nonce: self.rng.u64(..) };
                receive_checkpoint(disk.shared(), id)?;
                (next.checkpoint, next.entries) = (Some(id), Vec::new());
                let hard_state = next.hard_state;
                self.attempt(next, || log.reset_to(id, hard_state))?.remove()
            }
            4 => {
                let identity = noise(self.rng.u64(..), 600);
                let next = State { identity: identity.clone(), ..self.acknowledged.clone() };
                self.attempt(next, || log.set_identity(identity))
            }
            5..8 => {
                next.hard_state.term += 1;
                next.entries.truncate(self.rng.usize(..=next.entries.len()));
                let count = self.rng.u64(1..3);
                self.append(log, next, count)
            }
            _ => {
                let count = self.rng.u64(..4);
                self.append(log, next, count)
            }
        }
    }

    fn append(&mut self, log: &mut Log, mut next: State, count: u64) -> Result<()> {
        let most_bytes = if self.rng.u8(..8) == 0 { 20_000 } else { 2500 };
        let (hard_state, last_index) = (next.hard_state, next.last_index());
        let entries: Vec<_> = (1..=count)
            .map(|n| entry(last_index + n, hard_state.term, self.rng.usize(..most_bytes)))
            .collect();
        next.entries.extend(entries.clone());
        let locations = self.attempt(next, || log.append(&entries, hard_state))?;
        if let Some(&location) = locations.last() {
            assert_eq!(Some(&log.reader().read(location)?), entries.last());
        }
        Ok(())
    }

    fn checkpoint(&mut self, disk: &SimDisk, log: &mut Log) -> Result<()> {
        let mut next = self.acknowledged.clone();
        let &Entry { index, term, .. } = self.rng.choice(&next.entries).unwrap();
        let id = CheckpointId { index, term, nonce: self.rng.u64(..) };
        next.checkpoint = Some(write_checkpoint(disk.shared(), id)?);
        next.trim();
        let keep_from_index = (index + 3).saturating_sub(self.rng.u64(..6));
        let adopted = self.attempt(next, || log.adopt(id, keep_from_index))?;
        assert!(adopted.first_index <= index + 1);
        adopted.garbage.remove()
    }

    fn attempt<T>(&mut self, next: State, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.in_doubt.push(next.clone());
        let value = call()?;
        self.acknowledged = next;
        self.in_doubt.clear();
        Ok(value)
    }
}
