//! The operations on Lua's stack that cannot raise. Each checks its operands; a wrong one is a bug.

use std::slice;

use mlua_sys as ffi;

use super::{Outcome, Raise, Shared};

/// A place on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(pub(super) i32);

/// Keeps a value alive until it is released.
#[derive(Debug)]
pub(crate) struct Handle(i32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    Bytes(&'a [u8]),
    /// `cjson.null`, the only userdata that a script can hold.
    Null,
    Table(Slot),
    Function(Slot),
    Thread(Slot),
}

impl Value<'_> {
    pub fn type_name(self) -> &'static str {
        match self {
            Value::Nil => "nil",
            Value::Boolean(_) => "boolean",
            Value::Number(_) => "number",
            Value::Bytes(_) => "string",
            Value::Null => "userdata",
            Value::Table(_) => "table",
            Value::Function(_) => "function",
            Value::Thread(_) => "thread",
        }
    }
}

/// One frame of a Lua thread. Whatever removes values takes `&mut self`, so that borrowed strings
/// stay alive; a builtin's arguments are never removed, and can be borrowed throughout.
pub(crate) struct Stack<'a> {
    pub(super) state: *mut ffi::lua_State,
    pub(super) shared: &'a Shared,
    arguments: i32,
    /// Values up to here may not be removed.
    pub(super) floor: i32,
    /// There is room for values up to here.
    pub(super) assured: i32,
}

