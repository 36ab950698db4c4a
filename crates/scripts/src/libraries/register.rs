//! `server.register_function`, by which a library's top level declares its functions.

use crate::host::{Host, Purpose};
use crate::shebang::ScriptFlags;
use crate::vm::{Handle, Outcome, Raise, Slot, Stack, Value};

/// Names and descriptions are copied out of Lua's memory, so they have limits of their own.
const MAX_FUNCTIONS: usize = 10_000;
const MAX_TEXT_BYTES: usize = 16 << 10;

pub(crate) struct Registration {
    pub name: Vec<u8>,
    pub description: Option<Vec<u8>>,
    pub flags: ScriptFlags,
    pub callback: Handle,
}

/// `{}` in `text` stands for the function's name.
fn complaint(text: &str) -> Raise {
    Raise::Reply(format!("ERR {}", text.replace("{}", "server.register_function")).into())
}

fn text(value: Value, otherwise: &str) -> Outcome<Vec<u8>> {
    let text = value.text().ok_or_else(|| complaint(otherwise))?;
    if text.len() > MAX_TEXT_BYTES {
        return Err(complaint("a name or description given to {} exceeds 16 KiB"));
    }
    Ok(text.into_owned())
}

pub(super) fn register_function(stack: &mut Stack, host: &mut Host) -> Outcome {
    if host.purpose != Purpose::Load {
        return Err(complaint("{} can only be called on FUNCTION LOAD command"));
    }
    if host.registered.len() == MAX_FUNCTIONS {
        return Err(complaint("a library has at most 10000 functions"));
    }
    let registration = match (stack.argument_count(), stack.argument(1)) {
        (1, Value::Table(table)) => named(stack, table)?,
        (1, _) => {
            return Err(complaint(
                "calling {} with a single argument is only applicable to Lua table (representing \
                named arguments).",
            ));
        }
        (2, name) => {
            let name = text(name, "first argument to {} must be a string")?;
            let callback @ Value::Function(_) = stack.argument(2) else {
                return Err(complaint("second argument to {} must be a function"));
            };
            stack.push(callback);
            let flags = ScriptFlags::default();
            Registration { name, description: None, flags, callback: stack.keep() }
        }
        _ => return Err(complaint("wrong number of arguments to {}")),
    };
    host.registered.push(registration);
    Ok(0)
}

fn named(stack: &mut Stack, table: Slot) -> Outcome<Registration> {
    let (mut name, mut description, mut flags) = (None, None, ScriptFlags::default());
    // Keys come in any letter case, so the callback is put where it can be found again.
    let found = stack.push_table(1);
    stack.for_each(table, |stack, key, value| {
        let key = text(stack.get(key), "named argument key given to {} is not a string")?;
        match (&key.to_ascii_lowercase()[..], stack.get(value)) {
            (b"function_name", value) => {
                name = Some(text(value, "function_name argument given to {} must be a string")?);
            }
            (b"description", value) => {
                let otherwise = "description argument given to {} must be a string";
                description = Some(text(value, otherwise)?);
            }
            (b"callback", Value::Function(_)) => stack.set_element(found, 1),
            (b"callback", _) => {
                return Err(complaint("callback argument given to {} must be a function"));
            }
            (b"flags", Value::Table(list)) => flags = listed_flags(stack, list)?,
            (b"flags", _) => {
                return Err(complaint(
                    "flags argument to {} must be a table representing function flags",
                ));
            }
            _ => return Err(complaint("unknown argument given to {}")),
        }
        Ok(())
    })?;
    let name = name.ok_or_else(|| complaint("{} must get a function name argument"))?;
    if stack.push_element(found, 1) == Value::Nil {
        return Err(complaint("{} must get a callback argument"));
    }
    Ok(Registration { name, description, flags, callback: stack.keep() })
}

fn listed_flags(stack: &mut Stack, list: Slot) -> Outcome<ScriptFlags> {
    let mut flags = ScriptFlags::default();
    for index in 1.. {
        let known = match stack.push_element(list, index) {
            Value::Nil => break,
            Value::Bytes(name) => flags.with(&name.to_ascii_lowercase()),
            _ => None,
        };
        flags = known.ok_or_else(|| complaint("unknown flag given"))?;
        stack.pop();
    }
    Ok(flags)
}
