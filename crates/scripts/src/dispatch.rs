//! Runs the commands that a script calls.

use commands::{Args, Call, Categories, Command, Error, Flags, Ran, Result, Table, data_commands};
use keyspace::{Db, Slot};
use wire::{Batch, Reply, format_f64};

use crate::Guard;
use crate::calls::CallLog;
use crate::host::Host;
use crate::number::exact_integer;
use crate::vm::{Stack, Value};

/// Commands of the node and of this crate that Valkey too keeps from scripts.
const FORBIDDEN: &str = "acl auth bgrewriteaof bgsave client config debug discard eval eval_ro \
    evalsha evalsha_ro exec failover fcall fcall_ro function hello latency module monitor multi \
    psubscribe psync punsubscribe quit replconf replicaof reset role save script shutdown slaveof \
    ssubscribe subscribe sunsubscribe sync unsubscribe unwatch watch";
/// Commands of the node that Valkey lets scripts call.
const UNREACHABLE: &str = "command commandlog info lastsave lolwut pubsub slowlog";
const NOT_ALLOWED: Error = Error::new("ERR This Valkey command is not allowed from script");

/// Stand-ins for the node's commands of these names.
static SESSION_COMMANDS: &[Command] = &[
    Command::new("ping", -1, ping, ""),
    Command::new("echo", 2, echo, ""),
    Command::new("time", 1, time, ""),
    Command::new("select", 2, select, ""),
    Command::new("wait", 3, wait::<1>, ""),
    Command::new("waitaof", 4, wait::<2>, ""),
];

fn ping(_: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    match (args.next(), args.has_more()) {
        (None, _) => out.status("PONG"),
        (Some(message), false) => out.bulk(message),
        (Some(_), true) => return Err(args.wrong_arity()),
    }
    Ok(())
}

fn echo(_: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    args.bytes().map(|message| out.bulk(message))
}

fn time(db: &mut Db, _: &mut Args, out: &mut Reply) -> Result {
    out.array(2);
    out.bulk_integer(db.now().0 / 1000);
    out.bulk_integer(db.now().0 % 1000 * 1000);
    Ok(())
}

fn select(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    db.select(args.selection()?);
    out.ok();
    Ok(())
}

/// A script cannot wait, and nothing that it has written is on any disk yet.
fn wait<const COUNTS: usize>(_: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    (0..=COUNTS).try_for_each(|_| args.integer().map(drop))?;
    if COUNTS > 1 {
        out.array(COUNTS);
    }
    (0..COUNTS).for_each(|_| out.count(0));
    Ok(())
}

/// The commands that scripts can call, and the buffers that calls reuse.
pub(crate) struct Dispatcher {
    table: Table<commands::Handler>,
    pub guard: Option<Box<dyn Guard>>,
    pub calls: CallLog,
    batch: Batch,
    reply: Vec<u8>,
    slots: Vec<Slot>,
    /// The most that a request or reply has taken since the buffers were new.
    peak_bytes: usize,
}

impl Dispatcher {
    pub fn new() -> Dispatcher {
        let session = Command::family("connection", Categories::CONNECTION, SESSION_COMMANDS);
        let table = Table::new(data_commands().chain(session));
        Dispatcher {
            table,
            guard: None,
            calls: CallLog::default(),
            batch: Batch::default(),
            reply: Vec::new(),
            slots: Vec::new(),
            peak_bytes: 0,
        }
    }

    /// Whether the server has a command of that name.
    pub fn knows(&self, name: &[u8]) -> bool {
        self.table.named(name).is_some() || lists(FORBIDDEN, name) || lists(UNREACHABLE, name)
    }

    /// Gives back the memory that an unusually big call took.
    pub fn trim(&mut self) {
        const BYTES_KEPT: usize = 64 << 10;
        if self.peak_bytes > BYTES_KEPT {
            (self.batch, self.reply, self.peak_bytes) = Default::default();
        }
    }
}

fn lists(names: &str, name: &[u8]) -> bool {
    names.split(' ').any(|listed| listed.as_bytes().eq_ignore_ascii_case(name))
}

enum Word<'a> {
    Given(&'a [u8]),
    /// A number's text and its length. None takes more room than this.
    Printed([u8; 32], usize),
}

impl<'a> Word<'a> {
    fn of(value: Value<'a>) -> Option<Word<'a>> {
        let printed = |text: &[u8]| {
            let mut bytes = [0; _];
            bytes[..text.len()].copy_from_slice(text);
            Word::Printed(bytes, text.len())
        };
        match value {
            Value::Bytes(bytes) => Some(Word::Given(bytes)),
            Value::Number(number) => Some(match exact_integer(number) {
                Some(whole) if whole.unsigned_abs() <= 1 << 62 => {
                    printed(itoa::Buffer::new().format(whole).as_bytes())
                }
                _ => format_f64(number, printed),
            }),
            _ => None,
        }
    }
}

impl AsRef<[u8]> for Word<'_> {
    fn as_ref(&self) -> &[u8] {
        match self {
            Word::Given(bytes) => bytes,
            Word::Printed(bytes, length) => &bytes[..*length],
        }
    }
}

