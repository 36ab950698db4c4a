use keyspace::codec::Reader;

use super::*;
use crate::TICK;

/// Nodes whose ids are their numbers plus one, on links that take no time.
struct Net {
    meshes: Vec<Mesh>,
    cuts: Vec<(usize, usize)>,
    /// Who sends to whom at every tick.
    talks: Vec<(usize, usize)>,
    now: Moment,
    probe_bytes: Vec<usize>,
}

fn id(node: usize) -> NodeId {
    NodeId(node as u64 + 1)
}

impl Net {
    fn new(size: usize, talks: Vec<(usize, usize)>) -> Net {
        let mut meshes = Vec::from_iter((0..size).map(|node| Mesh::new(id(node), 1)));
        meshes.iter_mut().for_each(|mesh| mesh.set_members((0..size).map(id)));
        let mut net =
            Net { meshes, cuts: Vec::new(), talks, now: Moment(1), probe_bytes: vec![0; size] };
        net.run(20);
        net
    }

    fn run(&mut self, ticks: u32) {
        for _ in 0..ticks {
            self.now = self.now + TICK;
            self.talks.iter().for_each(|&(from, to)| drop(self.meshes[from].route(id(to))));
            for from in 0..self.meshes.len() {
                for (to, probe) in self.meshes[from].handle_tick(self.now) {
                    let (to, mut bytes) = (to.0 as usize - 1, Vec::new());
                    probe.encode(&mut bytes);
                    self.probe_bytes[from] += bytes.len();
                    if !self.cuts.contains(&(from, to)) {
                        let probe = Probe::decode(&mut Reader(&bytes)).unwrap();
                        self.meshes[to].handle_probe(id(from), probe, self.now);
                    }
                }
            }
        }
    }

    /// How many links a message crosses, if it arrives.
    fn hops(&mut self, from: usize, to: usize) -> Option<usize> {
        let (mut at, (mut next, mut waybill)) = (from, self.meshes[from].route(id(to)));
        for hops in 1.. {
            let receiver = next.0 as usize - 1;
            if self.cuts.contains(&(at, receiver)) {
                break;
            }
            match self.meshes[receiver].handle_waybill(id(at), waybill, Lane::Log) {
                Arrival::PassOn(hop, rest) => (at, next, waybill) = (receiver, hop, rest),
                arrival => {
                    return (arrival == Arrival::From(id(from)) && receiver == to).then_some(hops);
                }
            }
        }
        None
    }
}

#[test]
fn a_one_way_cut_is_routed_around_until_the_link_has_been_steady() {
    let mut net = Net::new(3, vec![(0, 1)]);
    net.cuts.push((0, 1));
    net.run(30);
    assert_eq!((net.hops(0, 1), net.hops(1, 0)), (Some(2), Some(1)));
    net.cuts.clear();
    net.run(100);
    assert_eq!(net.hops(0, 1), Some(2));
    net.run(70);
    assert_eq!(net.hops(0, 1), Some(1));
}

#[test]
fn a_node_whose_links_come_back_one_by_one_gets_no_detour() {
    let mut net = Net::new(3, vec![(0, 1)]);
    net.cuts = vec![(0, 1), (1, 0), (2, 1), (1, 2)];
    net.run(200);
    net.cuts.truncate(2);
    net.run(8);
    net.cuts.clear();
    net.run(20);
    assert_eq!(net.hops(0, 1), Some(1));
}

#[test]
fn a_message_that_was_overtaken_on_another_route_is_dropped() {
    let mut net = Net::new(3, vec![(0, 1)]);
    let (_, early) = net.meshes[0].route(id(1));
    net.cuts.push((0, 1));
    net.run(30);
    assert_eq!(net.hops(0, 1), Some(2));
    let mut arrive = |lane| net.meshes[1].handle_waybill(id(0), early.clone(), lane);
    assert_eq!(
        [Lane::Log, Lane::Bulk].map(&mut arrive),
        [Arrival::Overtaken, Arrival::From(id(0))]
    );
}

#[test]
fn a_node_whose_count_of_starts_was_set_back_is_heard_again() {
    let mut net = Net::new(3, Vec::new());
    assert_eq!(net.hops(0, 1), Some(1));
    net.meshes[0] = Mesh::new(id(0), 0);
    assert_eq!(net.hops(0, 1), None);
    net.run(5);
    assert_eq!(net.hops(0, 1), Some(1));
}

#[test]
fn a_link_that_falls_out_of_use_is_not_taken_for_broken() {
    let mut net = Net::new(20, vec![(0, 10)]);
    net.talks.clear();
    for _ in 0..800 {
        net.run(1);
        for mesh in &net.meshes {
            assert!(mesh.links().all(|link| link.is_up) && mesh.detours().next().is_none());
        }
    }
    assert!(!net.meshes[0].is_watched(id(10)) && !net.meshes[10].is_watched(id(0)));
}

#[test]
fn a_hundred_members_find_relays_with_no_more_traffic_than_thirty() {
    let busiest = [30, 100].map(|size| {
        let far = |node: usize| [5, 7, 9, 11, 13].map(|step| (node, (node + step) % size));
        let talks = (0..size).flat_map(far).flat_map(|(a, b)| [(a, b), (b, a)]);
        let mut net = Net::new(size, talks.collect());
        net.probe_bytes.fill(0);
        net.cuts = vec![(0, 13), (13, 0), (4, 15)];
        net.run(50);
        let hops = [(0, 13), (13, 0), (4, 15), (15, 4)].map(|(from, to)| net.hops(from, to));
        assert_eq!(hops, [2, 2, 2, 1].map(Some));
        net.probe_bytes.into_iter().max().unwrap()
    });
    assert!(busiest[1] < busiest[0] * 5 / 4 && busiest[1] < 200_000, "{busiest:?}");
}
