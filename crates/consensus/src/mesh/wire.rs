//! What the mesh sends: probes of its own, and a waybill on everything else.

use keyspace::codec::{Malformed, Put, Reader};

use super::SCOPE_NODES;
use super::chart::{MAX_RELAYS, Sighting, State};
use crate::time::{put_span, read_span};
use crate::{Moment, NodeId};

/// Says where a message comes from and where it goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waybill {
    /// None on the first hop, where the link says it.
    pub(super) origin: Option<NodeId>,
    /// Rises whenever the origin changes its route to the destination.
    pub(super) epoch: u64,
    /// The nodes after the one that receives it. The last is the destination.
    pub(super) onward: Vec<NodeId>,
}

/// Tests one direction of a link, and tells what its sender knows of others. It is never relayed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub(super) sent: Moment,
    /// When the receiver's last probe was sent, plus the time for which the sender has had it.
    pub(super) echo: Option<Moment>,
    /// Whether the sender wants probes in return. If not, that ends its earlier request.
    pub(super) is_asking: bool,
    /// The highest epoch that the sender has had from the receiver.
    pub(super) epoch_seen: u64,
    /// The nodes that it tells of.
    pub(super) scope: Vec<NodeId>,
    /// Those that the receiver should probe, to serve as a relay.
    pub(super) missed: Vec<NodeId>,
    /// One for each ordered pair of the scope.
    pub(super) sightings: Vec<Option<Sighting>>,
}

pub(super) fn pairs(scope: &[NodeId]) -> impl Iterator<Item = (NodeId, NodeId)> {
    let all = scope.iter().flat_map(|&from| scope.iter().map(move |&to| (from, to)));
    all.filter(|(from, to)| from != to)
}

impl Waybill {
    /// Whether it goes from its origin straight to its destination.
    pub fn is_direct(&self) -> bool {
        self.origin.is_none() && self.onward.is_empty()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_number(self.origin.map_or(0, |origin| origin.0));
        out.put_number(self.epoch);
        put_ids(out, &self.onward);
    }

    pub fn decode(r: &mut Reader<'_>) -> Result<Waybill, Malformed> {
        Ok(Waybill {
            origin: Some(NodeId(r.number()?)).filter(|origin| origin.0 != 0),
            epoch: r.number()?,
            onward: ids(r, MAX_RELAYS)?,
        })
    }
}

impl Probe {
    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Probe>() + size_of_val(&self.sightings[..])
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        for number in [self.sent.0, self.echo.map_or(0, |echo| echo.0), self.epoch_seen] {
            out.put_number(number);
        }
        out.push(self.is_asking.into());
        put_ids(out, &self.scope);
        put_ids(out, &self.missed);
        for sighting in &self.sightings {
            out.push(sighting.map_or(0, |sighting| sighting.state as u8 + 1));
            if let Some(Sighting { round_trip, serial, age_ticks, .. }) = *sighting {
                put_span(out, round_trip);
                out.put_number(serial);
                out.put_number(age_ticks.into());
            }
        }
    }

    pub fn decode(r: &mut Reader<'_>) -> Result<Probe, Malformed> {
        let (sent, echo, epoch_seen) = (Moment(r.number()?), Moment(r.number()?), r.number()?);
        let (is_asking, scope, missed) = (r.flag()?, ids(r, SCOPE_NODES)?, ids(r, SCOPE_NODES)?);
        let sighting = |_| {
            let states = [None, Some(State::Down), Some(State::Up), Some(State::Steady)];
            let Some(state) = *states.get(usize::from(r.byte()?)).ok_or(Malformed)? else {
                return Ok(None);
            };
            let round_trip = read_span(r)?;
            Ok(Some(Sighting { state, round_trip, serial: r.number()?, age_ticks: r.narrow()? }))
        };
        let sightings = pairs(&scope).map(sighting).collect::<Result<_, _>>()?;
        let echo = Some(echo).filter(|&echo| echo != Moment::PAST);
        Ok(Probe { sent, echo, is_asking, epoch_seen, scope, missed, sightings })
    }
}

fn put_ids(out: &mut Vec<u8>, ids: &[NodeId]) {
    out.put_number(ids.len() as u64);
    ids.iter().for_each(|id| out.put_number(id.0));
}

fn ids(r: &mut Reader<'_>, most: usize) -> Result<Vec<NodeId>, Malformed> {
    let ids: Vec<_> = r.list(|r| r.number().map(NodeId))?;
    (ids.len() <= most).then_some(ids).ok_or(Malformed)
}
