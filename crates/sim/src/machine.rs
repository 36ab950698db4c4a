//! A machine: its disk and clocks, which outlive each process on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use consensus::{Identity, Stored};
use fastrand::Rng;
use flash::Flash;
use node::{Durability, Node, Placement, Settings, Steward};
use storage::simulated::SimDisk;
use storage::{Disk, Options, SharedSyncs};

use crate::network::Traffic;
use crate::process::{Process, SimHost, Thread};
use crate::timing::{Clock, Handicap, Pace};
use crate::witness::Witness;
use crate::{Part, Setup};

const WALL_CLOCK_AT_START: Duration = Duration::from_secs(1_800_000_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    Kill,
    PowerLoss,
}

pub(crate) struct Machine {
    pub number: usize,
    pub disk: SimDisk,
    pub witness: Witness,
    pub clock: Clock,
    pace: Pace,
    pub handicap: Handicap,
    pub is_learner: bool,
    pub process: Option<Process>,
    /// As of its last start.
    pub identity: Option<Identity>,
    /// When it next has something to do: a step, or without a process, a start.
    pub due: Duration,
    /// How the process ends when the disk's fuse blows, and for how long it then stays down.
    pub fuse: (Crash, Duration),
    /// The faults that it has been given, which excuse a stop.
    pub has_failing_sync: bool,
    pub has_flipped_bit: bool,
    pub has_capacity: bool,
    /// Whether its last process asked to be healed.
    pub knows_damage: bool,
    /// Whether it has been switched off for good.
    pub is_dead: bool,
    pub traffic: Traffic,
}

impl Machine {
    pub fn new(
        number: usize,
        is_learner: bool,
        setup: &Setup,
        now: Duration,
        rng: &mut Rng,
    ) -> Machine {
        let reading = Duration::from_millis(rng.u64(1..1_000_000));
        Machine {
            number,
            disk: SimDisk::new(rng.u64(..)),
            witness: Witness::default(),
            clock: Clock::new(reading, now),
            pace: Pace::new(setup.is_uneven, rng),
            handicap: Handicap::default(),
            is_learner,
            process: None,
            identity: None,
            due: now,
            fuse: (Crash::PowerLoss, Duration::MAX),
            has_failing_sync: false,
            has_flipped_bit: false,
            has_capacity: false,
            knows_damage: false,
            is_dead: false,
            traffic: Traffic::default(),
        }
    }

    pub fn client_address(&self) -> String {
        format!("machine-{}:6379", self.number)
    }

    pub fn peer_address(&self) -> String {
        format!("machine-{}:16379", self.number)
    }

    pub fn node(&self) -> Option<&Node> {
        self.process.as_ref().map(|process| &*process.node)
    }

