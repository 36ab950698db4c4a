//! What clients do only in a cluster: follow redirections, and repeat requests under ONCE.

use std::time::Duration;

use history::{Op, OpId};
use wire::Frame;

use super::{Client, Clients, Sent, is_refusal};
use crate::{Event, Failure, Form, Result, World};

/// A judged command with its token, which is sent until it is answered.
#[derive(Clone)]
pub(super) struct Once {
    id: OpId,
    op: Op,
    form: Form,
    token: u64,
    /// Once it has one, it is still sent now and then, to show that its token has moved along.
    answer: Option<Frame>,
}

/// What a client has yet to send again.
pub(super) enum Retry {
    Judged(Op, Form),
    Once(Once),
}

impl Client {
    /// For when that machine is down.
    pub(super) fn forget_first_route(&mut self) {
        let Some(&(down, _)) = self.retries.first() else { return };
        self.retries.retain(|(to, retry)| *to != down || matches!(retry, Retry::Once(_)));
        self.retries.iter_mut().filter(|(to, _)| *to == down).for_each(|(to, _)| *to = None);
    }
}

impl Clients {
    /// Some keys' names begin with it, so that they share a slot. It is empty in a plain group.
    pub(super) fn any_tag(&mut self) -> String {
        if self.is_cluster { format!("{{t{}}}", self.rng.u8(..6)) } else { String::new() }
    }

    /// A cluster's seed is long, so its clients save their strength for the moves.
    pub(super) fn longest_pause(&self, world: &World) -> Duration {
        match self.is_cluster {
            true if world.map().moves.is_empty() => 6 * self.think_time,
            _ => self.think_time,
        }
    }

    /// Notes where a reply sends the client, if it does.
    pub(super) fn heed(&mut self, number: usize, reply: &Frame, world: &mut World) -> Result {
        let Frame::Error(text) = reply else { return Ok(()) };
        if let ["MOVED", _, address] = Vec::from_iter(text.split(' '))[..] {
            let machine = world.machine_at(address).filter(|_| self.is_cluster);
            self.clients[number].redirection =
                Some(machine.ok_or(Failure::BadReply(text.clone()))?);
            world.coverage.add(Event::Redirected, 1);
        }
        Ok(())
    }

    /// Most clients follow a redirection.
    pub(super) fn follow(&mut self, number: usize, op: &Op, form: Form) {
        let client = &mut self.clients[number];
        if let Some(machine) = client.redirection.filter(|_| form != Form::Watched)
            && self.rng.u8(..8) > 0
        {
            client.retries.push((Some(machine), Retry::Judged(op.clone(), form)));
        }
    }

    /// Where the client's next connection goes, unless to any machine.
    pub(super) fn destination(&mut self, number: usize) -> Option<usize> {
        let client = &mut self.clients[number];
        let redirection = client.redirection.take();
        client.retries.first().map_or(redirection, |(machine, _)| *machine)
    }

    /// Sends all that is for the same machine as the first, and says whether there was any.
    pub(super) fn send_retries(&mut self, number: usize, world: &mut World) -> bool {
        let retries = &mut self.clients[number].retries;
        let Some(&(first, _)) = retries.first() else { return false };
        for (_, retry) in Vec::from_iter(retries.extract_if(.., |(machine, _)| *machine == first)) {
            match retry {
                Retry::Judged(op, form) => self.send_judged(number, op, form, world),
                Retry::Once(once) => self.send_once(number, once, world),
            }
        }
        true
    }

    /// For a connection that has ended.
    pub(super) fn keep_unanswered(&mut self, number: usize, world: &mut World) {
        let client = &mut self.clients[number];
        for sent in client.unanswered.drain(..) {
            if let Sent::Once(once) = sent {
                world.coverage.add(Event::OnceRetried, 1);
                client.retries.push((None, Retry::Once(once)));
            }
        }
    }

    pub(super) fn begin_once(&mut self, number: usize, op: Op, form: Form, world: &mut World) {
        // A repeat may run after the client's later commands, so it counts as another client's.
        let token = self.events + self.clients.len() as u64;
        let id = self.invoke(token as usize, op.clone(), world);
        self.send_once(number, Once { id, op, form, token, answer: None }, world);
        if let Some(old) = self.rng.choice(&self.answered_once).cloned() {
            self.send_once(number, old, world);
        }
    }

    fn send_once(&mut self, number: usize, once: Once, world: &mut World) {
        let mut requests = once.form.requests(&once.op);
        let last = format!("ONCE {} {}", once.token, requests.pop().expect("it has a request"));
        requests.iter().for_each(|request| self.send(number, request, Sent::Unjudged, world));
        self.send(number, &last, Sent::Once(once), world);
    }

    pub(super) fn record_once(
        &mut self,
        number: usize,
        once: Once,
        reply: Frame,
        world: &mut World,
    ) -> Result {
        match &once.answer {
            // That says nothing of an earlier try.
            _ if is_refusal(&reply) => {
                let client = &mut self.clients[number];
                client.retries.push((client.redirection, Retry::Once(once)));
                Ok(())
            }
            Some(answer) if *answer == reply => {
                world.coverage.add(Event::OnceRecalled, 1);
                Ok(())
            }
            Some(answer) => Err(Failure::BadReply(format!(
                "{reply}, to a ONCE that was answered with {answer}"
            ))),
            None => {
                self.answered_once.push(Once { answer: Some(reply.clone()), ..once.clone() });
                self.judge(once.id, once.op, once.form, reply, world)
            }
        }
    }
}
