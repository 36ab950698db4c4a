//! The string that holds a HyperLogLog, byte for byte as Redis writes it.
//!
//! ```text
//! "HYLL" | form (1 byte) | 3 unused | cached count (8; the top bit marks it stale) | registers
//! ```
//!
//! The dense form has six bits for each register, the lowest first. The sparse form has runs:
//! `00nnnnnn` and `01nnnnnn nnnnnnnn` are n + 1 zeros, and `1vvvvvnn` is n + 1 times v + 1.
//! Clients can write any string, so nothing about one is assumed.

use std::borrow::Cow;
use std::ops::Range;

use super::estimate::{REGISTERS, Registers};
use crate::{Error, Result};

pub(super) const HEADER_BYTES: usize = 16;
const FORM_AT: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const STALE: u8 = 0x80;
const DENSE_BYTES: usize = HEADER_BYTES + REGISTERS * 6 / 8;
/// A sparse sketch that would grow beyond this becomes dense.
const MAX_SPARSE_BYTES: usize = 3000;
const MAX_SPARSE_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff";

const CORRUPT: Error = Error::new("INVALIDOBJ Corrupted HLL object detected");

/// Neighbouring registers of one value, and where their code is in the string.
pub(super) struct Run {
    pub value: u8,
    pub registers: Range<usize>,
    pub code: Range<usize>,
}

pub(super) struct Sketch<'a>(Cow<'a, [u8]>);

