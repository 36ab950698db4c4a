//! Backs up each of a cluster's groups, and stores a [`Set`] once they have every slot between them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use client::{Client, Frame};
use keyspace::codec::Reader;
use keyspace::{SlotSet, UnixMillis};
use node::dataset::SlotSurvey;
use parking_lot::Mutex;

use super::catalog::{Base, Catalog, Set, hexadecimal};
use super::take::{Archiver, RETRY_PERIOD, take_base, watch_signals};
use super::{Store, TRANSFER_PATIENCE, show_time};
use crate::dialer::Remote;
use crate::machine::random_id;

/// A backup gives up after so many rounds that have left slots out.
const MOST_ROUNDS: u32 = 30;
const LISTING_PERIOD: Duration = Duration::from_millis(200);
const LISTING_PATIENCE: Duration = Duration::from_secs(5);

/// A cluster's groups, as one node knew them.
#[derive(Clone)]
pub struct Listing {
    time: UnixMillis,
    groups: Vec<Group>,
}

#[derive(Clone)]
struct Group {
    number: u32,
    log: u64,
    /// Those that it has or is getting.
    slots: SlotSet,
    addresses: Vec<String>,
}

impl Listing {
    /// None for a plain group.
    pub fn of(node: &Remote) -> Result<Option<Listing>> {
        match node.ask(LISTING_PATIENCE, |mut it| it.call(&["HOLDFAST", "BACKUP", "GROUPS"]))? {
            Frame::Error(_) => Ok(None),
            reply => {
                Listing::parse(&reply).context("the node's list of groups makes no sense").map(Some)
            }
        }
    }

    fn parse(reply: &Frame) -> Option<Listing> {
        let group = |frame: &Frame| {
            let [number, log, Frame::Bulk(slots), addresses @ ..] = frame.items()? else {
                return None;
            };
            Some(Group {
                number: number.text()?.parse().ok()?,
                log: hexadecimal(log.text()?)?,
                slots: SlotSet::decode(&mut Reader(slots)).ok()?,
                addresses: addresses
                    .iter()
                    .map(|it| Some(it.text()?.to_owned()))
                    .collect::<Option<_>>()?,
            })
        };
        let (time, groups) = reply.items()?.split_first()?;
        let time = UnixMillis(time.text()?.parse().ok()?);
        Some(Listing { time, groups: groups.iter().map(group).collect::<Option<_>>()? })
    }

    /// Asks `node`, or else any other that this names.
    fn renewed(&self, node: &Remote) -> Result<Listing> {
        let others = self.groups.iter().filter(|it| it.number == 0).flat_map(|it| &it.addresses);
        let mut nodes = [&node.address].into_iter().chain(others);
        let answer = nodes.find_map(|address| Listing::of(&node.dialer.at(address)).ok()?);
        answer.context("no node of the cluster answers")
    }

    fn group(&self, number: u32) -> Option<&Group> {
        self.groups.iter().find(|group| group.number == number)
    }
}

impl Group {
    /// Tries `work` with each of its nodes in turn.
    fn with_any_node<T>(
        &self,
        node: &Remote,
        mut work: impl FnMut(Client) -> Result<T>,
    ) -> Result<T> {
        let mut result = Err(anyhow!("no node has it yet"));
        for address in &self.addresses {
            result = result.or_else(|_| work(node.dialer.at(address).connect(TRANSFER_PATIENCE)?));
        }
        result.with_context(|| format!("cannot back up group {}", self.number))
    }
}

/// Takes a base of each group, and another of each that has got slots which the others had lost.
/// Gives the set, and how many bytes were stored.
pub fn take_set(node: &Remote, mut listing: Listing, store: &Store) -> Result<(Set, usize)> {
    store.create()?;
    let (mut taken, mut bytes) = (BTreeMap::<u32, (Base, SlotSet)>::new(), 0);
    let (mut missing, mut failure) = (SlotSet::all(), None);
    for _ in 0..MOST_ROUNDS {
        for group in &listing.groups {
            if taken.contains_key(&group.number) && group.slots.intersection(&missing).is_empty() {
                continue;
            }
            let take = |mut client| {
                let mut survey = SlotSurvey::default();
                let (base, size) = take_base(&mut client, store, Some(group.number), |block| {
                    Ok(survey.add(block)?)
                })?;
                bytes += size;
                Ok((base, survey.finish(group.number)?))
            };
            // A group without slots may come or go meanwhile, and is not needed.
            match group.with_any_node(node, take) {
                Ok(found) => _ = taken.insert(group.number, found),
                Err(error) => failure = Some(error),
            }
        }
        missing = taken.values().fold(SlotSet::all(), |left, (_, owned)| left.without(owned));
        if missing.is_empty() && taken.contains_key(&0) {
            let bases = Vec::from_iter(taken.into_iter().map(|(number, (base, _))| (number, base)));
            return Ok((store_set(store, UnixMillis(0), &bases)?, bytes));
        }
        std::thread::sleep(LISTING_PERIOD);
        listing = listing.renewed(node)?;
    }
    Err(failure.unwrap_or_else(|| anyhow!("{} slots stayed between two groups", missing.len())))
}

