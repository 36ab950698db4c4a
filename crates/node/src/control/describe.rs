//! `COMMAND`: the command table, as clients ask for it.

use commands::{
    Args, Begin, Categories, Error, Extent, Flags as F, KeySpec, KeyUse, MEMCACHED_GROUP, Result,
    Spec, glob,
};
use wire::{Batch, Reply};

use super::{CommandTable, Context, ControlCommand as C, help};

const FLAGS: &[F] = &[F::LOADING, F::STALE];

pub(super) const COMMANDS: &[C] = &[
    C::new("command", -1, info, "Describes every command.").flags(FLAGS),
    C::new("command|count", 2, count, "Gives the number of commands.").flags(FLAGS),
    C::new("command|docs", -2, docs, "Gives the summaries of commands.")
        .flags(FLAGS)
        .difference("It gives each command's summary and group, and not its arguments or history."),
    C::new("command|getkeys", -3, getkeys, "Finds the keys in a request.").flags(FLAGS),
    C::new("command|getkeysandflags", -3, getkeys, "Finds the keys in a request, and their uses.")
        .flags(FLAGS),
    C::new("command|help", 2, help, "Lists the subcommands.").flags(FLAGS),
    C::new("command|info", -2, info, "Describes commands.").flags(FLAGS),
    C::new("command|list", -2, list, "Gives the names of commands.").flags(FLAGS),
];

fn top_level(table: &CommandTable) -> impl Iterator<Item = usize> {
    let is_listed = |spec: &Spec| !spec.name.contains('|') && spec.group != MEMCACHED_GROUP;
    (0..table.iter().len()).filter(move |&number| is_listed(&table.command(number).spec))
}

/// The commands that `args` name, or all of them.
fn chosen(table: &CommandTable, args: &mut Args) -> Vec<Option<usize>> {
    match args.has_more() {
        true => args.map(|name| table.named(name)).collect(),
        false => top_level(table).map(Some).collect(),
    }
}

/// COMMAND COUNT
fn count(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.count(top_level(&context.node.commands).count());
    Ok(())
}

/// COMMAND [INFO [name ...]]
fn info(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let commands = chosen(&context.node.commands, args);
    out.array(commands.len());
    for number in commands {
        match number.filter(|_| !out.has_overflowed()) {
            Some(number) => write_info(&context.node.commands, number, out),
            None => out.null(),
        }
    }
    Ok(())
}

/// COMMAND DOCS [name ...]
fn docs(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let table = &context.node.commands;
    write_docs(table, &Vec::from_iter(chosen(table, args).into_iter().flatten()), out);
    Ok(())
}

