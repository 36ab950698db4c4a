//! The replicas of data groups that a process has, and their files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cluster::{GroupId, GroupRecord, Map, Stage, is_hosted_by};
use consensus::probe::{self, Path};
use consensus::{Entries, Error, Identity, NodeId, Result, Stored};
use flash::Flash;
use storage::{Disk, Options, Section};
use tracing::{info, warn};

use crate::{Crew, Node, Seat};

/// A node has about this many replicas. Each begins with such a part of its `flash-size`.
const FLASH_SHARES: u64 = 3;

/// A member whose parts the host is to run, until [`Node::is_retired`]. Its sequencer is rung then.
pub struct Opened {
    pub node: Arc<Node>,
    pub crew: Crew,
    pub entries: Arc<Entries>,
}

struct Hosted {
    section: Arc<Section>,
    /// None if its files are missing or damaged, or its group has put it out.
    node: Option<Arc<Node>>,
    /// A deletion that was cut short also leaves files missing, so the map has to say which it is.
    missing: Option<Error>,
}

pub(super) struct Hosting {
    root: Arc<Node>,
    disk: Arc<dyn Disk>,
    options: Options,
    random: fastrand::Rng,
    hosted: BTreeMap<(GroupId, NodeId), Hosted>,
    last_seat: Seat,
    pub opened: Vec<Opened>,
}

impl Hosting {
    /// Opens the replicas that the directory has, without asking the map.
    pub fn new(root: Arc<Node>, disk: Arc<dyn Disk>, options: Options) -> Result<Hosting> {
        let (names, random) = (Section::names(&*disk)?, fastrand::Rng::with_seed(options.seed));
        let (hosted, last_seat, opened) = Default::default();
        let mut hosting = Hosting { root, disk, options, random, hosted, last_seat, opened };
        for name in names {
            match hosting.parse_name(&name) {
                Some(replica) => hosting.open(replica, None)?,
                None if name.starts_with("group-") => {
                    warn!(
                        "the files that begin with {name:?} are of another cluster, and are left alone"
                    )
                }
                None => {}
            }
        }
        Ok(hosting)
    }

    /// The replicas that this node should have, and cannot serve.
    pub fn lost(&self) -> Vec<NodeId> {
        self.hosted.iter().filter(|(_, it)| it.node.is_none()).map(|(&(_, id), _)| id).collect()
    }

    /// Retires those that have failed. Their files stay while the map lists them: there may be no
    /// other copy.
    pub fn give_up_failed(&mut self) {
        for hosted in self.hosted.values_mut() {
            let is_over =
                |node: &mut Arc<Node>| node.is_retired() || node.group.view.lock().is_removed;
            hosted
                .node
                .take_if(is_over)
                .filter(|node| !node.is_retired())
                .inspect(|node| node.retire());
        }
    }

    /// Lets the replicas have `flash-size` as they need it. The directory counts while it has keys.
    pub fn divide_flash(&self) {
        let size_bytes @ 1.. = self.root.settings().flash_size.0 else { return };
        let root = Some(&self.root).filter(|root| root.group.keyspace.has_slots());
        let nodes = self.hosted.values().filter_map(|it| it.node.as_ref()).chain(root);
        Flash::divide(size_bytes, &Vec::from_iter(nodes.filter_map(|it| it.group.flash.clone())));
    }

    /// `map` must be as new as any that this directory has been changed by.
    pub fn follow(&mut self, map: &Map) -> Result {
        let is_listed = |(group, id): &(GroupId, NodeId)| {
            map.groups.get(group).is_some_and(|it| it.replicas.iter().any(|it| it.id == *id))
        };
        for ((group, _), hosted) in self.hosted.extract_if(.., |replica, _| !is_listed(replica)) {
            info!("deleting this node's replica of group {}", group.0);
            hosted.node.inspect(|node| node.retire());
            hosted.section.destroy()?;
        }
        self.hosted
            .values_mut()
            .filter_map(|it| it.missing.take())
            .for_each(|it| report_damage(&it));
        for (&group, record) in &map.groups {
            for replica in &record.replicas {
                if is_hosted_by(replica.id, self.root.id()) {
                    self.provide((group, replica.id), replica.stage, record, map)?;
                }
            }
        }
        Ok(())
    }

