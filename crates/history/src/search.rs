//! Looks for an order of one group's commands that explains every reply.
//!
//! The search is complete: it fails only when no order exists. It is best-first, and takes an
//! unanswered command only after trying what else could be changed nearby, because each of them
//! multiplies the states that follow.

use std::collections::BinaryHeap;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::model::Answer;
use crate::problem::{Place, Problem, Required};
use crate::record::Record;
use crate::value::Value;

/// How many ordered commands the search will undo before it uses one more optional command.
const OPTIONAL_COST: i64 = 4;

pub enum Verdict<'h> {
    Ordered { steps: u64 },
    Stuck(Box<DeadEnd<'h>>),
    OutOfBudget,
}

/// The furthest that any order got.
pub struct DeadEnd<'h> {
    pub order: Vec<&'h Record>,
    pub point: Point,
}

/// All that matters of an order so far.
#[derive(Clone, Default)]
pub struct Point {
    /// How many commands of each lane are ordered.
    pub cursors: Vec<u32>,
    pub state: Vec<Value>,
    /// How many optional commands of each class are ordered.
    used: Vec<u32>,
}

/// Why a command cannot come next.
pub enum Obstacle {
    /// Some other command had ended before it began, or precedes it in a pipeline.
    TooEarly,
    WouldAnswer(Answer),
    /// What it wrote was read, and here it would write nothing.
    NoEffect,
    /// It would destroy the last copy of a value that this command needs.
    NeededBy(Place),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Move {
    /// Stands for all optional moves, which are seldom reached and so are listed only then.
    ListOptional,
    Optional(usize),
    Lane(usize),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    score: i64,
    /// Among equals, the last one listed goes first.
    serial: u64,
    from: usize,
    next: Move,
}

struct Node {
    parent: Option<(usize, Move)>,
    /// The previous node whose cursors and state have the same hash.
    alike: Option<usize>,
}

struct Search<'p, 'h> {
    problem: &'p mut Problem<'h>,
    nodes: Vec<Node>,
    /// The nodes' points, end to end.
    words: Vec<u32>,
    memo: FxHashMap<u64, usize>,
    queue: BinaryHeap<Candidate>,
    steps: u64,
}

pub fn run<'h>(problem: &mut Problem<'h>, budget_steps: u64) -> Verdict<'h> {
    let total: usize = problem.lanes.iter().map(Vec::len).sum();
    let mut point = Point::start(problem);
    let mut search = Search {
        problem,
        nodes: Vec::new(),
        words: Vec::new(),
        memo: FxHashMap::default(),
        queue: BinaryHeap::new(),
        steps: 0,
    };
    let (mut parent, mut furthest) = (None, (0, 0));
    loop {
        point.take_inert(search.problem, |_| {});
        if point.ordered() == total {
            return Verdict::Ordered { steps: search.steps };
        }
        if let Some(node) = search.remember(&point, parent) {
            if point.ordered() > furthest.0 {
                furthest = (point.ordered(), node);
            }
            search.list_moves(node, &point);
        }
        parent = search.make_next_move(&mut point);
        if parent.is_none() {
            return Verdict::Stuck(Box::new(search.retrace(furthest.1)));
        }
        if search.steps > budget_steps {
            return Verdict::OutOfBudget;
        }
    }
}

impl<'h> Search<'_, 'h> {
    /// Sets `point` to the outcome of the best move that works, and says which that was.
    fn make_next_move(&mut self, point: &mut Point) -> Option<(usize, Move)> {
        loop {
            let Candidate { score, from, next, .. } = self.queue.pop()?;
            point.load(&self.words[from * point.word_count()..]);
            if next == Move::ListOptional {
                let horizon = point.horizon(self.problem);
                for class in 0..point.used.len() {
                    let unused =
                        self.problem.optional[class].records.get(point.used[class] as usize);
                    if unused.is_some_and(|record| record.invoked <= horizon) {
                        self.list(score, from, Move::Optional(class));
                    }
                }
            } else if point.make(next, self.problem).is_some() {
                return Some((from, next));
            }
        }
    }

    fn list_moves(&mut self, from: usize, point: &Point) {
        let used: u32 = point.used.iter().sum();
        let score = point.ordered() as i64 - OPTIONAL_COST * i64::from(used);
        let horizon = point.horizon(self.problem);
        let mut ready: SmallVec<[_; 16]> = (0..point.cursors.len())
            .filter_map(|lane| Some((point.head(lane, self.problem)?, lane)))
            .filter(|(head, _)| !head.inert && head.record.invoked <= horizon)
            .map(|(head, lane)| (head.deadline, head.record.id, lane))
            .collect();
        // What ended first most likely took effect first.
        ready.sort_unstable();
        for &(.., lane) in ready.iter().rev() {
            self.list(score, from, Move::Lane(lane));
        }
        if !point.used.is_empty() {
            self.list(score - OPTIONAL_COST, from, Move::ListOptional);
        }
    }

    fn list(&mut self, score: i64, from: usize, next: Move) {
        self.steps += 1;
        self.queue.push(Candidate { score, serial: self.steps, from, next });
    }

    /// Makes a node, unless its cursors and state were reached before with no more optional ones.
    fn remember(&mut self, point: &Point, parent: Option<(usize, Move)>) -> Option<usize> {
        let (node, start) = (self.nodes.len(), self.words.len());
        point.store(&mut self.words);
        let (position, used) = self.words[start..].split_at(point.word_count() - point.used.len());
        let hash = FxBuildHasher.hash_one(position);
        let alike = self.memo.get(&hash).copied();
        for other in std::iter::successors(alike, |&other| self.nodes[other].alike) {
            self.steps += 1;
            let (other_position, other_used) =
                self.words[other * point.word_count()..].split_at(position.len());
            if other_position == position && other_used.iter().zip(used).all(|(a, b)| a <= b) {
                self.words.truncate(start);
                return None;
            }
        }
        self.memo.insert(hash, node);
        self.nodes.push(Node { parent, alike });
        Some(node)
    }

    fn retrace(&mut self, node: usize) -> DeadEnd<'h> {
        let parents = std::iter::successors(self.nodes[node].parent, |it| self.nodes[it.0].parent);
        let moves: Vec<Move> = parents.map(|(_, made)| made).collect();
        let (mut point, mut order) = (Point::start(self.problem), Vec::new());
        point.take_inert(self.problem, |record| order.push(record));
        for &made in moves.iter().rev() {
            order.extend(point.make(made, self.problem));
            point.take_inert(self.problem, |record| order.push(record));
        }
        DeadEnd { order, point }
    }
}

