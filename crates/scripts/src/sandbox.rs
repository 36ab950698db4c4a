//! A sealed Lua state, and one run of code in it.

use std::ffi::CStr;

use commands::{Args, Error, Result};
use wire::Reply;

use crate::convert::{trim_line_ends, write_result};
use crate::host::{Host, Purpose};
use crate::libraries;
use crate::vm::{Builtin, Handle, Outcome, Stack, Value, Vm};

const SEALER: &CStr = c"=sandbox";
/// Garbage below this is left to Lua's own pace.
const IDLE_BYTES: usize = 16 << 20;
static LOCATE_ERROR: Builtin = Builtin::for_errors("locate_error", locate_error);

pub(crate) struct Sandbox {
    vm: Vm,
    locate_error: Handle,
    /// What `sandbox.lua` returned.
    parts: Handle,
    globals: Handle,
    /// The memory in use after the last full collection.
    live_bytes: usize,
}

/// The keys and other arguments of a call.
pub(crate) struct Inputs<'c, 'a> {
    pub key_count: usize,
    pub args: &'c mut Args<'a>,
}

impl<'c, 'a> Inputs<'c, 'a> {
    pub fn new(key_count: i64, args: &'c mut Args<'a>) -> Result<Self> {
        match usize::try_from(key_count) {
            Ok(key_count) if key_count <= args.len() => Ok(Inputs { key_count, args }),
            Ok(_) => Err(Error::new("ERR Number of keys can't be greater than number of args")),
            Err(_) => Err(Error::new("ERR Number of keys can't be negative")),
        }
    }
}

impl Sandbox {
    pub fn new(limit_bytes: usize, host: &mut Host) -> Sandbox {
        let mut vm = Vm::new(limit_bytes);
        let mut stack = vm.stack();
        stack.push(Value::Nil);
        stack.close_builtin(&LOCATE_ERROR);
        let locate_error = stack.keep();
        let globals = stack.push_globals();
        libraries::install(&mut stack, globals);
        let globals = stack.keep();

        stack.push_kept(&locate_error);
        assert!(stack.compile(include_bytes!("sandbox.lua"), SEALER), "{:?}", stack.last());
        libraries::push_private(&mut stack);
        // A watchdog of its own, because nothing may stop this half way.
        let unwatched = Default::default();
        let mut host = Host::new(host.db, host.dispatcher, &unwatched, Purpose::Script);
        assert!(stack.call(1, &mut host), "{:?}", stack.last());
        let parts = stack.keep();
        Sandbox { vm, locate_error, parts, globals, live_bytes: 0 }
    }

    pub fn used_bytes(&mut self) -> usize {
        self.vm.stack().used_bytes()
    }

    /// The error is `complaint` and then Lua's own.
    pub fn compile(&mut self, code: &[u8], name: &CStr, complaint: &str) -> Result<Handle> {
        let mut stack = self.vm.stack();
        if stack.compile(code, name) {
            return Ok(stack.keep());
        }
        let error = [complaint.as_bytes(), &stack.last().text().unwrap_or_default()].concat();
        self.tidy(true);
        Err(error.into())
    }

    pub fn release(&mut self, function: Handle) {
        self.vm.stack().release(function);
    }

    /// Runs a script or function, and writes its result.
    pub fn run(
        &mut self,
        function: &Handle,
        inputs: Inputs<'_, '_>,
        host: &mut Host,
        out: &mut Reply<'_>,
    ) -> Result {
        let first_key =
            inputs.args.clone().next().filter(|_| inputs.key_count > 0 && host.db.is_by_slot());
        host.locality.slot = first_key.map(keyspace::Slot::of);
        let selected = host.db.selected();
        host.watchdog.begin(host.purpose != Purpose::Script);
        let result = self.call(function, inputs, host, out);
        host.watchdog.end();
        host.db.select(selected);
        host.dispatcher.trim();
        self.tidy(result.is_err());
        result
    }

