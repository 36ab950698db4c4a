//! `ONCE token command ...`: a request that a client may repeat, on any connection to any member.
//!
//! It always travels as an order. The leader stores the reply under the [`Token`], in the record that
//! has the command's effects, so whoever leads later knows the token exactly if the command ran.

mod token;

use commands::{Categories, Command, Error, Flags, Spec};
use wire::Request;

pub(crate) use self::token::{Recalled, Token};
use crate::control::{Action, CommandTable};

/// `ONCE` and the token.
const OWN_WORDS: usize = 2;
const MAX_TOKEN_BYTES: usize = 256;

const BAD_TOKEN: Error = Error::new("ERR A ONCE token must have from 1 to 256 bytes");

pub(crate) const COMMAND: Command<Action> = Command::new(
    "once",
    -3,
    Action::Once,
    "Runs a command, or gives the reply that it had under this token.",
)
.flags(&[Flags::WRITE, Flags::DENYOOM, Flags::NOSCRIPT])
.difference("Only Holdfast has it; see [exactly once](once.md).");

pub(crate) fn commands() -> impl Iterator<Item = Command<Action>> {
    Command::family("transactions", Categories::TRANSACTION, &[COMMAND])
}

/// The request that a ONCE wraps, with its command's number.
pub(crate) fn wrapped<'a>(
    table: &CommandTable,
    request: Request<'a>,
) -> Result<(usize, Request<'a>), Error> {
    if !(1..=MAX_TOKEN_BYTES).contains(&token_of(request).len()) {
        return Err(BAD_TOKEN);
    }
    let request = request.skip(OWN_WORDS);
    let number = table.resolve(request)?;
    let Command { spec, handler, .. } = table.command(number);
    let reason = match handler {
        Some(Action::Data(_)) if may_wait(spec, request) => {
            "it may wait. Use the form that does not block"
        }
        Some(Action::Data(_) | Action::Script(_) | Action::Exec)
            if !spec.flags.intersects(Flags::ADMIN | Flags::ALLOW_BUSY) =>
        {
            return Ok((number, request));
        }
        _ => "it takes only commands on data, scripts and EXEC",
    };
    Err(format!("ERR ONCE cannot run '{}': {reason}", spec.name).into())
}

/// The command whose keys a request has: its own, or the one that it wraps.
#[inline]
pub(crate) fn unwrap<'a>(
    table: &CommandTable,
    number: usize,
    request: Request<'a>,
) -> (usize, Request<'a>) {
    match table.command(number).handler {
        Some(Action::Once) => wrapped(table, request).unwrap_or((number, request)),
        _ => (number, request),
    }
}

/// Passes over `ONCE` and its token, going by the words alone.
pub(crate) fn bare(request: Request<'_>) -> Request<'_> {
    let is_once = request.get(0).is_some_and(|name| name.eq_ignore_ascii_case(b"once"));
    if is_once && request.len() > OWN_WORDS { request.skip(OWN_WORDS) } else { request }
}

pub(crate) fn token_of(request: Request<'_>) -> &[u8] {
    request.get(1).unwrap_or_default()
}

/// A command that waits could outlive its connection, and take a second element for the repeat.
fn may_wait(spec: &Spec, request: Request<'_>) -> bool {
    match spec.name {
        "xread" | "xreadgroup" => {
            let mut words = request.iter().skip(1);
            while let Some(option) = words.next() {
                match &option.to_ascii_lowercase()[..] {
                    b"block" => return true,
                    b"streams" => break,
                    b"group" => _ = words.nth(1),
                    _ => {}
                }
            }
            false
        }
        _ => spec.flags.contains(Flags::BLOCKING),
    }
}