impl<'a> Stack<'a> {
    /// # Safety
    /// `state` is a thread of a `Vm`, which nothing else uses during `'a`.
    pub(super) unsafe fn new(state: *mut ffi::lua_State) -> Stack<'a> {
        // SAFETY: the caller's promise.
        let (shared, arguments) = unsafe { (Shared::of(state), ffi::lua_gettop(state)) };
        Stack { state, shared, arguments, floor: arguments, assured: 0 }
    }

    pub fn used_bytes(&self) -> usize {
        self.shared.heap.used_bytes.get()
    }

    pub fn limit_bytes(&self) -> usize {
        self.shared.heap.limit_bytes
    }

    /// Nothing is refused to Rust code, so whatever builds much must ask as it goes.
    pub fn check_memory(&self, more_bytes: usize) -> Outcome<()> {
        let fits = self.used_bytes().saturating_add(more_bytes) <= self.limit_bytes();
        if fits { Ok(()) } else { Err(Raise::MEMORY) }
    }

    /// Makes room for a few values. Whatever pushes without a bound must ask as it goes.
    pub fn check_room(&self) -> Outcome<()> {
        if self.make_room(8) { Ok(()) } else { Err(Raise::text("stack overflow")) }
    }

    /// Makes room on a coroutine for this builtin's arguments. Lua would do so unprotected.
    pub fn prepare_resume(&self, thread: Slot) -> bool {
        assert!(matches!(self.get(thread), Value::Thread(_)));
        // SAFETY: it is a live thread, and growing its stack only allocates.
        unsafe {
            ffi::lua_checkstack(ffi::lua_tothread(self.state, thread.0), self.arguments + 2) != 0
        }
    }

    pub(super) fn reserve(&self) {
        assert!(self.make_room(2), "room was not checked");
    }

    fn make_room(&self, values: i32) -> bool {
        // Lua would refuse to confirm this room to a builtin with nearly 8,000 arguments.
        self.top().0 + values <= self.assured
            // SAFETY: growing the stack only allocates.
            || unsafe { ffi::lua_checkstack(self.state, values) } != 0
    }

    pub fn top(&self) -> Slot {
        // SAFETY: it only reads.
        Slot(unsafe { ffi::lua_gettop(self.state) })
    }

    pub fn argument_count(&self) -> usize {
        self.arguments as usize
    }

    /// Counted from one. Nil if there is none.
    pub fn argument(&self, number: usize) -> Value<'a> {
        if !(1..=self.argument_count()).contains(&number) {
            return Value::Nil;
        }
        // SAFETY: arguments stay on the stack.
        unsafe { self.read(Slot(number as i32)) }
    }

    /// An argument as a number, if it is one or a string that Lua reads as one.
    pub fn as_number(&self, number: usize) -> Option<f64> {
        let (state, index) = (self.state, number as i32);
        // SAFETY: the argument is there, and neither call changes it.
        (1..=self.argument_count()).contains(&number).then(|| unsafe {
            (ffi::lua_isnumber(state, index) != 0).then(|| ffi::lua_tonumber(state, index))
        })?
    }

    pub fn get(&self, slot: Slot) -> Value<'_> {
        assert!((1..=self.top().0).contains(&slot.0));
        // SAFETY: nothing is removed while `self` is borrowed.
        unsafe { self.read(slot) }
    }

    pub fn last(&self) -> Value<'_> {
        self.get(self.top())
    }

    /// # Safety
    /// `slot` keeps its value during `'v`.
    unsafe fn read<'v>(&self, slot: Slot) -> Value<'v> {
        let (state, index) = (self.state, slot.0);
        // SAFETY: each value is read as its own type, and the slot keeps a string alive.
        unsafe {
            match ffi::lua_type(state, index) {
                ffi::LUA_TNIL => Value::Nil,
                ffi::LUA_TBOOLEAN => Value::Boolean(ffi::lua_toboolean(state, index) != 0),
                ffi::LUA_TNUMBER => Value::Number(ffi::lua_tonumber(state, index)),
                ffi::LUA_TSTRING => {
                    let mut length = 0;
                    let start = ffi::lua_tolstring(state, index, &mut length);
                    Value::Bytes(slice::from_raw_parts(start.cast(), length))
                }
                ffi::LUA_TTABLE => Value::Table(slot),
                ffi::LUA_TFUNCTION => Value::Function(slot),
                ffi::LUA_TTHREAD => Value::Thread(slot),
                _ => Value::Null,
            }
        }
    }

    pub fn push(&self, value: Value<'_>) {
        self.reserve();
        let state = self.state;
        // SAFETY: there is room, Lua copies a string, and a slot is checked.
        unsafe {
            match value {
                Value::Nil => ffi::lua_pushnil(state),
                Value::Boolean(truth) => ffi::lua_pushboolean(state, truth.into()),
                Value::Number(number) => ffi::lua_pushnumber(state, number),
                Value::Bytes(bytes) => {
                    ffi::lua_pushlstring(state, bytes.as_ptr().cast(), bytes.len());
                }
                Value::Null => ffi::lua_pushlightuserdata(state, std::ptr::null_mut()),
                Value::Table(slot) | Value::Function(slot) | Value::Thread(slot) => {
                    assert!((1..=self.top().0).contains(&slot.0));
                    ffi::lua_pushvalue(state, slot.0);
                }
            }
        }
    }

    /// Pushes an empty table, with room for some `elements`.
    pub fn push_table(&self, elements: usize) -> Slot {
        const MOST_RESERVED: usize = 1 << 16;
        self.reserve();
        // SAFETY: there is room, and the size is far from Lua's limit.
        unsafe { ffi::lua_createtable(self.state, elements.min(MOST_RESERVED) as i32, 0) };
        self.top()
    }

    /// Pushes a table of one field.
    pub fn push_record(&mut self, name: &str, value: Value<'_>) {
        let table = self.push_table(0);
        self.push(value);
        self.set_field(table, name);
    }

    pub fn push_globals(&self) -> Slot {
        self.reserve();
        // SAFETY: there is room.
        unsafe { ffi::lua_pushvalue(self.state, ffi::LUA_GLOBALSINDEX) };
        self.top()
    }

    pub fn push_metatable(&self, table: Slot) -> Option<Slot> {
        self.prepare(table, 0);
        // SAFETY: it is a table, and there is room.
        (unsafe { ffi::lua_getmetatable(self.state, table.0) } != 0).then(|| self.top())
    }

    pub fn push_field(&self, table: Slot, name: &str) -> Value<'_> {
        self.prepare(table, 0);
        self.push(Value::Bytes(name.as_bytes()));
        // SAFETY: it is a table, and only the key just pushed is replaced.
        unsafe { ffi::lua_rawget(self.state, table.0) };
        self.last()
    }

    pub fn push_element(&self, table: Slot, index: usize) -> Value<'_> {
        self.prepare(table, 0);
        self.push(Value::Number(index as f64));
        // SAFETY: it is a table, and only the key just pushed is replaced.
        unsafe { ffi::lua_rawget(self.state, table.0) };
        self.last()
    }

    /// Pops a value and the key under it into `table`. False, and no change, for a nil or NaN key.
    #[must_use]
    pub fn set(&mut self, table: Slot) -> bool {
        self.prepare(table, 2);
        match self.get(Slot(self.top().0 - 1)) {
            Value::Nil => return false,
            Value::Number(key) if key.is_nan() => return false,
            // SAFETY: it is a table, and the key is one that Lua accepts.
            _ => unsafe { ffi::lua_rawset(self.state, table.0) },
        }
        true
    }

    /// Pops a value into `table`.
    pub fn set_field(&mut self, table: Slot, name: &str) {
        self.prepare(table, 1);
        self.push(Value::Bytes(name.as_bytes()));
        // SAFETY: it is a table, and the key is a string.
        unsafe {
            ffi::lua_insert(self.state, -2);
            ffi::lua_rawset(self.state, table.0);
        }
    }

    /// Pops a value into `table`.
    pub fn set_element(&mut self, table: Slot, index: usize) {
        self.prepare(table, 1);
        let index = i32::try_from(index).expect("memory runs out sooner");
        // SAFETY: it is a table, and the value is there.
        unsafe { ffi::lua_rawseti(self.state, table.0, index.into()) };
    }

    pub fn length(&self, table: Slot) -> usize {
        self.prepare(table, 0);
        // SAFETY: it is a table.
        unsafe { ffi::lua_objlen(self.state, table.0) }
    }

    /// Shows `visit` the slots of each key and value. It must not add to the table.
    pub fn for_each<E>(
        &mut self,
        table: Slot,
        mut visit: impl FnMut(&mut Self, Slot, Slot) -> Result<(), E>,
    ) -> Result<(), E> {
        self.push(Value::Nil);
        let key = self.top();
        loop {
            self.prepare(table, 1);
            // SAFETY: it is a table, and the key is nil or the one that Lua gave last.
            if unsafe { ffi::lua_next(self.state, table.0) } == 0 {
                return Ok(());
            }
            let floor = std::mem::replace(&mut self.floor, key.0);
            let result = visit(self, key, Slot(key.0 + 1));
            self.floor = floor;
            result?;
            self.truncate(key);
        }
    }

    /// Removes everything above `slot`.
    pub fn truncate(&mut self, slot: Slot) {
        assert!((self.floor..=self.top().0).contains(&slot.0));
        // SAFETY: the stack only shrinks, and keeps what may be borrowed.
        unsafe { ffi::lua_settop(self.state, slot.0) };
    }

    pub fn pop(&mut self) {
        self.truncate(Slot(self.top().0 - 1));
    }

    /// Pops a value, to keep it.
    pub fn keep(&mut self) -> Handle {
        assert!(self.top().0 > self.floor);
        self.reserve();
        // SAFETY: the value is there, and the registry is used raw.
        Handle(unsafe { ffi::luaL_ref(self.state, ffi::LUA_REGISTRYINDEX) })
    }

    pub fn push_kept(&self, handle: &Handle) -> Slot {
        self.reserve();
        // SAFETY: there is room, and the registry is a table.
        unsafe { ffi::lua_rawgeti(self.state, ffi::LUA_REGISTRYINDEX, handle.0.into()) };
        self.top()
    }

    pub fn release(&mut self, handle: Handle) {
        self.reserve();
        // SAFETY: there is room, and the registry is used raw.
        unsafe { ffi::luaL_unref(self.state, ffi::LUA_REGISTRYINDEX, handle.0) };
    }

    /// Checks an operation on `table` that pops some `operands`.
    fn prepare(&self, table: Slot, operands: i32) {
        assert!(matches!(self.get(table), Value::Table(_)));
        assert!(self.top().0 - operands >= self.floor);
        self.reserve();
    }
}
