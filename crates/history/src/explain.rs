//! Counterexamples, for people.

use crate::Token;
use crate::problem::Problem;
use crate::record::Record;
use crate::search::{DeadEnd, Obstacle};

/// How much of the order before a dead end is shown.
const ORDERED_SHOWN: usize = 12;

pub fn impossible_reply(record: &Record) -> String {
    format!("a reply is not one that its command can have:\n  {record}")
}

pub fn unwritten_value(reader: &Record, token: Token, group: &[&Record]) -> String {
    match group.iter().find(|record| record.op.tokens().contains(&token)) {
        Some(writer) => format!("a refused write became visible:\n  {writer}\n  {reader}"),
        None => format!("a reply shows {token}, which nothing wrote to these keys:\n  {reader}"),
    }
}

pub fn dead_end(problem: &mut Problem, DeadEnd { order, point }: &DeadEnd) -> String {
    let mut lines =
        vec!["no order of the commands explains their replies. The longest is:".to_owned()];
    let hidden = order.len().saturating_sub(ORDERED_SHOWN);
    if hidden > 0 {
        lines.push(format!("  ({hidden} earlier commands)"));
    }
    lines.extend(order[hidden..].iter().map(|record| format!("  {record}")));
    lines.push("which leaves:".to_owned());
    for (key, &value) in problem.keys.iter().zip(&point.state) {
        lines.push(format!("  {key} = {}", problem.values.describe(value)));
    }
    lines.push("and nothing can come next:".to_owned());
    for lane in 0..problem.lanes.len() {
        let Some(record) = point.head(lane, problem).map(|head| head.record) else { continue };
        let reason = match point.clone().advance(lane, problem) {
            Ok(()) | Err(Obstacle::TooEarly) => "must wait for another command".to_owned(),
            Err(Obstacle::WouldAnswer(answer)) => {
                format!("would get {}", answer.describe(&problem.values))
            }
            Err(Obstacle::NoEffect) => "would write nothing, yet its value was read".to_owned(),
            Err(Obstacle::NeededBy(place)) => {
                let reader = problem.lanes[place.lane][place.position as usize].record;
                format!("would destroy a value that is still needed by {reader}")
            }
        };
        lines.push(format!("  {record}\n    {reason}"));
    }
    let optional: usize = problem.optional.iter().map(|class| class.records.len()).sum();
    if optional > 0 {
        lines.push(format!("None of the {optional} other unanswered writes to these keys helps."));
    }
    lines.join("\n")
}
