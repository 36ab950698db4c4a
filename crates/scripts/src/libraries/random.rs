//! `math.random`, on POSIX's `lrand48`, so that a seed gives the sequence that it gives in Valkey.

use crate::host::Host;
use crate::vm::{Builtin, Outcome, Raise, Stack, Value};

pub(super) static ALL: &[Builtin] =
    &[Builtin::new("random", random), Builtin::new("randomseed", randomseed)];

pub(crate) struct Rand48(u64);

impl Rand48 {
    pub fn new(seed: u32) -> Rand48 {
        Rand48(u64::from(seed) << 16 | 0x330e)
    }

    /// At least zero and less than one.
    fn fraction(&mut self) -> f64 {
        const MOST: u64 = i32::MAX as u64;
        self.0 = self.0.wrapping_mul(0x5_deec_e66d).wrapping_add(11) % (1 << 48);
        ((self.0 >> 17) % MOST) as f64 / MOST as f64
    }
}

fn random(stack: &mut Stack, host: &mut Host) -> Outcome {
    let (fraction, count) = (host.random.fraction(), stack.argument_count());
    let (least, most) = match count {
        0 => return stack.give(Value::Number(fraction)),
        1 => (1, stack.integer_argument(1)?),
        2 => (stack.integer_argument(1)?, stack.integer_argument(2)?),
        _ => return Err(Raise::text("wrong number of arguments")),
    };
    if least > most {
        return Err(Raise::Argument(count, "interval is empty".into()));
    }
    let (least, most) = (least as f64, most as f64);
    stack.give(Value::Number((fraction * (most - least + 1.0)).floor() + least))
}

fn randomseed(stack: &mut Stack, host: &mut Host) -> Outcome {
    host.random = Rand48::new(stack.integer_argument(1)? as u32);
    Ok(0)
}
