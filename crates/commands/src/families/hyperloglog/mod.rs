//! HyperLogLogs: strings that estimate how many distinct elements they were shown.

mod estimate;
mod sketch;

use std::ops::Range;

use keyspace::{Db, Edit, Key};
use wire::Reply;

use self::estimate::REGISTERS;
use self::sketch::{HEADER_BYTES, Sketch};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("pfadd", -2, pfadd, "Shows elements to a HyperLogLog.")
        .event("pfadd")
        .flags(&[F::WRITE, F::DENYOOM, F::FAST])
        .keys(&[KeySpec::at(1, &[K::RW, K::INSERT])]),
    <Command>::new("pfcount", -2, pfcount, "Estimates how many elements HyperLogLogs have seen.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::every(1, 1, &[K::RW, K::ACCESS])])
        .difference("It does not cache the count in the string, so that it stays a read."),
    <Command>::new("pfdebug", 3, pfdebug, "Shows or changes the form of a HyperLogLog.")
        .flags(&[F::WRITE, F::DENYOOM, F::ADMIN])
        .keys(&[KeySpec::at(2, &[K::RW, K::ACCESS])]),
    <Command>::new("pfmerge", -2, pfmerge, "Adds to a HyperLogLog all that others have seen.")
        .event("pfadd")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[
            KeySpec::at(1, &[K::RW, K::ACCESS, K::INSERT]),
            KeySpec::every(2, 1, &[K::RO, K::ACCESS]),
        ]),
];

/// The parts of a string to replace, from the first to the last, and what replaces each.
struct Patch(Vec<(Range<usize>, Vec<u8>)>);

impl Patch {
    /// Only what differs, so that the log does not get a whole sketch for each register.
    fn between(old: Option<&[u8]>, new: &Sketch) -> Patch {
        const BLOCK_BYTES: usize = 128;
        let (old, new, mut patch) = (old.unwrap_or_default(), new.bytes(), Patch(Vec::new()));
        // Dense registers keep their places, where sparse runs shift all that follows.
        let aligned = if old.len() == new.len() { old.len() } else { HEADER_BYTES.min(old.len()) };
        let blocks = old[..aligned].chunks(BLOCK_BYTES).zip(new[..aligned].chunks(BLOCK_BYTES));
        blocks.enumerate().for_each(|(index, (old, new))| patch.add(index * BLOCK_BYTES, old, new));
        patch.add(aligned, &old[aligned..], &new[aligned..]);
        patch
    }

    fn add(&mut self, offset: usize, old: &[u8], new: &[u8]) {
        if old != new {
            let same = |(old, new): &(&u8, &u8)| old == new;
            let head = old.iter().zip(new).take_while(same).count();
            let tail =
                old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(same).count();
            let replaced = offset + head..offset + old.len() - tail;
            self.0.push((replaced, new[head..new.len() - tail].to_vec()));
        }
    }

    fn apply(self, db: &mut Db, key: Key) {
        for (replaced, bytes) in &self.0 {
            let (offset, removed) = (replaced.start as u32, replaced.len() as u32);
            db.edit(key, Edit::ReplaceBytes { offset, removed, bytes });
        }
    }
}

/// PFADD key [element ...]
fn pfadd(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let key = args.key()?;
    let old = db.string(key)?;
    let (mut sketch, mut changed) = (Sketch::open(old)?, old.is_none());
    for (index, value) in args.map(estimate::observe) {
        changed |= sketch.raise(index, value)?;
    }
    if changed {
        sketch.mark_stale();
        Patch::between(old, &sketch).apply(db, key);
    }
    out.count(changed.into());
    Ok(())
}

/// PFCOUNT key [key ...]
fn pfcount(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (mut registers, is_alone) = ([0; REGISTERS], args.len() == 1);
    for key in args.keys() {
        let sketch = Sketch::open(db.string(key)?)?;
        if let Some(count) = sketch.cached_count().filter(|_| is_alone) {
            out.integer(count);
            return Ok(());
        }
        sketch.merge_into(&mut registers)?;
    }
    out.integer(estimate::cardinality(&registers));
    Ok(())
}

/// PFMERGE destination [key ...]
fn pfmerge(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let destination = args.clone().key()?;
    let (mut registers, mut any_is_dense) = ([0; REGISTERS], false);
    for key in args.keys() {
        let sketch = Sketch::open(db.string(key)?)?;
        any_is_dense |= sketch.is_dense();
        sketch.merge_into(&mut registers)?;
    }
    let old = db.string(destination)?;
    let mut sketch = Sketch::open(old)?;
    if any_is_dense {
        sketch.make_dense()?;
    }
    for (index, &value) in registers.iter().enumerate().filter(|(_, value)| **value > 0) {
        sketch.raise(index, value)?;
    }
    sketch.mark_stale();
    let mut patch = Patch::between(old, &sketch);
    // Even a merge that changes nothing counts as a write, for WATCH and for notifications.
    if patch.0.is_empty() {
        patch.0.push((0..0, Vec::new()));
    }
    patch.apply(db, destination);
    out.ok();
    Ok(())
}

/// PFDEBUG ENCODING | DECODE | TODENSE | GETREG key
fn pfdebug(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (subcommand, key) = (args.bytes()?, args.key()?);
    let old = db.string(key)?.ok_or(Error::new("ERR The specified key does not exist"))?;
    let mut sketch = Sketch::open(Some(old))?;
    match &subcommand.to_ascii_uppercase()[..] {
        b"ENCODING" => out.status(if sketch.is_dense() { "dense" } else { "sparse" }),
        b"DECODE" if sketch.is_dense() => return Err(Error::new("ERR HLL encoding is not sparse")),
        b"DECODE" => {
            let describe = |run: sketch::Run| match (run.value, run.code.len()) {
                (0, 1) => format!("z:{}", run.registers.len()),
                (0, _) => format!("Z:{}", run.registers.len()),
                (value, _) => format!("v:{value},{}", run.registers.len()),
            };
            out.bulk(sketch.runs().take(REGISTERS).map(describe).collect::<Vec<_>>().join(" "));
        }
        b"TODENSE" => {
            out.count((!sketch.is_dense()).into());
            sketch.make_dense()?;
        }
        b"GETREG" => {
            let mut registers = [0; REGISTERS];
            sketch.make_dense()?;
            sketch.merge_into(&mut registers)?;
            out.array(REGISTERS);
            registers.iter().for_each(|&value| out.count(value.into()));
        }
        _ => return Err(Error::quoting("ERR Unknown PFDEBUG subcommand '", subcommand, "'")),
    }
    Patch::between(Some(old), &sketch).apply(db, key);
    Ok(())
}