/// Checks that a builtin's arguments make a request, and gives the bytes of its strings.
pub(crate) fn measure_request(stack: &Stack<'_>) -> Result<usize> {
    if stack.argument_count() == 0 {
        return Err(Error::new("ERR Please specify at least one argument for this call"));
    }
    let bytes = stack.arguments().map(|argument| match argument {
        Value::Bytes(bytes) if bytes.len() > wire::MAX_BULK_BYTES => {
            Err(Error::new("ERR string exceeds maximum allowed size (proto-max-bulk-len)"))
        }
        Value::Bytes(bytes) => Ok(bytes.len()),
        Value::Number(_) => Ok(0),
        _ => Err(Error::new("ERR Command arguments must be strings or integers")),
    });
    bytes.sum()
}

/// Runs the request that a builtin's arguments make, and gives its reply unless it was refused.
pub(crate) fn run<'h>(stack: &Stack<'_>, host: &'h mut Host<'_, '_>) -> Result<&'h [u8]> {
    let request_bytes = measure_request(stack)?;
    if request_bytes > stack.limit_bytes() {
        return Err(Error::new("ERR the command exceeds the memory limit of scripts"));
    }
    let Dispatcher { table, guard, calls, batch, reply, slots, peak_bytes } = &mut *host.dispatcher;
    *peak_bytes = request_bytes.max(*peak_bytes);
    batch.clear();
    let request = batch.push(stack.arguments().filter_map(Word::of));
    let number = table.resolve(request);
    let command = table.command(number.map_err(|error| unresolved(&error, request.get(0)))?);
    let flags = command.spec.flags;
    let handler =
        command.handler.filter(|_| !flags.contains(Flags::NOSCRIPT)).ok_or(NOT_ALLOWED)?;
    if let Some(guard) = guard {
        guard.admit(&command.spec, request, host.db.selected())?;
    }
    slots.clear();
    let mut call = Call::plan(command, request, host.db.seed(), |hash| {
        slots.extend(host.db.is_by_slot().then(|| hash.slot()))
    });
    call.is_in_script = true;
    host.locality.admit(command.spec.name, slots, host.db)?;
    if flags.contains(Flags::WRITE) && host.db.is_closed_to_writes() {
        return Err(Error::READ_ONLY_REPLICA);
    }
    // A loop that writes cannot be killed, and its record would grow until the process is.
    if command.spec.may_write() && host.db.effect_bytes() > stack.limit_bytes() {
        return Err(Error::new("ERR the script's writes exceed the memory limit of scripts"));
    }
    if command.spec.may_write() && !host.has_written {
        if host.is_read_only {
            return Err(Error::new("ERR Write commands are not allowed from read-only scripts."));
        }
        if let Some(refusal) = host.refusal.filter(|_| flags.contains(Flags::DENYOOM)) {
            calls.of(command.spec.name).rejected += 1;
            return Err(refusal.clone());
        }
        if !host.watchdog.permit_writes() {
            return Err(Error::new("ERR Script killed by user"));
        }
        host.has_written = true;
    }
    host.db.note_call(request.iter());
    reply.clear();
    let mut out = Reply::new(reply, host.protocol).limited(stack.limit_bytes());
    // A script never waits, so a command that would block keeps the reply of its timeout.
    let has_failed = call.run(command, handler, request, host.db, &mut out) == Ran::Failed;
    let counts = calls.of(command.spec.name);
    (counts.ran, counts.failed) = (counts.ran + 1, counts.failed + u64::from(has_failed));
    *peak_bytes = out.position().max(*peak_bytes);
    if out.has_overflowed() {
        return Err(Error::new("ERR the reply exceeds the memory limit of scripts"));
    }
    Ok(reply)
}

/// Whether the script's caller may make the request that a builtin's arguments make.
pub(crate) fn is_permitted(stack: &Stack<'_>, host: &Host<'_, '_>) -> bool {
    host.dispatcher.guard.as_ref().is_none_or(|guard| {
        let mut batch = Batch::default();
        guard.would_admit(batch.push(stack.arguments().filter_map(Word::of)), host.db.selected())
    })
}

#[cold]
fn unresolved(error: &Error, name: Option<&[u8]>) -> Error {
    let name = name.unwrap_or_default();
    if error.text().starts_with(b"ERR wrong number") {
        Error::new("ERR Wrong number of args calling command from script")
    } else if error.text().starts_with(b"ERR unknown subcommand") {
        error.clone()
    } else if lists(FORBIDDEN, name) {
        NOT_ALLOWED
    } else if lists(UNREACHABLE, name) {
        Error::quoting("ERR Holdfast does not run '", name, "' from scripts")
    } else {
        Error::new("ERR Unknown command called from script")
    }
}
