//! One group of tied keys, prepared for the search: what must be ordered, what may be, and what
//! the values that were read already give away.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::model::{Action, Answer};
use crate::record::{Outcome, Record};
use crate::value::{Content, Value, Values};
use crate::{Key, Op, Token, explain};

/// A position among the commands that must be ordered.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub lane: usize,
    pub position: u32,
}

/// A command that took effect: it was answered, or a value that only it writes was read.
pub struct Required<'h> {
    pub record: &'h Record,
    pub action: Action,
    pub answer: Option<Answer>,
    /// Whether its answer shows that it changed nothing.
    pub inert: bool,
    /// It had taken effect by this time.
    pub deadline: u64,
    /// For an unanswered command, the answered one before it in its client's pipeline.
    pub after: Option<Place>,
}

/// Unanswered commands that may have taken effect, and that nothing can tell apart.
pub struct Optional<'h> {
    pub action: Action,
    /// Earliest first, which is the order in which it is best to use them.
    pub records: Vec<&'h Record>,
}

pub struct Problem<'h> {
    /// Sorted. A key's position is its slot.
    pub keys: Vec<Key>,
    /// Sequences whose order is fixed: a client's answered commands, or one unanswered command,
    /// and after them any others that began later still.
    pub lanes: Vec<Vec<Required<'h>>>,
    pub optional: Vec<Optional<'h>>,
    pub values: Values,
    /// For a value that only one write can make, the commands that need it to be there.
    pub readers: FxHashMap<Value, SmallVec<[Place; 2]>>,
}

/// What the whole group says about one token.
#[derive(Clone, Copy, Default)]
struct Evidence {
    /// How many commands may have written it.
    writers: u32,
    compared: bool,
    seen: Option<Sighting>,
}

#[derive(Clone, Copy)]
struct Sighting {
    /// What the token had been appended to.
    prefix: Value,
    /// The earliest time at which a reply showed it.
    time: u64,
}

#[derive(Default)]
struct Tokens(FxHashMap<Token, Evidence>);

