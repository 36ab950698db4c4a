//! Sends a node's data to a client: as an RDB file, or as a backup that goes on with the log.
//!
//! The [`Shipper`] does the reading and encoding, so that no worker waits for either. Each
//! shipment reaches its session through a [`Pipe`], and pauses while that is full.

mod blocks;
mod shipment;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use commands::rdb::Dialect;
use commands::{Error, Result};
use consensus::{Bell, Entries, Mailbox};
use parking_lot::Mutex;
use wire::Reply;

use self::shipment::Shipment;
use crate::Node;

const MAX_SHIPMENTS: usize = 8;
/// About the most that waits in a pipe, and as much again in its session.
const PIPE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Cargo {
    /// As a primary sends it to a replica that has no need to know its length first.
    Rdb { dialect: Dialect, is_functions_only: bool, answers_psync: bool },
    /// See `HOLDFAST BACKUP` in docs/formats.md. `after` is an index of this group's log.
    Backup { after: Option<u64>, follows: bool },
}

#[derive(Default)]
pub(crate) struct Pipe {
    bytes: Mutex<Vec<u8>>,
    is_ended: AtomicBool,
}

impl Pipe {
    /// Moves on what the session has room for. True once there will be no more.
    pub fn pour(&self, node: &Node, out: &mut Reply<'_>) -> bool {
        if out.position() >= PIPE_BYTES {
            return false;
        }
        // In this order, so that the last bytes are not left behind.
        let (is_ended, bytes) =
            (self.is_ended.load(SeqCst), std::mem::take(&mut *self.bytes.lock()));
        out.raw(&bytes);
        if bytes.len() >= PIPE_BYTES {
            node.shipping.orders.bell.ring();
        }
        is_ended || node.is_retired()
    }
}

/// The shipper, as other parts see it.
pub(crate) struct Shipping {
    orders: Mailbox<Shipment>,
    /// None with durability off, and until the log is open.
    pub entries: OnceLock<Arc<Entries>>,
    under_way: AtomicUsize,
    unarchived: AtomicU64,
}

impl Default for Shipping {
    fn default() -> Shipping {
        Shipping {
            orders: Mailbox::default(),
            entries: OnceLock::new(),
            under_way: AtomicUsize::new(0),
            unarchived: AtomicU64::new(u64::MAX),
        }
    }
}

impl Shipping {
    /// Dropping the pipe cancels the shipment.
    pub fn order(&self, node: &Node, cargo: Cargo) -> Result<Arc<Pipe>> {
        let admit = |count| (count < MAX_SHIPMENTS).then_some(count + 1);
        if self.under_way.try_update(SeqCst, SeqCst, admit).is_err() {
            return Err(Error::new("ERR too many exports and backups are under way"));
        }
        let pipe = Arc::<Pipe>::default();
        self.orders.send(Shipment::new(node, cargo, Arc::downgrade(&pipe)));
        Ok(pipe)
    }

    /// The first index of the log that a backup has yet to send.
    pub fn unarchived(&self) -> u64 {
        self.unarchived.load(SeqCst)
    }
}

pub struct Shipper {
    node: Arc<Node>,
    shipments: Vec<Shipment>,
}

impl Shipper {
    pub fn new(node: Arc<Node>) -> Shipper {
        Shipper { node, shipments: Vec::new() }
    }

    pub fn bell(&self) -> &Bell {
        &self.node.shipping.orders.bell
    }

    /// Gives the time to wait for the bell before the next step.
    pub fn step(&mut self) -> Duration {
        let (node, mut wait) = (&*self.node, Duration::MAX);
        self.shipments.extend(node.shipping.orders.take());
        let mut is_walking = self.shipments.iter().any(Shipment::is_walking);
        self.shipments.retain_mut(|shipment| {
            let next = shipment.step(node, is_walking);
            is_walking |= shipment.is_walking();
            wait = wait.min(next.unwrap_or(Duration::MAX));
            node.shipping.under_way.fetch_sub(next.is_none().into(), SeqCst);
            next.is_some()
        });
        let unarchived = self.shipments.iter().filter_map(Shipment::unarchived).min();
        node.shipping.unarchived.store(unarchived.unwrap_or(u64::MAX), SeqCst);
        wait
    }
}
