//! Who uses the journal, and when. Whichever log finds it free writes what all have queued.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use super::journal::{self, Found, Journal};
use super::{failed_sync, is_full, split_log_name};
use crate::{Disk, Error, File, Result, SyncCounts};

/// A sync by another log than the last adds this to the crowding, and any other takes one away.
const CROWDING_STEP: u32 = 2;
/// Sharing begins at half of this, and ends at none.
const MAX_CROWDING: u32 = 32;
/// How many syncs go unshared after the journal has found no room.
const SYNCS_BEFORE_RETRY: u32 = 10_000;

/// A log's file that is open for writing.
pub(super) struct Owner {
    pub name: String,
    /// Through the page cache. Being a handle of its own, it too is told of a failed sync.
    pub cached: Box<dyn File>,
}

pub(super) struct Pool {
    disk: Arc<dyn Disk>,
    journal_bytes: u64,
    seed: u64,
    /// What the start found, until that has been written to the logs.
    found: RwLock<Option<Result<Found>>>,
    state: Mutex<State>,
    is_free: Condvar,
    asked: AtomicU64,
    made: AtomicU64,
}

#[derive(Default)]
struct State {
    /// None while a thread works on it.
    desk: Option<Desk>,
    queue: Queue,
    /// How many queues have been taken, and how many made durable.
    taken: u64,
    finished: u64,
    /// Whose each name is. Only that one may use the journal.
    owners: BTreeMap<String, Weak<Owner>>,
    /// For each name that the journal may have: the offset below which all those writes lie.
    covered: BTreeMap<String, u64>,
    last_section: String,
    crowding: u32,
    is_crowded: bool,
    syncs_until_retry: u32,
    /// After a failed sync the journal has the only good copy, and must stay as it is.
    failure: Option<String>,
}

#[derive(Default)]
struct Queue {
    records: Vec<u8>,
    /// With where the writes of each end.
    owners: Vec<(Arc<Owner>, u64)>,
}

#[derive(Default)]
struct Desk {
    journal: Option<Journal>,
    /// The files that need the journal until they are synced.
    dependents: Vec<Arc<Owner>>,
}

impl State {
    fn check(&self) -> io::Result<()> {
        self.failure.clone().map_or(Ok(()), |failure| Err(io::Error::other(failure)))
    }

    fn note_sync(&mut self, owner: &Owner) {
        let section = split_log_name(&owner.name).map_or("", |(section, _)| section);
        if section == self.last_section {
            self.crowding = self.crowding.saturating_sub(1);
        } else {
            self.crowding = MAX_CROWDING.min(self.crowding + CROWDING_STEP);
            section.clone_into(&mut self.last_section);
        }
        self.is_crowded = self.crowding >= if self.is_crowded { 1 } else { MAX_CROWDING / 2 };
        self.syncs_until_retry = self.syncs_until_retry.saturating_sub(1);
    }
}

impl Pool {
    pub fn new(disk: Arc<dyn Disk>, found: Result<Found>, journal_bytes: u64, seed: u64) -> Pool {
        let state = Mutex::new(State { desk: Some(Desk::default()), ..State::default() });
        let (is_free, asked, made) = Default::default();
        Pool {
            disk,
            journal_bytes,
            seed,
            found: RwLock::new(Some(found)),
            state,
            is_free,
            asked,
            made,
        }
    }

    pub fn counts(&self) -> SyncCounts {
        SyncCounts { asked: self.asked.load(Relaxed), made: self.made.load(Relaxed) }
    }

