//! What scripts can call, beyond Lua's own libraries.

mod bit;
mod guards;
mod json;
mod json_decode;
mod json_encode;
mod msgpack;
mod packing;
mod random;
mod register;
mod server;

pub(crate) use json::JsonSettings;
pub(crate) use random::Rand48;
pub(crate) use register::Registration;

use crate::vm::{Builtin, Slot, Stack, Value};

/// Adds the libraries to a new state, and puts guards on Lua's own.
pub(crate) fn install(stack: &mut Stack, globals: Slot) {
    for (name, builtins) in
        [("bit", bit::ALL), ("cmsgpack", msgpack::ALL), ("struct", packing::ALL)]
    {
        push_library(stack, builtins, Value::Nil);
        stack.set_field(globals, name);
    }
    json::push_instance(stack, 0);
    stack.set_field(globals, "cjson");
    server::push(stack);
    stack.set_field(globals, "server");

    for (name, builtins, are_guards) in [
        ("_G", guards::BASE, true),
        ("table", guards::TABLE, true),
        ("string", guards::STRING, true),
        ("coroutine", guards::COROUTINE, true),
        ("math", random::ALL, false),
    ] {
        stack.push_field(globals, name);
        let library = stack.top();
        for builtin in builtins {
            if are_guards {
                stack.push_field(library, builtin.name);
            } else {
                stack.push(Value::Nil);
            }
            stack.close_builtin(builtin);
            stack.set_field(library, builtin.name);
        }
        stack.pop();
    }
}

/// Pushes the builtins that only `sandbox.lua` is given.
pub(crate) fn push_private(stack: &mut Stack) {
    static ALL: &[Builtin] = &[
        Builtin::new("refuse_change", guards::refuse_change),
        Builtin::new("refuse_unknown", guards::refuse_unknown),
        Builtin::new("register_function", register::register_function),
        Builtin::for_errors("is_stopped", |stack, host| {
            stack.give(Value::Boolean(host.stopped().is_some()))
        }),
    ];
    push_library(stack, ALL, Value::Nil);
}

fn push_library(stack: &mut Stack, builtins: &'static [Builtin], carried: Value) -> Slot {
    let library = stack.push_table(0);
    for builtin in builtins {
        stack.push(carried);
        stack.close_builtin(builtin);
        stack.set_field(library, builtin.name);
    }
    library
}

fn set_constants(stack: &mut Stack, library: Slot, constants: &[(&str, Value)]) {
    for &(name, value) in constants {
        stack.push(value);
        stack.set_field(library, name);
    }
}
