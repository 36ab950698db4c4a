//! The requests to compare.
//!
//! Counters have keys of their own and keep their length: memcached pads one that shrinks with
//! spaces, and loses the `T` of an `ma` that makes one grow.

use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;

/// Requests that are malformed or at a limit, separated by line ends.
pub const EDGES: &[&str] = &[
    "",
    "GET edge",
    "get",
    "gat 1",
    "gat x edge",
    "ms",
    "mg",
    "md",
    "ma",
    "ms edge",
    "ms edge x",
    "mg edge z",
    "mg edge v v",
    "mg edge Tx",
    "md edge z",
    "ma edge Dx",
    "ma edge MZ",
    "ms edge 1 z\r\nx",
    "ms edge 1 MZ\r\nx",
    "ms edge 1 Fx\r\nx",
    "mg e b",
    "me edge",
    "mg edge O1234567890123456789012345678901",
    "mg edge O12345678901234567890123456789012",
    "flush_all x",
    "verbosity",
    "verbosity x",
    "verbosity 0",
    "verbosity 0 noreply",
    "delete edge 5",
    "delete edge 0",
    "delete edge 0 noreply",
    "incr edge -1",
    "incr edge",
    "touch edge x",
    "set edge 0 0",
    "set edge 0 0 1\r\nxyz",
    "set edge 0 0 1 other\r\nx",
    "set  edge  4294967295  0  0 \r\n\r\nget  edge",
    "ms ZWRnZQ== 2 b k\r\nhi\r\nget edge",
    "mg ZWRnZQ== b k v",
    "set edge 0 0 20\r\n18446744073709551615\r\nincr edge 2\r\ndecr edge 9",
    "set edge 0 0 20\r\n18446744073709551616\r\nincr edge 1",
    "set edge 0 2592000 1\r\nx\r\nget edge",
    "set edge 0 2592001 1\r\nx\r\nget edge",
    "set edge 0 0 1\r\nx\r\nflush_all\r\nget edge",
    "flush_all 0 noreply",
];

#[derive(Debug)]
pub struct Step {
    pub key: String,
    /// Which of the key's tokens stands for `CAS`, counted back from the last that was seen.
    pub token_age: usize,
    pub form: Form,
}

#[derive(Debug)]
pub enum Form {
    Text(String),
    Binary { opcode: u8, extras: Vec<u8>, value: String, has_cas: bool },
}

impl Step {
    pub fn text(key: &str, lines: &str) -> Step {
        Step { key: key.to_owned(), token_age: 0, form: Form::Text(lines.to_owned()) }
    }

