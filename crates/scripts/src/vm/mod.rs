//! A Lua state behind safe types. All of the crate's `unsafe` is under here.
//!
//! Lua raises errors with `longjmp`, which must not cross a Rust frame that owns anything. So:
//!
//! - A [`Stack`] offers only operations that cannot raise. They are raw (no metamethods), their
//!   operands are checked, and the allocator refuses nothing while Rust code runs. Scripts cannot
//!   make userdata, so the collector runs no finalizers.
//! - A [`Builtin`] returns its error as a value, which `entry` raises once that has been dropped.
//! - Lua code runs only inside a protected call.
//!
//! `mlua`'s own safe layer does not fit: its errors reach scripts as userdata, and under Lua 5.1 it
//! panics when it holds 8,000 values, which one `redis.call` can be given.
#![allow(unsafe_code)]

mod arguments;
mod entry;
mod heap;
mod stack;

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

pub(crate) use entry::{Builtin, Outcome, Raise};
use heap::Heap;
use mlua_sys as ffi;
pub(crate) use stack::{Handle, Slot, Stack, Value};

use crate::host::Host;

/// How many instructions run between two looks at whether to stop.
pub(crate) const INSTRUCTIONS_PER_TICK: u16 = 1000;
/// The first byte of compiled code, which Lua would load without checking it.
pub(crate) const BYTECODE_MARK: u8 = 0x1b;
/// Under this limit no table reaches the size at which Lua raises "table overflow".
pub(crate) const MAX_MEMORY_BYTES: usize = 1 << 30;

/// What callbacks reach through the allocator's pointer, which is why the heap comes first.
#[repr(C)]
struct Shared {
    heap: Heap,
    /// The [`Host`] lent to the call in progress, or null.
    host: Cell<*mut c_void>,
}

impl Shared {
    /// # Safety
    /// `state` is a thread of a [`Vm`] that outlives `'a`.
    unsafe fn of<'a>(state: *mut ffi::lua_State) -> &'a Shared {
        let mut shared = ptr::null_mut();
        // SAFETY: `Vm::new` gave the allocator a `Shared` that lives as long as the state.
        unsafe {
            ffi::lua_getallocf(state, &mut shared);
            &*shared.cast()
        }
    }
}

pub(crate) struct Vm {
    state: *mut ffi::lua_State,
    shared: NonNull<Shared>,
}

// SAFETY: a Lua state belongs to no thread, and only its `Vm` points into it between calls.
unsafe impl Send for Vm {}

impl Vm {
    /// A state with Lua's own libraries, before any sandbox.
    pub fn new(limit_bytes: usize) -> Vm {
        assert!(limit_bytes <= MAX_MEMORY_BYTES);
        let heap = Heap { limit_bytes, used_bytes: Cell::new(0), may_refuse: Cell::new(false) };
        let shared = Box::new(Shared { heap, host: Cell::new(ptr::null_mut()) });
        let shared = NonNull::from(Box::leak(shared));
        let libraries: [ffi::lua_CFunction; _] = [
            ffi::luaopen_base,
            ffi::luaopen_table,
            ffi::luaopen_string,
            ffi::luaopen_math,
            ffi::luaopen_os,
        ];
        // SAFETY: `shared` is freed after the state. Opening a library can fail only for want of
        // memory, and none is refused yet.
        unsafe {
            let state = ffi::lua_newstate(heap::reallocate, shared.as_ptr().cast());
            for open in libraries {
                ffi::lua_pushcfunction(state, open);
                ffi::lua_call(state, 0, 0);
            }
            Vm { state, shared }
        }
    }

    /// The main thread's stack, emptied.
    pub fn stack(&mut self) -> Stack<'_> {
        // SAFETY: the state is borrowed for as long as the stack lives, and no Lua code is running.
        unsafe {
            ffi::lua_settop(self.state, 0);
            Stack::new(self.state)
        }
    }

    pub fn collect_garbage(&mut self) {
        // SAFETY: with no finalizers and no refusals, a collection cannot raise.
        unsafe { ffi::lua_gc(self.state, ffi::LUA_GCCOLLECT, 0) };
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // SAFETY: both were made by `Vm::new`, and nothing else points to them.
        unsafe {
            ffi::lua_close(self.state);
            drop(Box::from_raw(self.shared.as_ptr()));
        }
    }
}

/// The operations that run Lua's compiler or interpreter, for the stack that a [`Vm`] gave.
impl Stack<'_> {
    /// Pushes the function that `source` makes, or else Lua's complaint and gives false.
    pub fn compile(&mut self, source: &[u8], name: &CStr) -> bool {
        self.reserve();
        if source.first() == Some(&BYTECODE_MARK) {
            self.push(Value::Bytes(b"compiled code is not accepted"));
            return false;
        }
        // SAFETY: loading is protected, and the text outlives it.
        self.limited(|state| unsafe {
            ffi::luaL_loadbuffer(state, source.as_ptr().cast(), source.len(), name.as_ptr())
        })
    }

    /// Calls the function under the top `arguments`, with the error handler under that. Leaves its
    /// result in its place, or else its error and gives false.
    pub fn call(&mut self, arguments: u8, host: &mut Host<'_, '_>) -> bool {
        let handler = self.top().0 - i32::from(arguments) - 1;
        assert!(handler > self.floor && self.shared.host.get().is_null());
        self.shared.host.set(ptr::from_mut(host).cast());
        // SAFETY: the call is protected, its operands are there, and `host` outlives it.
        let succeeded = self.limited(|state| unsafe {
            let period = INSTRUCTIONS_PER_TICK.into();
            ffi::lua_sethook(state, Some(entry::tick), ffi::LUA_MASKCOUNT, period);
            ffi::lua_pcall(state, arguments.into(), 1, handler)
        });
        self.shared.host.set(ptr::null_mut());
        succeeded
    }

    fn limited(&mut self, protected: impl FnOnce(*mut ffi::lua_State) -> i32) -> bool {
        self.shared.heap.may_refuse.set(true);
        let status = protected(self.state);
        self.shared.heap.may_refuse.set(false);
        status == ffi::LUA_OK
    }
}
