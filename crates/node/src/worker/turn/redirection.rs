//! In a cluster: finds the group for a request, or tells its client where to go.

use std::time::Duration;

use commands::{Command, Error, Flags};
use keyspace::{Slot, SlotStanding};

use super::{Flow, Steps, refuse, to_leader};
use crate::control::Action;
use crate::worker::gather::{Gather, Merge};
use crate::worker::reach::Reach;
use crate::worker::runner::Runner;
use crate::worker::session::{Session, State, Wait};
use crate::{Node, Seat};

const CROSS_SLOT: Error = Error::new("CROSSSLOT Keys in request don't hash to the same slot");
const NOT_SERVED: Error = Error::new("CLUSTERDOWN Hash slot not served");
const NOT_WITH_KEYS: Error =
    Error::new("ERR In a cluster, a transaction cannot manage users, scripts or functions");
const IN_SEVERAL_GROUPS: Error = Error::new(
    "ERR A transaction cannot reach all of this node's keys, which are in several groups",
);

enum Route {
    Seat(Seat),
    Refused(Error),
    /// Its slot is moving, or its group is electing a leader.
    Unsettled,
}

impl Steps<'_> {
    /// The usual case, in which there is nothing to find.
    #[inline(always)]
    pub(super) fn is_plainly_here(&self, node: &Node, session: &Session) -> bool {
        let reach = self.plans[self.done].reach;
        matches!(reach, Reach::Slot(_))
            && reach.may_follow_at(node)
            && node.group.is_serving()
            && session.state.transaction.is_none()
    }

    /// None if the next request is to run at the runner's present seat.
    #[inline(never)]
    pub(super) fn route(
        &self,
        command: &Command<Action>,
        runner: &mut Runner,
        session: &mut Session,
    ) -> Option<Flow> {
        let (reach, state) = (self.plans[self.done].reach, &session.state);
        let is_exec = matches!(command.handler, Some(Action::Exec))
            || (matches!(command.handler, Some(Action::Once))
                && self.is_once_of_exec(&runner.node));
        self.note_script(command, &runner.node);
        let is_about_all = command.spec.name == "ping" || matches!(reach, Reach::Gathered(_));
        if is_about_all && runner.all().any(|it| it.node.is_restoring()) {
            return Some(self.await_loading(&runner.node.clone(), runner, session));
        }
        let route = match (reach, &state.transaction) {
            (_, Some(queued)) if is_exec && !queued.is_doomed => {
                let without_keys =
                    if command.spec.name == "once" { Reach::Directory } else { Reach::Primary };
                route_transaction(queued.reach, without_keys, state, runner)
            }
            (Reach::Anywhere, _) => return None,
            (_, Some(_)) => Route::Refused(self.admit_to_transaction(command, runner, session)?),
            (Reach::Gathered(_), None) if command.spec.name == "once" => Route::Refused(CROSS_SLOT),
            (Reach::Gathered(_), None) if may_soon_lead(runner) => Route::Unsettled,
            (Reach::Gathered(merge), None) => match gather(merge, runner) {
                Gather { seats, .. } if seats.len() == 1 => Route::Seat(seats[0]),
                all => return Some(begin_gather(all, runner, session)),
            },
            // Its token has to be found again.
            (Reach::Primary, None) if command.spec.name == "once" => Route::Seat(Seat::ROOT),
            (_, None) => {
                let is_read = command.spec.flags.contains(Flags::READONLY)
                    || command.spec.name == "ssubscribe";
                let is_about_running = matches!(command.handler, Some(Action::Kill(_)))
                    || command.spec.name == "function|stats";
                match runner.all().find(|it| is_about_running && it.node.scripts.is_slow(&it.node))
                {
                    Some(running) => Route::Seat(running.node.seat),
                    None => route(reach, is_read && state.reads_locally, runner),
                }
            }
        };
        let error = match route {
            Route::Seat(seat) if seat == runner.node.seat => return None,
            Route::Seat(seat) => {
                runner.take_seat(seat);
                return Some(Flow::Reseated);
            }
            Route::Refused(error) => error,
            Route::Unsettled => {
                let (now, patience) =
                    (runner.conditions.now, runner.conditions.settings.leader_wait_millis);
                if now.since(*session.unrouted_since.get_or_insert(now))
                    <= Duration::from_millis(patience.into())
                {
                    return Some(Flow::Wait(Wait::Node));
                }
                NOT_SERVED
            }
        };
        // Clients follow a redirection of EXEC only if it is the whole reply.
        if session.state.end_transaction_if(is_exec).is_some() {
            runner.count_rejection(self.plans[self.done].command.clone().ok(), error.text());
            session.reply().error(error.text());
            return Some(Flow::Done);
        }
        Some(refuse(self.request(), &error, runner, session))
    }

    /// The directory's leader may answer `SCRIPT LOAD` before this node has the script.
    fn note_script(&self, command: &Command<Action>, node: &Node) {
        match (command.spec.name, self.request().get(2), &node.cluster) {
            ("script|load", Some(body), Some(cluster)) => cluster.recent_scripts.add(body),
            ("script|flush", _, Some(cluster)) => cluster.recent_scripts.clear(),
            _ => {}
        }
    }

    /// Notes the slot of a request that is about to be queued. A slot that is unsettled now is
    /// waited for by EXEC.
    fn admit_to_transaction(
        &self,
        command: &Command<Action>,
        runner: &Runner,
        session: &mut Session,
    ) -> Option<Error> {
        let reach = self.plans[self.done].reach;
        let is_management = matches!(command.handler, Some(Action::Users(_) | Action::Script(_)));
        match (reach, session.state.transaction.as_mut()?) {
            (Reach::Directory | Reach::Gathered(_), _) if is_management => Some(NOT_WITH_KEYS),
            (Reach::Gathered(_), _) if primaries(runner).count() > 1 => Some(IN_SEVERAL_GROUPS),
            (Reach::SeveralSlots, _) => Some(CROSS_SLOT),
            (Reach::Slot(slot), queued) => {
                queued.reach = queued.reach.and(slot);
                let Route::Refused(error) = route_slot(slot, session.state.reads_locally, runner)
                else {
                    return None;
                };
                Some(error)
            }
            _ => None,
        }
    }
}