    fn call(
        &mut self,
        function: &Handle,
        Inputs { key_count, args }: Inputs<'_, '_>,
        host: &mut Host,
        out: &mut Reply<'_>,
    ) -> Result {
        let mut stack = self.vm.stack();
        let globals = stack.push_kept(&self.globals);
        stack.push_kept(&self.locate_error);
        stack.push_kept(function);
        let takes_globals = host.purpose == Purpose::Script;
        for (name, count) in [("KEYS", key_count), ("ARGV", args.len() - key_count)] {
            let table = stack.push_table(count);
            for (index, word) in (1..=count).zip(&mut *args) {
                stack.check_memory(word.len()).or(Err(Error::new("ERR not enough memory")))?;
                stack.push(Value::Bytes(word));
                stack.set_element(table, index);
            }
            if takes_globals {
                stack.set_field(globals, name);
            }
        }
        if stack.call(if takes_globals { 0 } else { 2 }, host) && host.stopped().is_none() {
            return write_result(&mut stack, host, out);
        }
        let mut text = describe_error(&stack, host);
        if let Some((source, line)) = &host.failed_at {
            text.extend(format!(" script: on @{source}:{line}.").bytes());
        }
        Err(text.into())
    }

    /// Runs a library's top level, which sees only what registers functions.
    pub fn load(&mut self, library: Handle, host: &mut Host) -> Result {
        self.show("loading_globals");
        let mut stack = self.vm.stack();
        stack.push_kept(&self.locate_error);
        stack.push_kept(&library);
        stack.release(library);
        host.watchdog.begin(true);
        let succeeded = stack.call(0, host) && host.stopped().is_none();
        let error = (!succeeded).then(|| describe_error(&stack, host));
        host.watchdog.end();
        self.show("globals");
        self.tidy(!succeeded);
        let Some(error) = error else { return Ok(()) };
        Err([b"ERR Error registering functions: ", &error[..]].concat().into())
    }

    /// Chooses which of the parts code sees as its globals.
    fn show(&mut self, globals: &str) {
        let mut stack = self.vm.stack();
        let parts = stack.push_kept(&self.parts);
        stack.push_field(parts, "view_metatable");
        let metatable = stack.top();
        stack.push_field(parts, globals);
        stack.set_field(metatable, "__index");
    }

    /// Lua 5.1 does not collect when memory is refused, so one run's garbage must not be left to
    /// count against the next.
    fn tidy(&mut self, has_failed: bool) {
        let stack = self.vm.stack();
        let (used_bytes, room_bytes) = (stack.used_bytes(), stack.limit_bytes() / 8);
        let growth_bytes = used_bytes.saturating_sub(self.live_bytes);
        if growth_bytes > IDLE_BYTES.max(self.live_bytes).min(room_bytes)
            || (has_failed && used_bytes > 4 * room_bytes)
        {
            let mut stack = self.vm.stack();
            let globals = stack.push_kept(&self.globals);
            for name in ["KEYS", "ARGV"] {
                stack.push(Value::Nil);
                stack.set_field(globals, name);
            }
            self.vm.collect_garbage();
            self.live_bytes = self.used_bytes();
        }
    }
}

/// The error handler of every run: notes the innermost line of the user's code.
fn locate_error(stack: &mut Stack, host: &mut Host) -> Outcome {
    const LEVELS_SEARCHED: u16 = 16;
    let sealer = &SEALER.to_bytes()[1..];
    host.failed_at = (1..=LEVELS_SEARCHED).map_while(|level| stack.position(level)).find_map(
        |(source, line)| line.filter(|_| source.as_bytes() != sealer).map(|at| (source, at)),
    );
    stack.give(stack.argument(1))
}

/// The text of the error on top of the stack.
fn describe_error(stack: &Stack<'_>, host: &Host) -> Vec<u8> {
    if let Some(why) = host.stopped() {
        return why.into();
    }
    let text = match stack.last() {
        Value::Table(table) => match stack.push_field(table, "err").text() {
            Some(text) => return trim_line_ends(&text).to_vec(),
            None => b"unknown error".into(),
        },
        Value::Boolean(truth) => truth.to_string().into_bytes().into(),
        other => other.text().unwrap_or(other.type_name().as_bytes().into()),
    };
    [b"ERR ", &text[..]].concat()
}