    pub fn read_patched(
        &self,
        name: &str,
        file: &dyn File,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<()> {
        let found = self.found.read();
        file.read_at(buffer, offset)?;
        found.iter().flatten().for_each(|found| found.patch(name, buffer, offset));
        Ok(())
    }

    pub fn check_damage(&self) -> io::Result<()> {
        Err(io::Error::other(match &*self.found.read() {
            Some(Err(Error::Damaged { path, offset, problem })) => {
                Error::Damaged { path: path.clone(), offset: *offset, problem }
            }
            Some(Err(Error::Missing { path })) => Error::Missing { path: path.clone() },
            _ => return Ok(()),
        }))
    }

    /// For when a log begins anew, which means that its owner has accepted the loss.
    pub fn write_off_damage(&self) -> io::Result<()> {
        if self.check_damage().is_err()
            && let found @ Some(Err(_)) = &mut *self.found.write()
        {
            journal::set_aside(&*self.disk)?;
            *found = None;
        }
        Ok(())
    }

    /// Writes what the start found to the logs, unless that has been done, and empties the journal.
    pub fn replay(&self) -> io::Result<()> {
        if !matches!(*self.found.read(), Some(Ok(_))) {
            return Ok(());
        }
        let mut slot = self.found.write();
        let Some(Ok(found)) = &*slot else { return Ok(()) };
        if let Some(salt) = found.salt {
            found.replay(&*self.disk)?;
            let mut journal = Journal::open(&*self.disk, salt)?;
            journal.empty(self.seed)?;
            journal.file.sync().map_err(|cause| self.failed_sync(cause))?;
            self.state.lock().desk = Some(Desk { journal: Some(journal), ..Desk::default() });
        }
        *slot = None;
        Ok(())
    }

    pub fn enrol(&self, name: &str, cached: Box<dyn File>) -> Arc<Owner> {
        let owner = Arc::new(Owner { name: name.to_owned(), cached });
        self.state.lock().owners.insert(name.to_owned(), Arc::downgrade(&owner));
        owner
    }

    /// Sees to it that the journal has nothing under this name, nor will have until it is enrolled.
    pub fn release(&self, name: &str) -> io::Result<()> {
        self.replay()?;
        let mut state = self.state.lock();
        if state.owners.remove(name).is_some() {
            // Its last writes may be on their way.
            self.finish_queue(&mut state).map_err(|cause| self.failed_sync(cause))?;
        }
        self.empty_while(state, |state| state.covered.contains_key(name)).map_err(|cause| {
            if self.state.lock().failure.is_some() { self.failed_sync(cause) } else { cause }
        })
    }

    fn failed_sync(&self, cause: io::Error) -> io::Error {
        failed_sync(self.disk.path_of(journal::NAME), cause)
    }

    pub fn is_worthwhile(&self) -> bool {
        let state = self.state.lock();
        state.is_crowded && state.syncs_until_retry == 0
    }

    /// Makes `records` durable, whose writes end at `end`. False if the file has lost its name.
    pub fn sync_shared(&self, owner: &Arc<Owner>, records: &[u8], end: u64) -> io::Result<bool> {
        let mut state = self.state.lock();
        if state.owners.get(&owner.name).is_none_or(|it| it.as_ptr() != Arc::as_ptr(owner)) {
            return Ok(false);
        }
        self.asked.fetch_add(1, Relaxed);
        state.note_sync(owner);
        state.queue.records.extend_from_slice(records);
        state.queue.owners.push((owner.clone(), end));
        self.finish_queue(&mut state).map(|()| true)
    }

    /// For writes from `start` on, which no older copy may then be laid over.
    pub fn sync_alone(&self, owner: &Owner, file: &dyn File, start: u64) -> io::Result<()> {
        self.asked.fetch_add(1, Relaxed);
        let mut state = self.state.lock();
        state.note_sync(owner);
        self.empty_while(state, |it| it.covered.get(&owner.name).is_some_and(|&end| start < end))?;
        self.sync(file)?;
        self.state.lock().check()
    }

    fn sync(&self, file: &dyn File) -> io::Result<()> {
        self.made.fetch_add(1, Relaxed);
        file.sync().inspect_err(|error| self.state.lock().failure = Some(error.to_string()))
    }

    /// Returns once all that is queued now is durable.
    fn finish_queue(&self, state: &mut MutexGuard<'_, State>) -> io::Result<()> {
        let ticket = state.taken + u64::from(!state.queue.owners.is_empty());
        while state.finished < ticket {
            state.check()?;
            let Some(mut desk) = state.desk.take() else {
                self.is_free.wait(state);
                continue;
            };
            let queue = std::mem::take(&mut state.queue);
            state.taken += 1;
            for (owner, end) in &queue.owners {
                let covered = state.covered.entry(owner.name.clone()).or_default();
                *covered = (*covered).max(*end);
            }
            let result = MutexGuard::unlocked(state, || self.commit(&mut desk, queue));
            state.finished += u64::from(result.is_ok());
            state.desk = Some(desk);
            self.is_free.notify_all();
            result?;
        }
        Ok(())
    }

    fn empty_while(
        &self,
        mut state: MutexGuard<'_, State>,
        is_due: impl Fn(&State) -> bool,
    ) -> io::Result<()> {
        while is_due(&state) {
            state.check()?;
            let Some(mut desk) = state.desk.take() else {
                self.is_free.wait(&mut state);
                continue;
            };
            let result = MutexGuard::unlocked(&mut state, || self.empty(&mut desk));
            state.desk = Some(desk);
            self.is_free.notify_all();
            return result;
        }
        Ok(())
    }

    /// Fails only if a sync does. Without room in the journal, it syncs the files themselves.
    fn commit(&self, desk: &mut Desk, Queue { records, owners }: Queue) -> io::Result<()> {
        for (owner, _) in owners {
            if !desk.dependents.iter().any(|known| Arc::ptr_eq(known, &owner)) {
                desk.dependents.push(owner);
            }
        }
        if desk.journal.is_none() {
            match Journal::create(&*self.disk, self.journal_bytes, self.seed.max(1)) {
                Ok(journal) => desk.journal = Some(journal),
                Err(error) if is_full(&error) => {}
                Err(error) => self.state.lock().failure = Some(error.to_string()),
            }
        }
        if let Some(journal) = &mut desk.journal
            && journal.append(&records)
        {
            return self.sync(&*journal.file);
        }
        let is_usable = self.empty(desk).is_ok() && desk.journal.is_some();
        let mut state = self.state.lock();
        if !is_usable {
            state.syncs_until_retry = SYNCS_BEFORE_RETRY;
        }
        state.check()
    }

    fn empty(&self, desk: &mut Desk) -> io::Result<()> {
        desk.dependents.iter().try_for_each(|owner| self.sync(&*owner.cached))?;
        desk.dependents.clear();
        self.state.lock().check()?;
        if let Some(journal) = &mut desk.journal {
            journal.empty(self.seed)?;
            self.sync(&*journal.file)?;
        }
        self.state.lock().covered.clear();
        Ok(())
    }
}