fn store_set(store: &Store, earliest: UnixMillis, bases: &[(u32, Base)]) -> Result<Set> {
    let time = bases.iter().map(|(_, base)| base.time).fold(earliest, UnixMillis::max);
    let set = Set { time, nonce: random_id() };
    store.put(&set.name(), &Set::encode(bases)).map(|()| set)
}

/// Archives each group's log until a signal comes. Whenever a group has needed a base, it stores a
/// set of the latest ones, which their logs bring to any later moment.
pub fn follow(node: &Remote, listing: Listing, store: &Store, period: Duration) -> Result<()> {
    store.create()?;
    let (is_stopping, catalog) = (watch_signals()?, Catalog::of(&store.names()?));
    let follower = Follower {
        node,
        store,
        period,
        is_stopping: &is_stopping,
        listing: Mutex::new(listing),
        begun: Mutex::default(),
        is_set_due: AtomicBool::new(true),
    };
    std::thread::scope(|scope| {
        let mut threads = BTreeMap::new();
        while !is_stopping.load(Relaxed) {
            let listing = follower.listing.lock().clone();
            for &Group { number, log, .. } in &listing.groups {
                let (follower, position) = (&follower, catalog.resumption_of(log));
                threads
                    .entry(number)
                    .or_insert_with(|| scope.spawn(move || follower.archive(number, position)));
            }
            // A node that lags may not have listed a group, whose thread then has to begin again.
            threads.retain(|_, thread| !thread.is_finished() || is_stopping.load(Relaxed));
            std::thread::sleep(LISTING_PERIOD);
            if let Err(failure) = follower.keep_up() {
                eprintln!("warning: {failure:#}; trying again");
                std::thread::sleep(RETRY_PERIOD);
            }
        }
        threads.into_values().try_for_each(|it| it.join().expect("a panic ends the process"))
    })?;
    follower.store_set_if_due()
}

struct Follower<'a> {
    node: &'a Remote,
    store: &'a Store,
    period: Duration,
    is_stopping: &'a AtomicBool,
    listing: Mutex<Listing>,
    /// The groups of which the archive has a base, with the log after it.
    begun: Mutex<Vec<u32>>,
    is_set_due: AtomicBool,
}

impl Follower<'_> {
    /// Ends with the group, or on a signal.
    fn archive(&self, number: u32, mut position: Option<(u64, u64)>) -> Result<()> {
        let listed = || self.listing.lock().group(number).cloned();
        while let Some(group) = listed() {
            let begin = |client| Archiver::begin(client, self.store, Some(number), position);
            let outcome = group.with_any_node(self.node, begin).and_then(|mut archiver| {
                self.begun.lock().push(number);
                self.is_set_due.fetch_or(position != Some(archiver.position()), Relaxed);
                let outcome = archiver.run(self.period, self.is_stopping);
                position = Some(archiver.position());
                outcome
            });
            match outcome {
                Err(failure) if !self.is_stopping.load(Relaxed) => {
                    eprintln!("warning: {failure:#}; trying again");
                    std::thread::sleep(RETRY_PERIOD);
                }
                ended => return ended,
            }
        }
        Ok(())
    }

    fn keep_up(&self) -> Result<()> {
        let known = self.listing.lock().clone();
        *self.listing.lock() = known.renewed(self.node)?;
        self.store_set_if_due()
    }

    /// A group that has been dissolved is left out, so the set is of no time before the listing.
    fn store_set_if_due(&self) -> Result<()> {
        let Listing { time, groups } = self.listing.lock().clone();
        let has_all = groups.iter().all(|group| self.begun.lock().contains(&group.number));
        if !has_all || !self.is_set_due.swap(false, Relaxed) {
            return Ok(());
        }
        let store = || {
            let (catalog, mut bases) = (Catalog::of(&self.store.names()?), Vec::new());
            for Group { number, log, .. } in groups {
                let Some(base) = catalog.last_base_of(log) else {
                    bail!("the archive has lost its base of group {number}");
                };
                bases.push((number, base));
            }
            store_set(self.store, time, &bases)
        };
        let set = store().inspect_err(|_| self.is_set_due.store(true, Relaxed))?;
        println!("archiving the whole cluster from {}", show_time(set.time));
        Ok(())
    }
}