impl<'h> Problem<'h> {
    /// Fails, with an explanation, on a reply that no order could explain.
    pub fn new(records: &[&'h Record]) -> Result<Problem<'h>, String> {
        let mut keys: Vec<Key> = records.iter().flat_map(|record| record.op.keys()).collect();
        keys.sort_unstable();
        keys.dedup();
        let mut problem = Problem {
            keys,
            lanes: Vec::new(),
            optional: Vec::new(),
            values: Values::new(),
            readers: FxHashMap::default(),
        };
        let mut tokens = Tokens::written_by(records);
        let answers = records
            .iter()
            .map(|record| tokens.read_reply(record, records, &mut problem.values))
            .collect::<Result<Vec<_>, _>>()?;
        let sequences = problem.sort_out(records, answers, &tokens);
        problem.pack(sequences);
        problem.find_readers(&tokens);
        Ok(problem)
    }

    /// Files the optional commands, and gives the sequences of required ones, by first command.
    /// For now a `Place` counts sequences, not lanes.
    fn sort_out(
        &mut self,
        records: &[&'h Record],
        answers: Vec<Option<Answer>>,
        tokens: &Tokens,
    ) -> Vec<Vec<Required<'h>>> {
        let mut sequences: Vec<Vec<Required>> = Vec::new();
        let mut latest_of_client: FxHashMap<u64, Place> = FxHashMap::default();
        let mut classes: FxHashMap<Action, usize> = FxHashMap::default();
        for (&record, answer) in records.iter().zip(answers) {
            let slot = |key: &Key| self.keys.partition_point(|other| other < key);
            let piece = |token| tokens.is_mentioned(token).then_some(token);
            let action = Action::new(&record.op, slot, piece, &mut self.values);
            let seen = record.op.tokens().into_iter().filter_map(|it| tokens.sole_write(it));
            let seen_time = seen.map(|sighting| sighting.time).min();
            let latest = latest_of_client.get(&record.client).copied();
            let inert = answer.as_ref().is_some_and(|answer| action.is_inert(answer));
            match (&record.outcome, seen_time) {
                (&Outcome::Answered { time, .. }, _) => {
                    let lane = latest.map_or(sequences.len(), |place| place.lane);
                    sequences.resize_with(sequences.len().max(lane + 1), Vec::new);
                    let position = sequences[lane].len() as u32;
                    latest_of_client.insert(record.client, Place { lane, position });
                    let deadline = seen_time.map_or(time, |seen_time| seen_time.min(time));
                    sequences[lane].push(Required {
                        record,
                        action,
                        answer,
                        inert,
                        deadline,
                        after: None,
                    });
                }
                (Outcome::Unknown, Some(deadline)) => {
                    sequences.push(vec![Required {
                        record,
                        action,
                        answer,
                        inert,
                        deadline,
                        after: latest,
                    }]);
                }
                (Outcome::Unknown, None) if !record.op.is_read_only() => {
                    let class = *classes.entry(action.clone()).or_insert(self.optional.len());
                    if class == self.optional.len() {
                        self.optional.push(Optional { action, records: Vec::new() });
                    }
                    self.optional[class].records.push(record);
                }
                _ => {}
            }
        }
        self.optional.iter_mut().for_each(|it| it.records.sort_by_key(|record| record.invoked));
        sequences
    }

    /// Puts sequences that real time orders anyway in one lane, so that the search's states grow
    /// with the concurrency and not with the number of connections there have ever been.
    fn pack(&mut self, sequences: Vec<Vec<Required<'h>>>) {
        let mut starts: Vec<Place> = Vec::with_capacity(sequences.len());
        for mut sequence in sequences {
            // A command took effect no later than those behind it in the pipeline.
            let mut deadline = u64::MAX;
            for required in sequence.iter_mut().rev() {
                deadline = deadline.min(required.deadline);
                required.deadline = deadline;
                if let Some(after) = &mut required.after {
                    let start = starts[after.lane];
                    *after = Place { lane: start.lane, position: start.position + after.position };
                }
            }
            let began = sequence[0].record.invoked.min(deadline);
            let is_over = |lane: &Vec<Required>| lane.last().is_some_and(|it| it.deadline < began);
            let lane = self.lanes.iter().position(is_over).unwrap_or(self.lanes.len());
            self.lanes.resize_with(self.lanes.len().max(lane + 1), Vec::new);
            starts.push(Place { lane, position: self.lanes[lane].len() as u32 });
            self.lanes[lane].extend(sequence);
        }
    }

    fn find_readers(&mut self, tokens: &Tokens) {
        for (lane, sequence) in self.lanes.iter().enumerate() {
            for (position, required) in (0..).zip(sequence) {
                let needed: SmallVec<[Value; 2]> = match (&required.action, &required.answer) {
                    (_, Some(Answer::Values(read))) => read.clone(),
                    (&Action::SetIf { expected, .. }, None | Some(Answer::Ok)) => {
                        [expected].into_iter().collect()
                    }
                    (&Action::Append(_, Some(token)), _) => {
                        tokens.sole_write(token).map(|it| it.prefix).into_iter().collect()
                    }
                    _ => continue,
                };
                for value in needed {
                    if let Content::Appended(_, Some(token)) = self.values[value]
                        && tokens.get(token).writers == 1
                    {
                        self.readers.entry(value).or_default().push(Place { lane, position });
                    }
                }
            }
        }
    }
}

impl Tokens {
    fn written_by(records: &[&Record]) -> Tokens {
        let mut tokens = Tokens::default();
        for record in records.iter().filter(|it| !matches!(it.outcome, Outcome::Refused { .. })) {
            for token in record.op.tokens() {
                tokens.0.entry(token).or_default().writers += 1;
            }
            if let Op::SetIfEq { expected, .. } = record.op {
                tokens.0.entry(expected).or_default().compared = true;
            }
        }
        tokens
    }

    /// Parses the record's reply, if it has one, and notes the tokens that it shows.
    fn read_reply(
        &mut self,
        record: &Record,
        group: &[&Record],
        values: &mut Values,
    ) -> Result<Option<Answer>, String> {
        let Outcome::Answered { ref reply, time } = record.outcome else { return Ok(None) };
        let answer = Answer::parse(&record.op, reply, values)
            .ok_or_else(|| explain::impossible_reply(record))?;
        let shown: SmallVec<[Value; 2]> = match (&record.op, &answer) {
            (_, Answer::Values(read)) => read.clone(),
            (&Op::SetIfEq { expected, .. }, Answer::Ok) => {
                [values.append(Value::ABSENT, Some(expected))].into_iter().collect()
            }
            _ => SmallVec::new(),
        };
        for mut value in shown {
            while let Content::Appended(prefix, Some(token)) = values[value] {
                let evidence = self.0.entry(token).or_default();
                if evidence.writers == 0 {
                    return Err(explain::unwritten_value(record, token, group));
                }
                if evidence.seen.is_none_or(|seen| time < seen.time) {
                    evidence.seen = Some(Sighting { prefix, time });
                }
                value = prefix;
            }
        }
        Ok(Some(answer))
    }

    fn get(&self, token: Token) -> Evidence {
        self.0.get(&token).copied().unwrap_or_default()
    }

    fn is_mentioned(&self, token: Token) -> bool {
        let evidence = self.get(token);
        evidence.compared || evidence.seen.is_some()
    }

    /// A sighting that proves that one particular command took effect.
    fn sole_write(&self, token: Token) -> Option<Sighting> {
        let evidence = self.get(token);
        evidence.seen.filter(|_| evidence.writers == 1)
    }
}
