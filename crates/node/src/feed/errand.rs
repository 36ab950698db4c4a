//! One command about subscriptions.

use cluster::GroupId;
use wire::{Protocol, Reply};

use super::call::{Call, UNEXPECTED};
use super::cursor::Start;
use super::feeder::{Poll, Turn};
use super::message::{Answer, Question};
use super::opening::Opening;
use super::subscriptions::{Petition, SNAPSHOT, Subscription, Verb};
use crate::access::Account;

pub(crate) struct Errand {
    petition: Petition,
    /// Until the petition has its cursor.
    opening: Option<Opening>,
    call: Option<Call>,
    protocol: Protocol,
}

impl Errand {
    pub fn new(
        (verb, name, start): (Verb, &[u8], Option<Start>),
        account: &Account,
        protocol: Protocol,
    ) -> Errand {
        let needs_snapshot = match &start {
            Some(Start::After(cursor)) => verb == Verb::Create && cursor.bookmark.is_some(),
            other => *other == Some(Start::Snapshot),
        };
        let petition = Petition {
            verb,
            name: name.to_vec(),
            cursor: if needs_snapshot { SNAPSHOT.to_vec() } else { Vec::new() },
            user: account.name.to_vec(),
            is_unrestricted: account.is_unrestricted,
        };
        let opening = start.filter(|_| !needs_snapshot).map(Opening::new);
        Errand { petition, opening, call: None, protocol }
    }

    /// Gives the reply.
    pub(super) fn poll(&mut self, turn: &Turn<'_>) -> Poll<Vec<u8>> {
        if let Some(opening) = &mut self.opening {
            self.petition.cursor = opening.poll(turn)?.0.to_string().into_bytes();
            self.opening = None;
        }
        let question = || Question::Subscriptions(self.petition.clone());
        let call =
            self.call.get_or_insert_with(|| Call::new(GroupId::DIRECTORY, question(), turn.now));
        let (_, Answer::Subscriptions(mut concerned)) = call.poll(turn)? else {
            return Err(UNEXPECTED.into());
        };
        let mut reply = Vec::new();
        let out = &mut Reply::new(&mut reply, self.protocol);
        match self.petition.verb {
            Verb::Create => out.bulk(&concerned.first().ok_or(UNEXPECTED)?.cursor),
            Verb::Acknowledge => out.ok(),
            Verb::Drop => out.count(concerned.len()),
            Verb::List => {
                concerned.sort_by(|one, other| one.name.cmp(&other.name));
                out.array(concerned.len());
                concerned.iter().for_each(|it| describe(it, out));
            }
        }
        Ok(reply)
    }
}

fn describe(Subscription { name, user, time, cursor }: &Subscription, out: &mut Reply<'_>) {
    out.map(4);
    for (field, value) in [("name", name), ("user", user), ("cursor", cursor)] {
        out.bulk(field);
        out.bulk(value);
    }
    out.bulk("time");
    out.integer(time.0.cast_signed());
}
