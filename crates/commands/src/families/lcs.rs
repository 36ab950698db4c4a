//! The longest common subsequence of two strings.

use keyspace::Db;
use wire::{MAX_BULK_BYTES, Reply};

use crate::{Args, Command, Error, Extent, Flags as F, KeySpec, KeyUse as K, Result};

pub(super) const COMMANDS: &[Command] =
    &[<Command>::new("lcs", -3, lcs, "Finds the longest common subsequence of two strings.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec {
            extent: Extent::Range { last: 1, step: 1, share: 0 },
            ..KeySpec::at(1, &[K::RO, K::ACCESS])
        }])];

/// The most pairs of bytes that are compared: as many as Valkey's table has room for.
const MAX_PAIRS: usize = MAX_BULK_BYTES / size_of::<u32>();

/// Bytes that follow each other in both strings.
struct Run {
    starts: [usize; 2],
    length: usize,
}

/// LCS key key [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]
fn lcs(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let keys = [args.key()?, args.key()?];
    for key in keys {
        db.string(key).or(Err(Error::new("ERR The specified keys must contain string values")))?;
    }
    let (mut only_length, mut indexes, mut with_lengths, mut shortest) = (false, false, false, 0);
    while args.has_more() {
        match () {
            _ if args.keyword("LEN") => only_length = true,
            _ if args.keyword("IDX") => indexes = true,
            _ if args.keyword("WITHMATCHLEN") => with_lengths = true,
            _ if args.keyword("MINMATCHLEN") => shortest = args.integer()?.max(0) as usize,
            _ => return Err(Error::SYNTAX),
        }
    }
    if only_length && indexes {
        return Err(Error::new(
            "ERR If you want both the length and indexes, please just use IDX.",
        ));
    }
    let [a, b] = keys.map(|key| db.peek(key).and_then(|e| e.value.as_string()).unwrap_or_default());
    if (a.len() + 1).saturating_mul(b.len() + 1) > MAX_PAIRS {
        return Err(Error::new(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }
    let mut runs = common_runs(a, b);
    let length = runs.iter().map(|run| run.length).sum();
    if only_length {
        out.count(length);
    } else if indexes {
        runs.retain(|run| run.length >= shortest);
        out.map(2);
        out.bulk("matches");
        out.array(runs.len());
        runs.iter().for_each(|run| write_run(run, with_lengths, out));
        out.bulk("len");
        out.count(length);
    } else {
        let pieces: Vec<_> =
            runs.iter().rev().map(|run| &a[run.starts[0]..][..run.length]).collect();
        out.bulk(pieces.concat());
    }
    Ok(())
}

fn write_run(run: &Run, with_length: bool, out: &mut Reply) {
    out.array(2 + usize::from(with_length));
    for start in run.starts {
        out.array(2);
        out.count(start);
        out.count(start + run.length - 1);
    }
    if with_length {
        out.count(run.length);
    }
}

/// The subsequence, from its end. Of the usual table it keeps one row, and a bit for each pair.
fn common_runs(a: &[u8], b: &[u8]) -> Vec<Run> {
    let mut skips_a = vec![0u64; (a.len() * b.len()).div_ceil(64)];
    let mut row = vec![0u32; b.len()];
    for (i, a_byte) in a.iter().enumerate() {
        let (mut diagonal, mut left) = (0, 0);
        for (pair, (b_byte, cell)) in (i * b.len()..).zip(b.iter().zip(&mut row)) {
            let above = *cell;
            skips_a[pair / 64] |= u64::from(above > left) << (pair % 64);
            left = if a_byte == b_byte { diagonal + 1 } else { above.max(left) };
            (*cell, diagonal) = (left, above);
        }
    }
    let (mut runs, mut i, mut j) = (Vec::<Run>::new(), a.len(), b.len());
    while i > 0 && j > 0 {
        let pair = (i - 1) * b.len() + j - 1;
        if a[i - 1] == b[j - 1] {
            let longer = runs.pop_if(|run| run.starts == [i, j]).map_or(0, |run| run.length);
            (i, j) = (i - 1, j - 1);
            runs.push(Run { starts: [i, j], length: longer + 1 });
        } else if skips_a[pair / 64] >> (pair % 64) & 1 == 1 {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    runs
}
