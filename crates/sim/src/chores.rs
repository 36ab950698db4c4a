//! Commands that the checker has no model of, which between them make every kind of effect.
//!
//! They must not fail, and must leave all members equal. Their values stay small, because members
//! are compared often.

use fastrand::Rng;

use crate::form::transaction;

/// More than one entry of the log holds.
const LONG_VALUE_BYTES: usize = 270 << 10;
/// The names of keys, up to any colon.
const KEYS: [&str; 12] = [
    "ballast", "brief", "hash", "list", "long", "none", "set", "short", "sketch", "sorted",
    "stream", "union",
];

pub(crate) struct Chores {
    long_values_left: u32,
}

impl Chores {
    pub fn new(rng: &mut Rng) -> Chores {
        Chores { long_values_left: u32::from(rng.u8(..4) == 0) }
    }

    /// Writes enough that does not compress for flash segments to fill up and be cleaned.
    pub fn next_ballast(rng: &mut Rng) -> String {
        // A few keys are seldom written, and so outlive their segments.
        let number = rng.u8(..24).min(rng.u8(..24));
        let bytes = rng.usize(100..1500);
        let noise = String::from_iter((0..bytes).map(|_| rng.uppercase()));
        match rng.u8(..8) {
            0 => format!("APPEND ballast:{number} {}", &noise[..10]),
            1 => format!("COPY ballast:{number} ballast:{} REPLACE", number + 1),
            _ => format!("SET ballast:{number} {noise}"),
        }
    }

    /// Puts `tag` before each key. With one, it leaves out what needs another database.
    pub fn within_slot(requests: Vec<String>, tag: &str) -> Vec<String> {
        let rename = |word: &str| match KEYS.contains(&word.split(':').next().unwrap_or(word)) {
            true => format!("{tag}{word}"),
            false => word.to_owned(),
        };
        let selects = |line: &String| line.starts_with("SELECT") || line.starts_with("SWAPDB");
        match tag.is_empty() {
            true => requests,
            false if requests.iter().any(selects) => Vec::new(),
            false => {
                let renamed = |line: &String| Vec::from_iter(line.split(' ').map(rename)).join(" ");
                requests.iter().map(renamed).collect()
            }
        }
    }

    pub fn next_requests(&mut self, rng: &mut Rng) -> Vec<String> {
        let (n, millis) = (rng.u8(..8), rng.u32(1..500));
        let item = format!("{millis:0width$}", width = rng.usize(..100));
        let lines = |text: String| Vec::from_iter(text.split("; ").map(str::to_owned));
        // Each of these needs what the one before it made.
        let together = |text| transaction(lines(text));
        match rng.u8(..32) {
            0..5 => lines(format!("SET brief:{n} x PX {millis}")),
            5..7 => lines(format!("PERSIST brief:{n}")),
            7..9 => lines(format!("APPEND brief:{n} x")),
            9..11 => lines(format!("GET brief:{n}")),
            11 => lines(
                ["DBSIZE", "KEYS brief:*", "HGETALL hash", "DUMP stream"][usize::from(n % 4)]
                    .to_owned(),
            ),
            12 => lines("BGSAVE".to_owned()),
            13 if self.long_values_left > 0 => {
                self.long_values_left -= 1;
                vec![format!("SET long {} PX {millis}", "x".repeat(LONG_VALUE_BYTES))]
            }
            13..15 => lines(format!("COPY brief:{n} copy DB 1 REPLACE; SWAPDB 1 2")),
            15 => together("SELECT 2; FLUSHDB; SELECT 0".to_owned()),
            16 => lines(format!("PUBLISH news {item}; PFADD sketch {millis}")),
            17 => lines(format!("LPUSH list {item} {n}; RPOP list")),
            18 => together(format!(
                "RPUSH list {n} {item}; LINSERT list AFTER {n} x; LSET list -1 y; LREM list -1 {n}; \
                 LTRIM list 1 6"
            )),
            19 if n < 4 => lines("ZUNIONSTORE union 2 set sorted; SDIFF set none".to_owned()),
            19..21 => lines(format!("SADD set {item} {n}; SPOP set")),
            21 => lines(format!("HSET hash {n} {item}; HDEL hash {}", millis % 8)),
            22..24 => lines(format!("HSET hash {n} x; HPEXPIRE hash {millis} FIELDS 1 {n}")),
            24 => lines(format!("ZINCRBY sorted 0.{millis} {item}; ZADD sorted {n} {n}")),
            25 => lines(format!(
                "ZADD sorted 1 a 2 b 3 c; ZREM sorted b; ZPOPMAX sorted; ZREMRANGEBYRANK sorted {n} {n}"
            )),
            26..28 => together(format!(
                "XGROUP CREATE stream {g} 0 MKSTREAM; XADD stream MAXLEN 3 * f {item}; \
                 XREADGROUP GROUP {g} c{n} COUNT 1 STREAMS stream >",
                g = n % 2
            )),
            28 => together(format!(
                "XAUTOCLAIM stream {g} c{n} {millis} 0; XGROUP DELCONSUMER stream {g} c{}",
                millis % 8,
                g = n % 2
            )),
            29 => lines(format!("XREAD BLOCK {} STREAMS stream $", n + 1)),
            _ => together(format!(
                "DEL short; XGROUP CREATE short g 0 MKSTREAM; XADD short 1 f x; XADD short 2 f y; \
                 XREADGROUP GROUP g c STREAMS short >; XACK short g 1; XDEL short {}; \
                 XSETID short 1{n}; XGROUP CREATE short h $; XGROUP DESTROY short {}",
                n % 2 + 1,
                ["g", "h"][millis as usize % 2]
            )),
        }
    }
}
