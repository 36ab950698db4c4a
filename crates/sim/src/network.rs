//! The links between machines. Each lane keeps its order, and may lose or delay anything.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use consensus::{ClusterId, Lane, NodeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route {
    pub from: usize,
    pub to: usize,
    pub lane: Lane,
}

pub(crate) struct Packet {
    pub route: Route,
    pub cluster: ClusterId,
    pub sender: NodeId,
    pub receiver: NodeId,
    pub frame: Bytes,
}

/// What a machine has sent and received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

impl Traffic {
    pub(crate) fn add(&mut self, bytes: usize) {
        self.messages += 1;
        self.bytes += bytes as u64;
    }
}

#[derive(Default)]
struct Link {
    last_arrival: Duration,
    messages: u64,
    cut_until: Duration,
    held_until: Duration,
    /// What is added to its latency, and until when.
    slowness: (Duration, Duration),
}

#[derive(Default)]
pub(crate) struct Network {
    links: BTreeMap<Route, Link>,
    /// By arrival, and then in the order of sending.
    in_flight: BTreeMap<(Duration, u64), Packet>,
    sent: u64,
}

impl Network {
    pub fn send(&mut self, packet: Packet, now: Duration, latency: Duration) {
        let link = self.links.entry(packet.route).or_default();
        link.messages += 1;
        let latency =
            latency + if now < link.slowness.1 { link.slowness.0 } else { Duration::ZERO };
        if now >= link.cut_until {
            link.last_arrival = link.last_arrival.max(now.max(link.held_until) + latency);
            self.sent += 1;
            self.in_flight.insert((link.last_arrival, self.sent), packet);
        }
    }

    pub fn messages_on(&self, route: Route) -> u64 {
        self.links.get(&route).map_or(0, |link| link.messages)
    }

    pub fn next_arrival(&self) -> Duration {
        self.in_flight.first_key_value().map_or(Duration::MAX, |(&(at, _), _)| at)
    }

    pub fn poll_arrival(&mut self) -> Option<Packet> {
        self.in_flight.pop_first().map(|(_, packet)| packet)
    }

    /// Loses what is in flight, and what is sent before `until`.
    pub fn cut(&mut self, route: Route, until: Duration) {
        let link = self.links.entry(route).or_default();
        (link.cut_until, link.last_arrival) = (until, Duration::ZERO);
        self.in_flight.retain(|_, packet| packet.route != route);
    }

    /// What is sent before `until` arrives only then.
    pub fn hold(&mut self, route: Route, until: Duration) {
        self.links.entry(route).or_default().held_until = until;
    }

    pub fn slow(&mut self, route: Route, extra: Duration, until: Duration) {
        self.links.entry(route).or_default().slowness = (extra, until);
    }

    pub fn mend(&mut self) {
        for link in self.links.values_mut() {
            (link.cut_until, link.held_until, link.slowness) = Default::default();
        }
    }
}
