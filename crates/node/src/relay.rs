//! Puts every message between processes on the route that the [`Mesh`] gives.

use std::time::Duration;

use consensus::{Arrival, Identity, Lane, Link, Membership, Mesh, NodeId, Probe, Waybill};
use parking_lot::Mutex;

use crate::peer::Content;
use crate::{Host, PeerMessage};

pub(crate) struct Relay {
    mesh: Mutex<Mesh>,
    /// One lane can arrive over two links at once, while its route changes.
    arrivals: [Mutex<()>; Lane::ALL.len()],
}

impl Relay {
    pub fn new(identity: &Identity) -> Relay {
        let mesh = Mutex::new(Mesh::new(identity.node, identity.starts));
        Relay { mesh, arrivals: Default::default() }
    }

    pub fn send(&self, host: &dyn Host, to: NodeId, content: Content, is_quiet: bool) {
        let route = if is_quiet { Mesh::route_quietly } else { Mesh::route };
        let (hop, waybill) = route(&mut self.mesh.lock(), to);
        host.send(hop, PeerMessage(Content::Routed(waybill, Box::new(content))));
    }

    /// Passes a message on, or if it is for this process, calls `deliver` with its origin.
    pub fn receive(
        &self,
        host: &dyn Host,
        from: NodeId,
        (waybill, content): (Waybill, Box<Content>),
        deliver: impl FnOnce(NodeId, PeerMessage),
    ) {
        let lane = content.lane();
        let _in_order = self.arrivals[lane as usize].lock();
        let arrival = self.mesh.lock().handle_waybill(from, waybill, lane);
        match arrival {
            Arrival::From(origin) => deliver(origin, PeerMessage(*content)),
            Arrival::PassOn(hop, rest) => {
                host.send(hop, PeerMessage(Content::Routed(rest, content)))
            }
            Arrival::Overtaken => {}
        }
    }

    pub fn handle_probe(&self, host: &dyn Host, from: NodeId, probe: Probe) {
        self.mesh.lock().handle_probe(from, probe, host.now());
    }

    pub fn handle_tick(&self, host: &dyn Host) {
        let mut mesh = self.mesh.lock();
        let probes = mesh.handle_tick(host.now());
        drop(mesh);
        for (to, probe) in probes {
            host.send(to, PeerMessage(Content::Probe(Box::new(probe))));
        }
    }

    pub fn set_members(&self, membership: &Membership) {
        self.mesh.lock().set_members(membership.members.iter().map(|member| member.id));
    }

    /// To those of `peers` that it has a direct link with. Asking keeps them measured.
    pub fn round_trips(&self, peers: impl Iterator<Item = NodeId>) -> Vec<Duration> {
        let mut mesh = self.mesh.lock();
        peers.filter_map(|peer| mesh.measure(peer)).collect()
    }

    /// Has their links probed for as long as this is asked.
    pub fn watch(&self, peers: Vec<NodeId>) {
        peers.into_iter().for_each(|peer| _ = self.mesh.lock().measure(peer));
    }

    pub fn links(&self) -> Vec<Link> {
        self.mesh.lock().links().collect()
    }

    pub fn detours(&self) -> Vec<(NodeId, Vec<NodeId>)> {
        self.mesh.lock().detours().map(|(to, relays)| (to, relays.to_vec())).collect()
    }
}