fn route(reach: Reach, may_follow: bool, runner: &Runner) -> Route {
    match reach {
        Reach::Slot(slot) => route_slot(slot, may_follow, runner),
        Reach::SeveralSlots => Route::Refused(CROSS_SLOT),
        Reach::Primary => match primaries(runner).next() {
            None if may_soon_lead(runner) => Route::Unsettled,
            first => Route::Seat(first.unwrap_or(Seat::ROOT)),
        },
        _ => Route::Seat(Seat::ROOT),
    }
}

/// Its watches have to be in its group, which is where they are checked.
fn route_transaction(reach: Reach, without_keys: Reach, state: &State, runner: &Runner) -> Route {
    let mut watched = state.watches.iter().map(|watch| Slot::of(&watch.key));
    let reach = match reach {
        Reach::Anywhere => watched.next().map_or(without_keys, Reach::Slot),
        _ => reach,
    };
    let route = route(reach, false, runner);
    match route {
        Route::Seat(seat)
            if let Some(Runner { node, .. }) = runner.at(seat)
                && watched.any(|slot| {
                    Reach::Slot(slot) != reach
                        && node.group.keyspace.standing(slot) == SlotStanding::Foreign
                }) =>
        {
            Route::Refused(CROSS_SLOT)
        }
        _ => route,
    }
}

fn route_slot(slot: Slot, may_follow: bool, runner: &Runner) -> Route {
    let mut follower = None;
    for node in runner.all().map(|runner| &runner.node) {
        match (node.group.keyspace.standing(slot), node.group.is_serving()) {
            (SlotStanding::Owned, true) => return Route::Seat(node.seat),
            (SlotStanding::Paused, true) => return Route::Unsettled,
            // After a move two may claim it, and each must not send the request to the other.
            (SlotStanding::Owned, false) if may_follow && node.is_loaded() => {
                follower = follower.max(Some(node.seat))
            }
            _ => {}
        }
    }
    follower.map(Route::Seat).unwrap_or_else(|| match runner.node.root().address_for(slot) {
        // Clients take the port from the end, and expect no brackets.
        Some(address) => {
            Route::Refused(format!("MOVED {slot} {}", address.replace(['[', ']'], "")).into())
        }
        None => Route::Unsettled,
    })
}

/// The seats that lead a group with slots, in an order that does not depend on the present one.
fn primaries(runner: &Runner) -> impl Iterator<Item = Seat> {
    let is_primary =
        |it: &&Runner| it.node.group.is_serving() && it.node.group.keyspace.has_slots();
    let mut seats = Vec::from_iter(runner.all().filter(is_primary).map(|it| it.node.seat));
    seats.sort();
    seats.into_iter()
}

/// While one of its groups is electing a leader, what a node leads is not known. A FLUSHALL at each
/// node would miss that group. One that has no leader for long counts as another node's.
fn may_soon_lead(runner: &Runner) -> bool {
    runner.all().any(|it @ Runner { node, view, .. }| {
        !node.group.is_serving()
            && node.group.keyspace.has_slots()
            && view.leader.is_none_or(|leader| leader == node.id())
            && !it.is_leader_overdue()
    })
}

fn gather(merge: Merge, runner: &Runner) -> Gather {
    let mut seats = Vec::from_iter(primaries(runner));
    if merge.includes_directory() && !seats.contains(&Seat::ROOT) {
        seats.push(Seat::ROOT);
    }
    Gather { merge, seats, replies: Vec::new() }
}

fn begin_gather(mut gather: Gather, runner: &mut Runner, session: &mut Session) -> Flow {
    let Some(first) = gather.seats.pop() else {
        let reply = gather.finish(runner.node.group.keyspace.seed(), session.state.protocol);
        session.reply().raw(&reply);
        return Flow::Done;
    };
    let flow = to_leader(session);
    if matches!(flow, Flow::Forward) {
        runner.take_seat(first);
        session.gather = Some(Box::new(gather));
    }
    flow
}