    /// Its member of each group, beginning with the root.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.process.iter().flat_map(|process| &process.members).map(|member| &*member.node)
    }

    /// Starts from the directory, or if it is fresh, as `newcomer`. False if there is neither.
    pub fn boot(
        &mut self,
        newcomer: Option<Identity>,
        setup: &Setup,
        now: Duration,
        rng: &mut Rng,
    ) -> consensus::Result<bool> {
        let disk = share_syncs(self.witness.watch(&self.disk), setup, rng)?;
        let options =
            Options { seed: rng.u64(..), segment_bytes: setup.segment_bytes, spare_files: 2 };
        let mut settings = Settings {
            threads: rng.u32(1..=3),
            durability: setup.durability,
            learner: self.is_learner,
            leader_wait_millis: setup.leader_wait_millis,
            // Its values are small, so only the smallest slices cut them.
            slice_micros: if rng.bool() { 0 } else { Settings::default().slice_micros },
            ..Settings::default()
        };
        if let Some(cluster) = setup.cluster {
            settings.cluster_enabled = true;
            settings.cluster_rebuild_seconds = cluster.rebuild_seconds;
            settings.zone = self.number.checked_rem(cluster.zones).map(|zone| zone.to_string());
        }
        // Longer than all the jumps of a wall clock together.
        settings.once_seconds = 3600;
        settings.checkpoint_log_size.0 = setup.checkpoint_log_bytes;
        // Its logs are small, and are to be trimmed all the same.
        settings.changes_window.0 = 0;
        if let Some(&size @ 1..) = rng.choice(&setup.flash_sizes) {
            (settings.flash_size.0, settings.flash_min_value_size.0) = (size, 1);
            (settings.maxmemory.0, settings.flash_spill_percent) = (1 << 30, 0);
        }
        let flash_options = settings.flash_options(rng.u64(..));
        let is_stored = setup.durability != Durability::Off;
        let found =
            is_stored.then(|| Stored::open(disk.clone(), flash_options)).transpose()?.flatten();
        let (identity, stored) = match (found, newcomer) {
            (Some(mut stored), Some(told)) if stored.is_applicant() => {
                stored.identity.contacts = told.contacts;
                (stored.identity.clone(), Some(stored))
            }
            (Some(stored), _) => (stored.identity.clone(), Some(stored)),
            (None, Some(identity)) => {
                let create = || Stored::create(disk.clone(), &identity, options, flash_options);
                let stored = is_stored.then(create).transpose()?;
                (identity, stored)
            }
            (None, None) => return Ok(false),
        };
        self.identity = Some(identity.clone());
        let placement = Placement {
            identity,
            client_address: self.client_address(),
            peer_address: self.peer_address(),
            run_seed: rng.u64(..),
        };
        let host = Arc::new(SimHost::default());
        self.show_time_to(&host, now);
        let flash = match &stored {
            Some(stored) => Some(stored.flash.clone()),
            None if flash_options.size_bytes > 0 => Some(Flash::open(disk.clone(), flash_options)?),
            None => None,
        };
        let node = Node::new(settings, placement, flash, host.clone());
        let start = |stored: Stored| {
            let entries = stored.entries.clone();
            node.start(disk.clone(), stored, options).map(|crew| (crew, entries))
        };
        let started = stored.map(start).transpose()?;
        let steward = Steward::new(&node, disk, options)?;
        self.process = Some(Process::new(node, host, started, steward, now));
        Ok(true)
    }

    pub fn crash(&mut self, crash: Crash) {
        // No destructor may tidy up.
        self.disk.fail_from_step(0);
        self.process = None;
        match crash {
            Crash::Kill => self.disk.kill(),
            Crash::PowerLoss => self.disk.power_loss(),
        }
    }

    /// Steps the thread that is due, and gives its member and its part.
    pub fn step(&mut self, now: Duration, rng: &mut Rng) -> (usize, Part, consensus::Result) {
        self.show_time(now);
        let process = self.process.as_mut().expect("only a running machine is stepped");
        let at = (0..process.threads.len()).min_by_key(|&at| process.threads[at].due);
        let at = at.expect("it has threads");
        let Thread { member, part, .. } = process.threads[at];
        let outcome = process.step(member, part).map(|wait| {
            let thread = &mut process.threads[at];
            thread.is_woken = wait.is_zero();
            thread.due = match wait {
                Duration::MAX => Duration::MAX,
                // So that the next write finds it asleep, and waits for the whole delay.
                Duration::ZERO if !self.handicap.delay(part, now).is_zero() => now,
                _ => now + self.clock.true_span(wait) + self.pace.delay(part, rng),
            };
        });
        (member, part, outcome)
    }

    /// Schedules the threads that were rung, and `fed`, which has input.
    pub fn wake(&mut self, fed: Option<Part>, now: Duration, rng: &mut Rng) {
        let Some(process) = &mut self.process else { return };
        self.due = Duration::MAX;
        for at in 0..process.threads.len() {
            let Thread { member, part, is_woken, .. } = process.threads[at];
            let is_rung = !is_woken && (fed == Some(part) || process.is_rung(member, part));
            let thread = &mut process.threads[at];
            if is_rung {
                let delay = self.pace.delay(part, rng) + self.handicap.delay(part, now);
                (thread.due, thread.is_woken) = (thread.due.min(now + delay), true);
            }
            if thread.due < thread.stalled_until {
                thread.due = thread.stalled_until + self.pace.delay(part, rng);
            }
            thread.due = self.handicap.turn(thread.due);
            self.due = self.due.min(thread.due);
        }
    }

    /// Whether none of its threads can run.
    pub fn is_frozen(&self, now: Duration) -> bool {
        let mut threads = self.process.iter().flat_map(|process| &process.threads);
        self.handicap.turn(now) > now || threads.all(|thread| thread.stalled_until > now)
    }

    pub fn show_time(&self, now: Duration) {
        self.process.iter().for_each(|process| self.show_time_to(&process.host, now));
    }

    fn show_time_to(&self, host: &SimHost, now: Duration) {
        host.monotonic_nanos.store(self.clock.read(now).as_nanos() as u64, Relaxed);
        let wall_nanos = (WALL_CLOCK_AT_START + now).as_nanos() as u64;
        let offset_nanos = self.clock.wall_offset_millis * 1_000_000;
        host.wall_nanos.store(wall_nanos.saturating_add_signed(offset_nanos), Relaxed);
    }
}

/// The disk as a process sees it. The journal is as small as a log's file, so that it often fills.
pub(crate) fn share_syncs(
    disk: Arc<dyn Disk>,
    setup: &Setup,
    rng: &mut Rng,
) -> storage::Result<Arc<dyn Disk>> {
    Ok(match setup.cluster {
        Some(_) => Arc::new(SharedSyncs::open(disk, 2 * setup.segment_bytes, rng.u64(..))?),
        None => disk,
    })
}
