//! What each user has used of this node, and what that amounts to when users compete.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use consensus::Moment;
use parking_lot::Mutex;

use crate::{Node, Settings};

const NANOS_PER_SECOND: f64 = 1e9;
/// A tenant that has been below a cap may run this far ahead of it.
const BURST: Duration = Duration::from_millis(100);
/// Use of different resources that lies this close together counts as made at once.
const OVERLAP_NANOS: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    /// In nanoseconds. The others are in bytes.
    Cpu,
    Network,
    Log,
    Flash,
}

impl Resource {
    pub const ALL: [Resource; 4] =
        [Resource::Cpu, Resource::Network, Resource::Log, Resource::Flash];
}

/// A number for each resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amounts([u64; 4]);

impl Index<Resource> for Amounts {
    type Output = u64;

    fn index(&self, resource: Resource) -> &u64 {
        &self.0[resource as usize]
    }
}

impl IndexMut<Resource> for Amounts {
    fn index_mut(&mut self, resource: Resource) -> &mut u64 {
        &mut self.0[resource as usize]
    }
}

impl Amounts {
    #[inline]
    pub fn add(&mut self, more: Amounts) {
        Resource::ALL.into_iter().for_each(|resource| self[resource] += more[resource]);
    }
}

/// What the settings say of one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub weight: u32,
    /// For each second. Zero is no cap.
    pub caps: Amounts,
    pub latency_target: Option<Duration>,
}

impl Terms {
    pub fn of(name: &[u8], settings: &Settings) -> Terms {
        let rules = settings.tenants.of(name);
        let millis = rules.latency_target_millis.unwrap_or(settings.latency_target_millis);
        Terms {
            weight: rules.weight,
            caps: rules.caps,
            latency_target: (millis > 0).then(|| Duration::from_millis(millis.into())),
        }
    }
}

/// For each resource, the nanoseconds of a worker that are the same share of the node as one unit.
#[derive(Clone, Copy)]
pub(crate) struct Prices([f64; 4]);

impl Prices {
    pub fn new(settings: &Settings) -> Prices {
        let cpu = f64::from(settings.threads.max(1)) * NANOS_PER_SECOND;
        let [network, log, flash] =
            [settings.network_bandwidth, settings.log_bandwidth, settings.flash_bandwidth];
        Prices([cpu, network.0 as f64, log.0 as f64, flash.0 as f64].map(|all| cpu / all))
    }

    fn of(self, resource: Resource, amount: u64) -> u64 {
        (self.0[resource as usize] * amount as f64) as u64
    }

    /// The cost of the resource that `usage` has the greatest share of.
    pub fn dominant(self, usage: Amounts) -> u64 {
        Resource::ALL
            .map(|resource| self.of(resource, usage[resource]))
            .into_iter()
            .fold(0, u64::max)
    }
}

/// How a tenant stands, by the use that all threads have reported.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Balance {
    /// What its dominant resources have cost so far, by [`Prices`].
    pub cost: u64,
    /// Until when it is over a cap.
    pub capped_until: Moment,
}

#[derive(Default)]
struct Ledger {
    used: Amounts,
    refused_requests: u64,
    costs: Amounts,
    caps: Amounts,
    /// When each cap will have allowed all that was used, as a [`Moment`].
    paid_at: Amounts,
}

/// One user's account on this node. It lasts until the user is deleted.
#[derive(Default)]
pub(crate) struct Tenant(Mutex<Ledger>);

impl Tenant {
    pub fn add_refusals(&self, requests: u64) {
        self.0.lock().refused_requests += requests;
    }

    /// Adds what one thread has spent on it.
    pub fn settle(&self, spent: Amounts, caps: Amounts, prices: Prices, now: Moment) -> Balance {
        let ledger = &mut *self.0.lock();
        ledger.used.add(spent);
        // A debt under one cap says nothing about another.
        if std::mem::replace(&mut ledger.caps, caps) != caps {
            ledger.paid_at = Amounts::default();
        }
        let least_cost = ledger.costs.0.into_iter().fold(0, u64::max).saturating_sub(OVERLAP_NANOS);
        let mut balance = Balance::default();
        for resource in Resource::ALL {
            let amount = spent[resource];
            let cost = &mut ledger.costs[resource];
            *cost = least_cost.max(*cost).saturating_add(prices.of(resource, amount));
            balance.cost = balance.cost.max(*cost);
            if caps[resource] > 0 {
                let nanos = amount as f64 / caps[resource] as f64 * NANOS_PER_SECOND;
                let paid_at = &mut ledger.paid_at[resource];
                *paid_at = now.0.max(*paid_at).saturating_add(nanos as u64);
                let until = Moment(paid_at.saturating_sub(BURST.as_nanos() as u64));
                balance.capped_until = balance.capped_until.max(until);
            }
        }
        balance
    }
}

/// One tenant's figures, for `INFO` and `/metrics`.
pub(crate) struct Report {
    pub label: String,
    pub weight: u32,
    pub used: Amounts,
    pub refused_requests: u64,
}

impl Node {
    /// Of the users that have used anything here, by name.
    pub(crate) fn tenant_reports(&self) -> Vec<Report> {
        let (users, settings) = (self.access.users(), self.settings());
        let reports = users.accounts.values().filter_map(|account| {
            let Ledger { used, refused_requests, .. } = *account.tenant.0.lock();
            let (label, weight) = (label(&account.name), settings.tenants.of(&account.name).weight);
            (used != Amounts::default()).then_some(Report { label, weight, used, refused_requests })
        });
        reports.collect()
    }
}

/// A name may hold any bytes. Those that a reader of `INFO` could take for its syntax become `%XX`.
fn label(name: &[u8]) -> String {
    let piece = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"-_.@/+".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    name.iter().map(piece).collect()
}