impl Point {
    fn start(problem: &Problem) -> Point {
        Point {
            cursors: vec![0; problem.lanes.len()],
            state: vec![Value::ABSENT; problem.keys.len()],
            used: vec![0; problem.optional.len()],
        }
    }

    pub fn head<'p, 'h>(&self, lane: usize, problem: &'p Problem<'h>) -> Option<&'p Required<'h>> {
        problem.lanes[lane].get(self.cursors[lane] as usize)
    }

    /// Orders the lane's next command. After a failure the point is spoiled.
    pub fn advance(&mut self, lane: usize, problem: &mut Problem) -> Result<(), Obstacle> {
        let horizon = self.horizon(problem);
        let head = &problem.lanes[lane][self.cursors[lane] as usize];
        if head.record.invoked > horizon || head.after.is_some_and(|it| !self.has_ordered(it)) {
            return Err(Obstacle::TooEarly);
        }
        let before: SmallVec<[Value; 4]> = SmallVec::from_slice(&self.state);
        let answer = head.action.apply(&mut self.state, &mut problem.values);
        match &head.answer {
            Some(got) if *got != answer => return Err(Obstacle::WouldAnswer(answer)),
            None if head.action.is_inert(&answer) => return Err(Obstacle::NoEffect),
            _ => self.cursors[lane] += 1,
        }
        self.starved_reader(&before, problem).map_or(Ok(()), |it| Err(Obstacle::NeededBy(it)))
    }

    /// Gives the command that the move ordered. After `None` the point is spoiled.
    fn make<'h>(&mut self, next: Move, problem: &mut Problem<'h>) -> Option<&'h Record> {
        match next {
            Move::Lane(lane) => {
                let record = self.head(lane, problem)?.record;
                self.advance(lane, problem).ok().map(|()| record)
            }
            Move::Optional(class) => {
                let optional = &problem.optional[class];
                let record = optional.records[self.used[class] as usize];
                let before: SmallVec<[Value; 4]> = SmallVec::from_slice(&self.state);
                optional.action.apply(&mut self.state, &mut problem.values);
                self.used[class] += 1;
                let useful =
                    *before != *self.state && self.starved_reader(&before, problem).is_none();
                useful.then_some(record)
            }
            Move::ListOptional => None,
        }
    }

    /// Orders each command that changes nothing and fits here. Doing so at once loses no order.
    fn take_inert<'h>(&mut self, problem: &mut Problem<'h>, mut taken: impl FnMut(&'h Record)) {
        let mut trial: SmallVec<[Value; 4]> = SmallVec::from_slice(&self.state);
        loop {
            let (horizon, mut progressed) = (self.horizon(problem), false);
            for (sequence, cursor) in problem.lanes.iter().zip(&mut self.cursors) {
                while let Some(head) = sequence.get(*cursor as usize)
                    && head.inert
                    && head.record.invoked <= horizon
                {
                    trial.copy_from_slice(&self.state);
                    if head.answer != Some(head.action.apply(&mut trial, &mut problem.values)) {
                        break;
                    }
                    taken(head.record);
                    *cursor += 1;
                    progressed = true;
                }
            }
            if !progressed {
                return;
            }
        }
    }

    /// A command that still needs a value which has just gone for good.
    fn starved_reader(&self, before: &[Value], problem: &Problem) -> Option<Place> {
        let changed = before.iter().zip(&self.state).filter(|(old, new)| old != new);
        let gone = changed.map(|(old, _)| old).filter(|old| !self.state.contains(old));
        let readers = gone.filter_map(|value| problem.readers.get(value)).flatten();
        readers.copied().find(|&reader| !self.has_ordered(reader))
    }

    /// Only a command that had begun by this time can come next.
    fn horizon(&self, problem: &Problem) -> u64 {
        let heads = (0..self.cursors.len()).filter_map(|lane| self.head(lane, problem));
        heads.map(|head| head.deadline).min().unwrap_or(u64::MAX)
    }

    fn has_ordered(&self, place: Place) -> bool {
        self.cursors[place.lane] > place.position
    }

    fn ordered(&self) -> usize {
        self.cursors.iter().map(|&cursor| cursor as usize).sum()
    }

    fn word_count(&self) -> usize {
        self.cursors.len() + self.state.len() + self.used.len()
    }

    fn store(&self, words: &mut Vec<u32>) {
        words.extend_from_slice(&self.cursors);
        words.extend(self.state.iter().map(|value| value.0));
        words.extend_from_slice(&self.used);
    }

    fn load(&mut self, words: &[u32]) {
        let (cursors, rest) = words.split_at(self.cursors.len());
        let (state, rest) = rest.split_at(self.state.len());
        self.cursors.copy_from_slice(cursors);
        self.state.iter_mut().zip(state).for_each(|(value, &word)| *value = Value(word));
        let used = &rest[..self.used.len()];
        self.used.copy_from_slice(used);
    }
}
