//! The ways from Lua into Rust: builtins and the count hook. Only here are Lua errors raised.

use std::ffi::{CStr, c_int};
use std::{mem, ptr};

use mlua_sys as ffi;

use super::{Shared, Stack, Value};
use crate::host::Host;

/// How many values a builtin has pushed as its results.
pub(crate) type Outcome<T = usize> = Result<T, Raise>;

/// An error for the script.
#[derive(Debug)]
pub(crate) enum Raise {
    /// A string that starts with the caller's position.
    Text(String),
    /// A string alone.
    Bare(&'static str),
    /// A complaint about the argument of that number.
    Argument(usize, String),
    /// An error reply, as the table `{err = ...}`.
    Reply(Vec<u8>),
}

impl Raise {
    pub const MEMORY: Raise = Raise::Bare("not enough memory");

    pub fn text(text: impl Into<String>) -> Raise {
        Raise::Text(text.into())
    }

    pub fn reply(text: &str) -> Raise {
        Raise::Reply(text.into())
    }
}

type Run = fn(&mut Stack<'_>, &mut Host<'_, '_>) -> Outcome;

/// A function for scripts to call.
pub(crate) struct Builtin {
    pub name: &'static str,
    run: Run,
    handles_errors: bool,
}

impl Builtin {
    pub const fn new(name: &'static str, run: Run) -> Builtin {
        Builtin { name, run, handles_errors: false }
    }

    /// One that runs even when the script has been stopped or is out of memory.
    pub const fn for_errors(name: &'static str, run: Run) -> Builtin {
        Builtin { name, run, handles_errors: true }
    }
}

impl Stack<'_> {
    /// Replaces the top value by a function that carries it, as [`Stack::carried`].
    ///
    /// A builtin that carries one of Lua's C functions is its guard: if it gives no results and no
    /// error, that function runs in its place. Such a function must have no upvalues.
    pub fn close_builtin(&mut self, builtin: &'static Builtin) {
        assert!(self.top().0 > self.floor);
        self.reserve();
        // SAFETY: there is room, and both upvalues are on the stack.
        unsafe {
            ffi::lua_pushlightuserdata(self.state, ptr::from_ref(builtin).cast_mut().cast());
            ffi::lua_pushcclosure(self.state, enter, 2);
        }
    }

    /// The number that the running builtin carries, or zero.
    pub fn carried(&self) -> f64 {
        assert!(!self.shared.host.get().is_null());
        // SAFETY: a builtin is running, and has that upvalue.
        unsafe { ffi::lua_tonumber(self.state, CARRIED) }
    }

    /// The source and line of the function `level` calls up, while there is one. A C function has
    /// no line.
    pub fn position(&self, level: u16) -> Option<(String, Option<u32>)> {
        // SAFETY: zeros are a valid record, and Lua ends `short_src` with a zero.
        unsafe {
            let mut record: ffi::lua_Debug = mem::zeroed();
            if ffi::lua_getstack(self.state, level.into(), &mut record) == 0 {
                return None;
            }
            ffi::lua_getinfo(self.state, c"Sl".as_ptr(), &mut record);
            let source = CStr::from_ptr(record.short_src.as_ptr()).to_string_lossy();
            Some((source.into_owned(), record.currentline.try_into().ok()))
        }
    }

    fn push_error(&mut self, error: Raise, function: &str) {
        let text = match error {
            Raise::Bare(text) => return self.push(Value::Bytes(text.as_bytes())),
            Raise::Reply(text) => return self.push_record("err", Value::Bytes(&text)),
            Raise::Text(text) => text,
            Raise::Argument(at, why) => format!("bad argument #{at} to '{function}' ({why})"),
        };
        let text = match self.position(1) {
            Some((source, Some(line))) => format!("{source}:{line}: {text}"),
            _ => text,
        };
        self.push(Value::Bytes(text.as_bytes()));
    }
}

const CARRIED: c_int = ffi::lua_upvalueindex(1);
const BUILTIN: c_int = ffi::lua_upvalueindex(2);

/// Runs `work` with nothing refused. On an error, gives none and leaves the error on the stack.
///
/// # Safety
/// Lua has called in on the thread `state`, inside [`Stack::call`].
unsafe fn shielded(
    state: *mut ffi::lua_State,
    name: &str,
    work: impl FnOnce(&mut Stack<'_>, &mut Host<'_, '_>) -> Outcome,
) -> Option<c_int> {
    // SAFETY: `Stack::call` lent the host. Builtins run no Lua code, so this borrow is the only one.
    let (mut stack, host) =
        unsafe { (Stack::new(state), &mut *Shared::of(state).host.get().cast::<Host>()) };
    stack.shared.heap.may_refuse.set(false);
    let results = match work(&mut stack, host) {
        Ok(count) => {
            assert!(count <= stack.top().0 as usize);
            Some(count as c_int)
        }
        Err(error) => {
            // SAFETY: the builtin has ended, so nothing borrows its values. Dropping them makes room.
            unsafe { ffi::lua_settop(state, 0) };
            stack.floor = 0;
            stack.push_error(error, name);
            None
        }
    };
    stack.shared.heap.may_refuse.set(true);
    results
}

/// # Safety
/// Only Lua calls it, as a closure made by [`Stack::close_builtin`].
unsafe extern "C-unwind" fn enter(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: the upvalue is a static builtin. This frame owns nothing, so errors may jump over it.
    unsafe {
        let builtin = &*ffi::lua_touserdata(state, BUILTIN).cast::<Builtin>();
        let results = shielded(state, builtin.name, |stack, host| {
            if builtin.handles_errors {
                return (builtin.run)(stack, host);
            }
            // Lua gives every C function this much room above its arguments.
            stack.assured = stack.top().0 + ffi::LUA_MINSTACK;
            host.proceed()?;
            let results = (builtin.run)(stack, host)?;
            stack.check_memory(0).map(|()| results)
        });
        match (results, ffi::lua_tocfunction(state, CARRIED)) {
            (None, _) => ffi::lua_error(state),
            (Some(0), Some(guarded)) => guarded(state),
            (Some(count), _) => count,
        }
    }
}

/// # Safety
/// Only Lua calls it, as the count hook.
pub(super) unsafe extern "C-unwind" fn tick(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua code runs only inside `Stack::call`, which lent the host. This frame owns nothing,
    // so an error may jump over it.
    unsafe {
        if (*Shared::of(state).host.get().cast::<Host>()).tick() {
            return;
        }
        // From now on every instruction fails, so catching the error gains a script nothing.
        ffi::lua_sethook(state, Some(tick), ffi::LUA_MASKCOUNT, 1);
        // The host knows why it stopped, so the error needs no value. A hook has room for this.
        ffi::lua_pushnil(state);
        ffi::lua_error(state)
    }
}
