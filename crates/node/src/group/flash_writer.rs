//! The flash tier's background work: writes its buffers, cleans its segments, and passes on what it
//! needs of the rest of the node.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use consensus::probe::{self, Path};
use consensus::{Bell, Moment, Result};
use flash::Flash;
use tracing::warn;

use super::Input;
use crate::Node;
use crate::pacing::Pacer;

/// Values end without telling anyone, so garbage is looked for this often.
const IDLE_PERIOD: Duration = Duration::from_millis(100);
/// After puts have waited this long for space to be freed, they are told that there is none.
const SPACE_PATIENCE: Duration = Duration::from_secs(30);
const WARNING_PERIOD: Duration = Duration::from_secs(5);

pub struct FlashWriter {
    node: Arc<Node>,
    flash: Arc<Flash>,
    bell: Arc<Bell>,
    pacer: Pacer,
    short_since: Option<Moment>,
    was_refusing: bool,
    next_warning: Moment,
}

impl FlashWriter {
    /// None for a node without a disk. It should run from before the data is loaded.
    pub fn new(node: Arc<Node>) -> Option<FlashWriter> {
        let (flash, bell) = (node.group.flash.clone()?, Arc::<Bell>::default());
        let rung = bell.clone();
        flash.connect(move || rung.ring());
        Some(FlashWriter {
            node,
            flash,
            bell,
            pacer: Pacer::default(),
            short_since: None,
            was_refusing: false,
            next_warning: Moment::PAST,
        })
    }

    pub fn bell(&self) -> &Bell {
        &self.bell
    }

    /// Gives the time to wait for the bell before the next step. After an error the node must stop.
    pub fn step(&mut self) -> Result<Duration> {
        self.bell.reset();
        let now = self.node.host.now();
        self.was_refusing |= self.is_refusing();
        if let Some(damage) = self.flash.poll_damage() {
            probe::reach(Path::SegmentDamaged);
            self.warn(now, &damage);
            if self.node.durability != crate::Durability::Off {
                self.node.group.inputs.send(Input::Damage);
            }
        }
        let wait = match self.flash.write() {
            Ok(true) => Duration::ZERO,
            Ok(false) => self.clean(now),
            Err(error @ (storage::Error::Sync { .. } | storage::Error::Poisoned { .. })) => {
                return Err(error.into());
            }
            // The buffer is still there, so nothing is lost, and puts are refused meanwhile.
            Err(error) => {
                self.warn(now, &error);
                IDLE_PERIOD
            }
        };
        if self.was_refusing && !self.is_refusing() {
            self.was_refusing = false;
            self.node.notify();
        }
        Ok(wait)
    }

    fn is_refusing(&self) -> bool {
        self.flash.is_busy() || self.flash.is_full()
    }

    fn clean(&mut self, now: Moment) -> Duration {
        let needs = self.flash.needs();
        let is_checkpoint_failing = self.ask_for_checkpoint();
        self.short_since = needs.is_short.then(|| self.short_since.unwrap_or(now));
        if let Some(rest) = self.pacer.poll_rest(now).filter(|_| !needs.is_cleaning_urgent) {
            return rest;
        }
        // Until the log has been replayed, it would move values that are about to be replaced.
        if (self.node.is_loaded() || needs.is_cleaning_urgent) && self.flash.clean() {
            probe::reach(Path::SegmentCleaned);
            self.node.record_job("the cleaning of flash", now);
            self.pacer.handle_burst(&self.node, now);
            return Duration::ZERO;
        }
        let is_overdue = self.short_since.is_some_and(|since| now.since(since) > SPACE_PATIENCE);
        if is_overdue || is_checkpoint_failing {
            self.flash.stop_waiting();
        }
        if self.flash.stats().segments == 0 && self.flash.size_bytes() == 0 {
            return Duration::MAX;
        }
        IDLE_PERIOD
    }

    /// Asks if that would free enough, and says whether it is of no use just now.
    fn ask_for_checkpoint(&self) -> bool {
        let group = &self.node.group;
        let current = self.node.shipping.entries.get().and_then(|entries| entries.checkpoint());
        let Some(current) = current else { return false };
        // Until it is loaded, nothing else refers to a checkpoint's segments.
        let is_in_use = group.applied.load(SeqCst) >= current.position().index
            && self.node.is_loaded()
            && !group.is_reloading.load(SeqCst)
            && !group.repair.is_under_way();
        if is_in_use && current.pins.are_worth_replacing(current.file.bytes()) {
            group.checkpoints.suggest();
        }
        !is_in_use || group.checkpoints.report().failure.is_some()
    }

    fn warn(&mut self, now: Moment, trouble: &dyn std::fmt::Display) {
        if now >= self.next_warning {
            self.next_warning = now + WARNING_PERIOD;
            warn!("{trouble}");
        }
    }
}
