//! Numbered elements that pass through queues, and the proof that none is lost or doubled.

use std::collections::BTreeSet;

use fastrand::Rng;
use wire::Frame;

use crate::form::transaction;
use crate::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    List,
    Sorted,
    /// Its elements are only ever moved to the list `done`, so even an unanswered take loses none.
    Inbox,
}

const QUEUES: [Queue; 3] = [Queue::List, Queue::Sorted, Queue::Inbox];

/// A request that awaits its reply.
#[derive(Clone, Copy)]
pub(crate) enum Errand {
    Push(usize),
    Take(Queue),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Push {
    Unanswered,
    Refused,
    Acknowledged,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// What the names of its keys begin with.
    pub tag: String,
    /// By the element's number.
    pushes: Vec<(Queue, Push)>,
    taken: BTreeSet<usize>,
    /// By queue. Each may have removed an element that nobody saw.
    unanswered_takes: [usize; 3],
}

impl Ledger {
    pub fn tagged(tag: String) -> Ledger {
        Ledger { tag, ..Ledger::default() }
    }

    pub fn push(&mut self, rng: &mut Rng) -> (String, Errand) {
        let (queue, element) = (QUEUES[rng.usize(..QUEUES.len())], self.pushes.len());
        self.pushes.push((queue, Push::Unanswered));
        let tag = &self.tag;
        let request = match queue {
            Queue::List => format!("RPUSH {tag}queue:list e{element}"),
            Queue::Sorted => format!("ZADD {tag}queue:sorted 0 e{element}"),
            Queue::Inbox => format!("RPUSH {tag}inbox e{element}"),
        };
        (request, Errand::Push(element))
    }

    pub fn take(&mut self, rng: &mut Rng) -> (String, Errand) {
        let (queue, seconds) = (QUEUES[rng.usize(..QUEUES.len())], rng.u8(..4));
        self.unanswered_takes[queue as usize] += 1;
        let tag = &self.tag;
        let request = match queue {
            Queue::List if rng.bool() => format!("BLMPOP 0.{seconds} 1 {tag}queue:list RIGHT"),
            Queue::List => format!("BLPOP {tag}absent {tag}queue:list 0.{seconds}"),
            Queue::Sorted => format!("BZPOPMIN {tag}queue:sorted 0.{seconds}"),
            Queue::Inbox => format!("BLMOVE {tag}inbox {tag}done LEFT RIGHT 0.{seconds}"),
        };
        (request, Errand::Take(queue))
    }

    /// `reply` is None for a refusal. Says whether an element was taken.
    pub fn record(&mut self, errand: Errand, reply: Option<&Frame>) -> Result<bool> {
        match (errand, reply) {
            (Errand::Push(element), None) => self.pushes[element].1 = Push::Refused,
            (Errand::Push(element), Some(Frame::Integer(1..))) => {
                self.pushes[element].1 = Push::Acknowledged;
            }
            (Errand::Take(queue), None | Some(Frame::NullArray | Frame::NullBulk)) => {
                self.unanswered_takes[queue as usize] -= 1;
            }
            (Errand::Take(queue), Some(reply)) if elements(reply).len() == 1 => {
                self.unanswered_takes[queue as usize] -= 1;
                return self.sight(queue, reply).map(|()| true);
            }
            (_, Some(reply)) => return Err(Failure::BadReply(reply.to_string())),
        }
        Ok(false)
    }

    /// The last reply to these is for [`Ledger::balance`].
    pub fn final_reads(&self) -> Vec<String> {
        let reads = ["LRANGE queue:list", "ZRANGE queue:sorted", "LRANGE inbox", "LRANGE done"];
        transaction(reads.map(|read| read.replace(' ', &format!(" {}", self.tag)) + " 0 -1"))
    }

    pub fn balance(mut self, contents: &Frame) -> Result {
        let Some([list, sorted, inbox, done]) = contents.items() else {
            return Err(Failure::BadReply(contents.to_string()));
        };
        // What clients saw being moved must be found again where it went.
        let in_done = elements(done);
        let moved = self.taken.extract_if(.., |&element| self.pushes[element].0 == Queue::Inbox);
        if let Some(lost) = Vec::from_iter(moved).iter().find(|moved| !in_done.contains(moved)) {
            return Err(Failure::Unbalanced(format!("e{lost} was moved, and did not arrive")));
        }
        self.unanswered_takes[Queue::Inbox as usize] = 0;
        for (queue, left) in QUEUES.into_iter().zip([list, sorted, inbox]) {
            self.sight(queue, left)?;
        }
        self.sight(Queue::Inbox, done)?;

        for (element, &(queue, push)) in self.pushes.iter().enumerate() {
            let excuses = &mut self.unanswered_takes[queue as usize];
            let fault = match (push, self.taken.contains(&element)) {
                (Push::Refused, true) => "was refused, and yet was queued",
                (Push::Acknowledged, false) if *excuses == 0 => "or an earlier element is lost",
                (Push::Acknowledged, false) => {
                    *excuses -= 1;
                    continue;
                }
                _ => continue,
            };
            return Err(Failure::Unbalanced(format!("e{element} {fault}")));
        }
        Ok(())
    }

    fn sight(&mut self, queue: Queue, reply: &Frame) -> Result {
        for element in elements(reply) {
            if self.pushes.get(element).is_none_or(|push| push.0 != queue) {
                return Err(Failure::Unbalanced(format!("e{element} was never put in {queue:?}")));
            } else if !self.taken.insert(element) {
                return Err(Failure::Unbalanced(format!("e{element} is doubled")));
            }
        }
        Ok(())
    }
}

fn elements(reply: &Frame) -> Vec<usize> {
    match reply.items() {
        Some(items) => items.iter().flat_map(elements).collect(),
        None => Vec::from_iter(reply.text().and_then(|text| text.strip_prefix('e')?.parse().ok())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict on one push, after which the queue and `done` hold so many copies of it.
    fn is_balanced(queue: Queue, push: Push, unanswered_takes: usize, copies: [usize; 2]) -> bool {
        let mut contents = [0; 4];
        [contents[queue as usize], contents[3]] = copies;
        let contents = contents.map(|copies| Frame::Array(vec![Frame::Bulk("e0".into()); copies]));
        let (pushes, unanswered_takes) = (vec![(queue, push)], [unanswered_takes; 3]);
        let ledger = Ledger { pushes, unanswered_takes, ..Ledger::default() };
        ledger.balance(&Frame::Array(contents.into())).is_ok()
    }

    #[test]
    fn only_an_unanswered_pop_excuses_a_missing_element() {
        assert!(is_balanced(Queue::List, Push::Acknowledged, 0, [1, 0]));
        assert!(is_balanced(Queue::List, Push::Acknowledged, 1, [0, 0]));
        assert!(!is_balanced(Queue::List, Push::Acknowledged, 0, [0, 0]));
        assert!(!is_balanced(Queue::Inbox, Push::Acknowledged, 1, [0, 0]));
    }

    #[test]
    fn nothing_excuses_a_doubled_or_a_refused_element() {
        assert!(is_balanced(Queue::Inbox, Push::Unanswered, 1, [0, 1]));
        assert!(!is_balanced(Queue::Inbox, Push::Unanswered, 1, [1, 1]));
        assert!(!is_balanced(Queue::Sorted, Push::Refused, 1, [1, 0]));
    }
}