    pub fn random(rng: &mut Rng) -> Step {
        let is_counter = rng.u8(..5) == 0;
        let key = format!("{}{}", if is_counter { "counter" } else { "word" }, rng.u8(..4));
        let value = match is_counter {
            true => rng.u32(500_000..600_000).to_string(),
            false => "w".repeat(pick(rng, &[0, 1, 9, 40, 1500])),
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let draw = Draw {
            flags: pick(rng, &[0, 0, 7, u32::MAX]),
            expiry: pick(rng, &[0, 0, 10_000, 30_000, now as u32 + 50_000]),
            delta: rng.u64(..100),
            key,
            value,
        };
        let form = match (rng.u8(..3), is_counter) {
            (0, _) => draw.binary(is_counter, rng),
            (_, true) => Form::Text(draw.count(rng)),
            (1, false) => Form::Text(draw.classic(rng)),
            (_, false) => Form::Text(draw.meta(rng)),
        };
        Step { key: draw.key, token_age: pick(rng, &[0, 0, 1]), form }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Each of the words with a chance of one in `rarity`.
fn some(rng: &mut Rng, rarity: u8, words: &str) -> String {
    words.split(' ').filter(|_| rng.u8(..rarity) == 0).flat_map(|word| [" ", word]).collect()
}

struct Draw {
    key: String,
    value: String,
    flags: u32,
    expiry: u32,
    delta: u64,
}

impl Draw {
    fn classic(&self, rng: &mut Rng) -> String {
        let Draw { key, value, flags, .. } = self;
        let expiry = if rng.u8(..10) == 0 { -1 } else { i64::from(self.expiry) };
        let (item, quiet) =
            (format!("{key} {flags} {expiry} {}", value.len()), some(rng, 6, "noreply"));
        let store = pick(rng, &["set", "add", "replace", "append", "prepend"]);
        match rng.u8(..10) {
            0..3 => format!("{store} {item}{quiet}\r\n{value}"),
            3 => format!("cas {item} CAS{quiet}\r\n{value}"),
            4 | 5 => {
                format!("{} {key}{}", pick(rng, &["get", "gets"]), some(rng, 3, "word0 word1 no"))
            }
            6 => format!("{} {expiry} {key}", pick(rng, &["gat", "gats"])),
            7 => format!("touch {key} {expiry}{quiet}"),
            8 => format!("delete {key}{quiet}"),
            _ => format!("incr {key} 1{quiet}"),
        }
    }

    fn meta(&self, rng: &mut Rng) -> String {
        let Draw { key, value, flags, expiry, .. } = self;
        let shared = some(rng, 3, "k Oab q");
        match rng.u8(..5) {
            0 | 1 => {
                let changes = some(rng, 6, &format!("N10000 T{expiry} R20000"));
                format!("mg {key}{changes}{shared}{}", some(rng, 2, "c f s t v"))
            }
            2 | 3 => {
                let mode = pick(rng, &["", "", " MS", " ME", " MR", " MA", " MP"]);
                let options = some(rng, 3, &format!("CCAS I F{flags} T{expiry} c"));
                format!("ms {key} {}{mode}{options}{shared}\r\n{value}", value.len())
            }
            _ => format!("md {key}{}{shared}", some(rng, 2, &format!("CCAS I T{expiry}"))),
        }
    }

    fn count(&self, rng: &mut Rng) -> String {
        let Draw { key, value, expiry, delta, .. } = self;
        match rng.u8(..6) {
            0 => format!("set {key} 0 {expiry} {}\r\n{value}", value.len()),
            1 => format!("delete {key}"),
            2 => {
                format!("{} {key} {delta}{}", pick(rng, &["incr", "decr"]), some(rng, 6, "noreply"))
            }
            _ => {
                let options = format!("N10000 D{delta} T{expiry} MD CCAS q k Oab t c v");
                format!("ma {key} J{value}{}", some(rng, 3, &options))
            }
        }
    }

    fn binary(&self, is_counter: bool, rng: &mut Rng) -> Form {
        const NEVER_CREATED: u32 = u32::MAX;
        let (expiry, value) = (self.expiry.to_be_bytes(), &*self.value);
        let (opcodes, extras, value): (&[u8], _, _) = match rng.u8(..8) {
            _ if is_counter => {
                let expiry = pick(rng, &[self.expiry, NEVER_CREATED]).to_be_bytes();
                let numbers = [self.delta, 500_000].map(u64::to_be_bytes).concat();
                (&[0x05, 0x06, 0x15, 0x16], [&numbers[..], &expiry].concat(), "")
            }
            0 | 1 => (&[0x00, 0x09, 0x0c, 0x0d], Vec::new(), ""),
            2..5 => (
                &[0x01, 0x02, 0x03, 0x11, 0x12, 0x13],
                [self.flags.to_be_bytes(), expiry].concat(),
                value,
            ),
            5 => (&[0x0e, 0x0f, 0x19, 0x1a], Vec::new(), value),
            6 => (&[0x1c, 0x1d, 0x1e, 0x23, 0x24], expiry.to_vec(), ""),
            _ => (&[0x04, 0x14], Vec::new(), ""),
        };
        Form::Binary {
            opcode: pick(rng, opcodes),
            extras,
            value: value.to_owned(),
            has_cas: rng.u8(..4) == 0,
        }
    }
}