impl<'a> Sketch<'a> {
    /// An absent key gives an empty sketch.
    pub fn open(string: Option<&'a [u8]>) -> Result<Sketch<'a>> {
        let bytes = string.unwrap_or(EMPTY);
        match (bytes.starts_with(b"HYLL"), bytes.get(FORM_AT), bytes.len()) {
            (true, Some(&DENSE), DENSE_BYTES) | (true, Some(&SPARSE), HEADER_BYTES..) => {
                Ok(Sketch(bytes.into()))
            }
            _ => Err(Error::new("WRONGTYPE Key is not a valid HyperLogLog string value.")),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_dense(&self) -> bool {
        self.0[FORM_AT] == DENSE
    }

    pub fn cached_count(&self) -> Option<i64> {
        let cached = i64::from_le_bytes(*self.0[..HEADER_BYTES].last_chunk()?);
        (cached >= 0).then_some(cached)
    }

    pub fn mark_stale(&mut self) {
        self.0.to_mut()[HEADER_BYTES - 1] |= STALE;
    }

    /// Raises each of `registers` to this sketch's.
    pub fn merge_into(&self, registers: &mut Registers) -> Result {
        if self.is_dense() {
            let triples = self.0[HEADER_BYTES..].as_chunks().0;
            for (four, &[a, b, c]) in registers.as_chunks_mut::<4>().0.iter_mut().zip(triples) {
                let bits = u32::from_le_bytes([a, b, c, 0]);
                for (at, register) in four.iter_mut().enumerate() {
                    *register = (*register).max((bits >> (6 * at)) as u8 & 63);
                }
            }
            return Ok(());
        }
        let mut end = (0, 0);
        for run in self.runs() {
            end = (run.registers.end, run.code.end);
            let covered = registers.get_mut(run.registers).ok_or(CORRUPT)?;
            covered.iter_mut().for_each(|register| *register = run.value.max(*register));
        }
        if end == (REGISTERS, self.0.len()) { Ok(()) } else { Err(CORRUPT) }
    }

    pub fn make_dense(&mut self) -> Result {
        if !self.is_dense() {
            let mut registers = [0; REGISTERS];
            self.merge_into(&mut registers)?;
            let mut dense = self.0[..HEADER_BYTES].to_vec();
            dense[FORM_AT] = DENSE;
            for four in registers.as_chunks::<4>().0 {
                let bits = four.iter().rfold(0, |bits, &value| bits << 6 | u32::from(value));
                dense.extend_from_slice(&bits.to_le_bytes()[..3]);
            }
            self.0 = dense.into();
        }
        Ok(())
    }

    /// Makes a register at least `value`, and says whether it was less.
    pub fn raise(&mut self, index: usize, value: u8) -> Result<bool> {
        if !self.is_dense() {
            if let Some(raised) = self.raise_sparse(index, value)? {
                return Ok(raised);
            }
            self.make_dense()?;
        }
        let (at, shift) = (HEADER_BYTES + index / 4 * 3, index % 4 * 6);
        let bits = u32::from_le_bytes([self.0[at], self.0[at + 1], self.0[at + 2], 0]);
        let is_less = bits >> shift & 63 < value.into();
        if is_less {
            let bits = bits & !(63 << shift) | u32::from(value) << shift;
            self.0.to_mut()[at..at + 3].copy_from_slice(&bits.to_le_bytes()[..3]);
        }
        Ok(is_less)
    }

    /// The runs of a sparse sketch.
    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let first = self.run_at(HEADER_BYTES, 0);
        std::iter::successors(first, |run| self.run_at(run.code.end, run.registers.end))
    }

    fn run_at(&self, at: usize, register: usize) -> Option<Run> {
        let (value, more, code_bytes) = match *self.0.get(at..)? {
            [code @ 0x80..=0xff, ..] => ((code >> 2 & 31) + 1, u16::from(code & 3), 1),
            [code @ 0..0x40, ..] => (0, code.into(), 1),
            [high, low, ..] => (0, u16::from_be_bytes([high & 63, low]), 2),
            _ => return None,
        };
        let registers = register..register + usize::from(more) + 1;
        Some(Run { value, registers, code: at..at + code_bytes })
    }

    /// None if the result needs the dense form.
    fn raise_sparse(&mut self, index: usize, value: u8) -> Result<Option<bool>> {
        if value > MAX_SPARSE_VALUE {
            return Ok(None);
        }
        let mut before = HEADER_BYTES;
        let holder = self.runs().find(|run| {
            let holds = run.registers.contains(&index);
            before = if holds { before } else { run.code.start };
            holds
        });
        let run = holder.ok_or(CORRUPT)?;
        if run.value >= value {
            return Ok(Some(false));
        }
        let pieces = [
            (run.value, index - run.registers.start),
            (value, 1),
            (run.value, run.registers.end - index - 1),
        ];
        let codes: Vec<u8> = pieces.into_iter().flat_map(|(value, n)| code(value, n)).collect();
        let growth = codes.len().saturating_sub(run.code.len());
        if growth > 0 && self.0.len() + growth > MAX_SPARSE_BYTES {
            return Ok(None);
        }
        self.0.to_mut().splice(run.code, codes);
        self.join_runs(before);
        Ok(Some(true))
    }

    /// Joins equal neighbours among the few runs from `at` on that a raise can have touched.
    fn join_runs(&mut self, mut at: usize) {
        for _ in 0..5 {
            let Some(run) = self.run_at(at, 0) else { return };
            let next = self.run_at(run.code.end, run.registers.end).filter(|next| {
                run.value > 0 && next.value == run.value && next.registers.end <= MAX_VALUE_RUN
            });
            match next {
                Some(next) => {
                    self.0.to_mut().splice(at..next.code.end, code(run.value, next.registers.end));
                }
                None => at = run.code.end,
            }
        }
    }
}

/// The sparse code for `count` registers of one value: nothing for none.
fn code(value: u8, count: usize) -> impl Iterator<Item = u8> {
    let (bytes, used) = match (value, count.checked_sub(1)) {
        (_, None) => ([0, 0], 0),
        (0, Some(more @ 0..64)) => ([more as u8, 0], 1),
        (0, Some(more)) => ((0x4000 | more as u16).to_be_bytes(), 2),
        (_, Some(more)) => ([0x80 | (value - 1) << 2 | more as u8, 0], 1),
    };
    bytes.into_iter().take(used)
}
