//! From a data directory to a running replica.

use std::sync::Arc;

use flash::Flash;
use storage::{Disk, Entry, HardState, Log, Options, Recovered};
use tracing::warn;

use crate::entries::MEMBERSHIP;
use crate::limits::Limits;
use crate::replica::Wiring;
use crate::{
    Checkpoint, ClusterId, Courier, DiskEvent, DiskUse, Entries, Error, Identity, LogWriter,
    Member, Membership, Replica, Result,
};

/// A data directory that has been read and verified, and not yet changed.
pub struct Stored {
    disk: Arc<dyn Disk>,
    recovered: Recovered,
    pub identity: Identity,
    pub entries: Arc<Entries>,
    /// It has the checkpoint's segments.
    pub flash: Arc<Flash>,
}

/// A replica and the parts that do its disk work.
pub struct Started {
    pub replica: Replica,
    pub writer: LogWriter,
    pub courier: Courier,
}

impl Stored {
    /// As [`Stored::open`], for a reader that puts nothing on flash.
    pub fn read(disk: Arc<dyn Disk>) -> Result<Option<Stored>> {
        Stored::open(disk, flash::Options::new(0, 0))
    }

    /// None for a directory with no Holdfast data.
    pub fn open(disk: Arc<dyn Disk>, flash: flash::Options) -> Result<Option<Stored>> {
        let Some(mut recovered) = storage::recover(disk.clone())? else { return Ok(None) };
        let identity = Identity::decode(&recovered.identity)
            .or(Err(Error::Unreadable("the manifest's identity".to_owned())))?;
        let flash = Flash::open(disk.clone(), flash)?;
        let checkpoint = recovered.checkpoint.map(|id| Checkpoint::open(disk.clone(), &flash, id));
        let checkpoint = checkpoint.transpose()?.map(Arc::new);
        let stored = std::mem::take(&mut recovered.entries);
        let entries = Arc::new(Entries::recovered(recovered.reader(), checkpoint, stored)?);
        Ok(Some(Stored { disk, recovered, identity, entries, flash }))
    }

    /// Whether it has asked to join a group, and has nothing of that group's yet.
    pub fn is_applicant(&self) -> bool {
        !self.identity.contacts.is_empty() && self.last_position().index == 0
    }

    /// Gives a fresh directory its identity.
    pub fn create(
        disk: Arc<dyn Disk>,
        identity: &Identity,
        options: Options,
        flash: flash::Options,
    ) -> Result<Stored> {
        drop(Log::create(disk.clone(), identity.encode(), options)?);
        Ok(Stored::open(disk, flash)?.expect("it was just created"))
    }

    /// The membership at the end of the log, which may not have committed.
    pub fn membership(&self) -> Result<Membership> {
        let window = self.entries.window();
        window.membership_at(window.last_index())
    }

    pub fn last_position(&self) -> crate::Position {
        let window = self.entries.window();
        let index = window.last_index();
        crate::Position { index, term: window.term(index).expect("the last entry has a term") }
    }

    /// The last index that is known, from this directory alone, to have committed.
    pub fn committed(&self) -> Result<u64> {
        let last = self.last_position().index;
        let is_alone = self.membership()?.voters().eq([self.identity.node]);
        let checkpoint = self.entries.checkpoint().map_or(0, |found| found.position().index);
        Ok(if is_alone { last } else { self.recovered.hard_state.commit.clamp(checkpoint, last) })
    }

    /// Opens the log for writing. `me` is this node as it now advertises itself, and `report`
    /// takes what the writer and the courier have for the replica.
    pub fn start(
        mut self,
        me: Member,
        options: Options,
        usage: Arc<DiskUse>,
        report: impl Fn(DiskEvent) + Send + Sync + 'static,
    ) -> Result<Started> {
        self.recovered.warnings.iter().for_each(|warning| warn!("{warning}"));
        let mut random = fastrand::Rng::with_seed(options.seed);
        let has_members = !self.membership()?.members.is_empty();
        let mut log = self.recovered.resume(options)?;
        self.identity.starts += 1;
        log.set_identity(self.identity.encode())?;
        if self.identity.contacts.is_empty() && !has_members {
            found_alone(&mut log, &self.entries, Membership::default(), me.clone())?;
        }
        let (jobs, errands, report) = (Arc::default(), Arc::default(), Arc::new(report));
        let wiring = Wiring { jobs: Arc::clone(&jobs), errands: Arc::clone(&errands) };
        let (entries, hard_state) = (self.entries, log.hard_state());
        Ok(Started {
            replica: Replica::new(
                self.identity,
                me,
                entries.clone(),
                hard_state,
                wiring,
                Limits::of(options),
                random.fork(),
            )?,
            writer: LogWriter::new(
                log,
                entries.checkpoint(),
                jobs,
                errands.clone(),
                report.clone(),
                usage,
            ),
            courier: Courier {
                disk: self.disk,
                flash: self.flash,
                entries,
                errands,
                report,
                random,
                download: None,
            },
        })
    }

    /// Makes this member the only one of a new group, with everything in its log committed. The
    /// new `cluster` id keeps the former members out, should they come back.
    pub fn secede(mut self, cluster: ClusterId, options: Options) -> Result {
        let mut membership = self.membership()?;
        let Some(me) = membership.get(self.identity.node).cloned() else {
            return Err(Error::Forgetful);
        };
        for id in Vec::from_iter(membership.members.iter().map(|member| member.id)) {
            membership = if id == me.id { membership } else { membership.without(id) };
        }
        let mut log = self.recovered.resume(options)?;
        // The id changes first: after a crash between the two, the node is cut off and not a rival.
        (self.identity.cluster, self.identity.contacts) = (cluster, Vec::new());
        log.set_identity(self.identity.encode())?;
        found_alone(&mut log, &self.entries, membership, me)
    }
}

/// Appends and commits, in a term of its own, a membership in which `me` is the one voter.
fn found_alone(log: &mut Log, entries: &Entries, others: Membership, me: Member) -> Result {
    let membership = others.with(Member { votes: true, wants_vote: true, ..me });
    let (index, term) = (log.last_index().unwrap_or(0) + 1, log.hard_state().term + 1);
    let entry = Entry { index, term, kind: MEMBERSHIP, data: membership.encode().into() };
    let hard_state = HardState { term, vote: 0, commit: index };
    let locations = log.append(std::slice::from_ref(&entry), hard_state)?;
    let mut window = entries.window();
    window.push(&entry);
    window.locate(crate::Position { index, term }, locations[0]);
    Ok(())
}