    fn provide(
        &mut self,
        replica: (GroupId, NodeId),
        stage: Stage,
        record: &GroupRecord,
        map: &Map,
    ) -> Result {
        if self.hosted.contains_key(&replica) {
            return Ok(());
        }
        let others = record.replicas.iter().filter(|other| other.id != replica.1);
        let contacts =
            Vec::from_iter(others.filter_map(|other| {
                Some((other.id, map.host_of(other.id)?.1.peer_address.clone()))
            }));
        // Under its old id, a member that has forgotten its votes could give one twice.
        let is_new = matches!(
            (stage, contacts.is_empty()),
            (Stage::Founding, true) | (Stage::Joining, false)
        );
        let identity =
            Identity { node: replica.1, starts: 0, contacts, ..self.root.placement.identity };
        match self.open(replica, is_new.then_some(&identity)) {
            // It is tried again.
            Err(Error::Storage(error)) if error.is_full() => Ok(()),
            other => other,
        }
    }

    fn open(&mut self, replica: (GroupId, NodeId), newcomer: Option<&Identity>) -> Result {
        let section = Arc::new(Section::new(self.disk.clone(), &self.name(replica)));
        let is_own = is_hosted_by(replica.1, self.root.id());
        let mut missing = None;
        let node = match is_own.then(|| self.start(replica.0, section.clone(), newcomer)) {
            Some(Err(error @ Error::Storage(storage::Error::Missing { .. }))) => {
                missing = Some(error);
                None
            }
            Some(Err(error)) if is_damage(&error) => {
                report_damage(&error);
                None
            }
            other => other.transpose()?.flatten(),
        };
        self.hosted.insert(replica, Hosted { section, node, missing });
        Ok(())
    }

    fn start(
        &mut self,
        group: GroupId,
        disk: Arc<dyn Disk>,
        newcomer: Option<&Identity>,
    ) -> Result<Option<Arc<Node>>> {
        let options = Options { seed: self.random.u64(..), ..self.options };
        let mut settings = (*self.root.settings()).clone();
        settings.flash_size.0 = settings.flash_size.0.div_ceil(FLASH_SHARES);
        let flash = settings.flash_options(self.random.u64(..));
        let stored = match (Stored::open(disk.clone(), flash)?, newcomer) {
            (Some(stored), _) => stored,
            (None, Some(identity)) => {
                info!("creating a replica of group {}", group.0);
                Stored::create(disk.clone(), identity, options, flash)?
            }
            (None, None) => return Ok(None),
        };
        let Some(seat) = self.last_seat.next() else {
            warn!("this node takes no further replica until it is restarted");
            return Ok(None);
        };
        self.last_seat = seat;
        let node =
            Node::beside(&self.root, (seat, group), stored.identity.clone(), stored.flash.clone());
        node.duties.has_stored_data.store(stored.last_position().index > 0, SeqCst);
        let entries = stored.entries.clone();
        let crew = node.start(disk, stored, options).inspect_err(|_| node.retire())?;
        self.opened.push(Opened { node: node.clone(), crew, entries });
        Ok(Some(node))
    }

    fn name(&self, (group, replica): (GroupId, NodeId)) -> String {
        format!("group-{}-{replica}-{}", group.0, self.root.placement.identity.cluster)
    }

    fn parse_name(&self, name: &str) -> Option<(GroupId, NodeId)> {
        let mut words = name.split('-').skip(1);
        let group = GroupId(words.next()?.parse().ok()?);
        let replica = (group, NodeId(u64::from_str_radix(words.next()?, 16).ok()?));
        (self.name(replica) == name).then_some(replica)
    }
}

fn report_damage(error: &Error) {
    probe::reach(Path::ReplicaDamaged);
    warn!("{error}; its replica will be rebuilt from the others");
}

fn is_damage(error: &Error) -> bool {
    match error {
        Error::Storage(error) => error.is_damage(),
        Error::Forgetful => true,
        Error::Unreadable(_) | Error::InCluster | Error::UnfitForCluster(_) => false,
    }
}

impl Node {
    /// Whether it has yet to load what its files had when they were opened.
    pub(crate) fn is_restoring(&self) -> bool {
        self.duties.has_stored_data.load(SeqCst) && !self.is_loaded()
    }

    /// Takes the error that has ended one of this member's parts, and gives it back if the whole
    /// process must stop. A data group's replica that is damaged is replaced instead.
    pub fn handle_failure(&self, error: Error) -> Result {
        if self.is_retired() {
            return Ok(());
        }
        if self.is_root() || !is_damage(&error) {
            return Err(error);
        }
        report_damage(&error);
        self.retire();
        self.call_steward();
        Ok(())
    }
}