/// COMMAND LIST [FILTERBY MODULE name | ACLCAT category | PATTERN pattern]
fn list(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let mut specs = Vec::from_iter(context.node.commands.iter().map(|command| &command.spec));
    specs.retain(|spec| spec.group != MEMCACHED_GROUP);
    if args.len() == 3 && args.keyword("filterby") {
        match (&args.bytes()?.to_ascii_lowercase()[..], args.bytes()?.to_ascii_lowercase()) {
            (b"module", _) => specs.clear(),
            (b"pattern", pattern) => {
                specs.retain(|spec| glob::matches(&pattern, spec.name.as_bytes()))
            }
            (b"aclcat", name) => {
                let category =
                    Categories::from_name(&String::from_utf8_lossy(&name).to_uppercase());
                specs.retain(|spec| {
                    category.is_some_and(|category| spec.categories().contains(category))
                });
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    args.end()?;
    out.bulks(specs.iter().map(|spec| spec.name));
    Ok(())
}

/// COMMAND GETKEYS|GETKEYSANDFLAGS command [argument ...]
fn getkeys(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let (table, with_uses, mut batch) =
        (&context.node.commands, args.command().ends_with("flags"), Batch::default());
    let request = crate::once::bare(batch.push(args));
    let top = request
        .get(0)
        .and_then(|name| table.named(name))
        .ok_or(Error::new("ERR Invalid command specified"))?;
    let resolved = table.resolve(request);
    let spec = &table.command(*resolved.as_ref().unwrap_or(&top)).spec;
    if spec.keys.is_empty() {
        return Err(Error::new("ERR The command has no key arguments"));
    }
    resolved.or(Err(Error::new("ERR Invalid number of arguments specified for command")))?;
    let keys = Vec::from_iter(
        spec.keys.iter().flat_map(|key| key.positions(request).map(|at| (at, key.usage))),
    );
    out.array(keys.len());
    for (position, usage) in keys {
        if with_uses {
            out.array(2);
        }
        out.bulk_or_null(request.get(position));
        if with_uses {
            write_uses(usage, out);
        }
    }
    Ok(())
}

fn write_docs(table: &CommandTable, numbers: &[usize], out: &mut Reply) {
    out.map(numbers.len());
    for &number in numbers {
        let (spec, subcommands) = (&table.command(number).spec, table.subcommands(number));
        out.bulk(spec.name);
        out.map(2 + usize::from(!subcommands.is_empty()));
        ["summary", spec.summary, "group", spec.group].iter().for_each(|word| out.bulk(word));
        if !subcommands.is_empty() && !out.has_overflowed() {
            out.bulk("subcommands");
            write_docs(table, subcommands, out);
        }
    }
}

fn write_info(table: &CommandTable, number: usize, out: &mut Reply) {
    let spec = &table.command(number).spec;
    let (first, last, step, is_movable) = plain_range(spec);
    out.array(10);
    out.bulk(spec.name);
    out.integer(spec.arity.into());
    let flags = spec.flags.iter_names().map(|(name, _)| name.to_lowercase());
    write_words(flags.chain(is_movable.then(|| "movablekeys".to_owned())), out);
    [first, last, step].into_iter().for_each(|number| out.integer(number));
    write_words(
        spec.categories().iter_names().map(|(name, _)| format!("@{}", name.to_lowercase())),
        out,
    );
    out.set(0);
    out.set(spec.keys.len());
    spec.keys.iter().for_each(|key| write_key_spec(key, out));
    out.array(table.subcommands(number).len());
    table.subcommands(number).iter().for_each(|&subcommand| write_info(table, subcommand, out));
}

/// The first key, last key and step that older clients go by, and whether they miss any key.
fn plain_range(spec: &Spec) -> (i64, i64, i64, bool) {
    let (mut range, mut is_movable) = (None, spec.name == crate::once::COMMAND.spec.name);
    for key in spec.keys {
        let (Begin::At(first), Extent::Range { last, step, .. }) = (key.begin, key.extent) else {
            is_movable = true;
            continue;
        };
        let (first, step) = (first as i64, step as i64);
        let last = if last < 0 { last as i64 } else { first + last as i64 };
        match &mut range {
            None => range = Some((first, last, step)),
            Some((_, end, 1)) if step == 1 && *end + 1 == first => *end = last,
            Some(_) => is_movable = true,
        }
    }
    let (first, last, step) = range.unwrap_or_default();
    (first, last, step, is_movable)
}

fn write_key_spec(key: &KeySpec, out: &mut Reply) {
    let section = |out: &mut Reply, name: &str, kind: &str, fields: usize| {
        out.bulk(name);
        out.map(2);
        ["type", kind, "spec"].iter().for_each(|word| out.bulk(word));
        out.map(fields);
    };
    let field = |out: &mut Reply, name: &str, number: i64| {
        out.bulk(name);
        out.integer(number);
    };
    out.map(3);
    out.bulk("flags");
    write_uses(key.usage, out);
    match key.begin {
        Begin::At(index) => {
            section(out, "begin_search", "index", 1);
            field(out, "index", index as i64);
        }
        Begin::After { keyword, from, .. } => {
            section(out, "begin_search", "keyword", 2);
            ["keyword", &keyword.to_uppercase()].iter().for_each(|word| out.bulk(word));
            field(out, "startfrom", from as i64);
        }
    }
    let (kind, fields) = match key.extent {
        Extent::Range { last, step, share } => {
            ("range", [("lastkey", last as i64), ("keystep", step as i64), ("limit", share as i64)])
        }
        Extent::Counted => ("keynum", [("keynumidx", 0), ("firstkey", 1), ("keystep", 1)]),
    };
    section(out, "find_keys", kind, fields.len());
    fields.into_iter().for_each(|(name, number)| field(out, name, number));
}

fn write_uses(usage: KeyUse, out: &mut Reply) {
    let spelt = |(name, _): (&str, KeyUse)| {
        if name.len() == 2 { name.to_owned() } else { name.to_lowercase() }
    };
    write_words(usage.iter_names().map(spelt), out);
}

fn write_words(words: impl Iterator<Item = String>, out: &mut Reply) {
    let words = Vec::from_iter(words);
    out.set(words.len());
    words.iter().for_each(|word| out.status(word));
}
