//! Requests as templates, and the replies that they must get.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use wire::{Frame, FrameError, encode_request};

/// What `VALUE` stands for in a template.
const VALUE: &str = "0123456789abcdefghijklmnopqrstuv";
/// The length of what `NOISE` stands for.
pub const NOISE_BYTES: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Workload {
    /// Words. A run of `#` becomes the item's number, a run of `?` random digits, `VALUE`
    /// 32 bytes, `NOISE` random bytes, and `DIGEST` the name of the script.
    pub template: &'static str,
    /// Items are numbered from zero up to this.
    pub items: u64,
    pub expect: Expect,
    /// Lua that is loaded before the requests are sent.
    pub script: Option<&'static str>,
    /// Whether random items follow [`zipf`], and are not all as likely.
    pub is_skewed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Expect {
    Ok,
    Value,
    Values(usize),
    AnyInteger,
    AnyString,
    /// Any string of [`NOISE_BYTES`].
    Noise,
    /// These bytes from the port for memcached's clients, to which the template goes as it is.
    Memcached(&'static str),
}

impl Workload {
    pub const fn new(template: &'static str, items: u64, expect: Expect) -> Workload {
        Workload { template, items, expect, script: None, is_skewed: false }
    }

    pub const fn running(self, script: &'static str) -> Workload {
        Workload { script: Some(script), ..self }
    }

    pub fn is_memcached(self) -> bool {
        matches!(self.expect, Expect::Memcached(_))
    }

    pub const fn over(self, items: u64) -> Workload {
        Workload { items, ..self }
    }

    pub const fn skewed(self) -> Workload {
        Workload { is_skewed: true, ..self }
    }

    #[inline]
    pub fn random_item(&self, rng: &mut fastrand::Rng) -> u64 {
        match self.is_skewed {
            true => scatter(zipf(self.items, rng), self.items),
            false => rng.u64(..self.items),
        }
    }
}

/// A rank below `count`, by the continuous form of Zipf's law with the exponent 0.99.
pub fn zipf(count: u64, rng: &mut fastrand::Rng) -> u64 {
    const POWER: f64 = 1.0 - 0.99;
    // A rank from 1 on has the stretch of half a step to each side.
    let [low, high] = [0.5, count as f64 + 0.5].map(|end: f64| end.powf(POWER));
    ((low + (high - low) * rng.f64()).powf(1.0 / POWER).round() as u64).clamp(1, count) - 1
}

/// Permutes the numbers below `count`, so that neighbours in rank are not neighbours on disk.
pub fn scatter(number: u64, count: u64) -> u64 {
    const PRIME: u128 = 2_654_435_761;
    (u128::from(number) * PRIME % u128::from(count)) as u64
}

/// A batch of encoded requests, whose digits are rewritten in place.
pub struct Requests {
    bytes: Vec<u8>,
    request_bytes: usize,
    item_digits: Vec<Range<usize>>,
    random_digits: Vec<Range<usize>>,
    noise: Vec<Range<usize>>,
}

impl Requests {
    pub fn new(workload: Workload, digest: &str, pipeline: usize) -> Requests {
        let words = workload.template.replace("VALUE", VALUE).replace("DIGEST", digest);
        let words = words.replace("NOISE", &"~".repeat(NOISE_BYTES));
        let mut request = Vec::new();
        match workload.is_memcached() {
            true => request.extend(words.bytes()),
            false => encode_request(&mut request, words.split_whitespace().collect::<Vec<_>>()),
        }
        // Only the digits that can differ from zero are written for each request.
        let width = (workload.items - 1).checked_ilog10().map_or(1, |log| log as usize + 1);
        let mut item_digits = take_runs(&mut request, b'#');
        for run in &mut item_digits {
            assert!(run.len() >= width, "{:?} has too few digits", workload.template);
            run.start = run.end - width;
        }
        let random_digits = take_runs(&mut request, b'?');
        let noise = take_runs(&mut request, b'~');
        let request_bytes = request.len();
        Requests {
            bytes: request.repeat(pipeline),
            request_bytes,
            item_digits,
            random_digits,
            noise,
        }
    }

    /// `count` requests, each for the item that `next_item` gives.
    pub fn batch(
        &mut self,
        count: usize,
        rng: &mut fastrand::Rng,
        mut next_item: impl FnMut(&mut fastrand::Rng) -> u64,
    ) -> &[u8] {
        let batch = &mut self.bytes[..count * self.request_bytes];
        for request in batch.chunks_exact_mut(self.request_bytes) {
            let item = next_item(rng);
            for run in &self.item_digits {
                write_digits(&mut request[run.clone()], item);
            }
            for run in &self.random_digits {
                write_digits(&mut request[run.clone()], rng.u64(..));
            }
            self.noise.iter().for_each(|run| rng.fill(&mut request[run.clone()]));
        }
        batch
    }
}

/// Finds the runs of `marker`, and fills them with zeros.
fn take_runs(request: &mut [u8], marker: u8) -> Vec<Range<usize>> {
    let (mut runs, mut start) = (Vec::new(), 0);
    for run in request.chunk_by_mut(|a, b| a == b) {
        if run[0] == marker {
            run.fill(b'0');
            runs.push(start..start + run.len());
        }
        start += run.len();
    }
    runs
}

fn write_digits(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

/// Checks every reply: with one comparison for a whole batch, if its bytes are known.
pub struct Replies {
    expect: Expect,
    /// A batch of replies, or nothing if they vary.
    known: Vec<u8>,
    reply_bytes: usize,
    pipeline: usize,
}

impl Replies {
    pub fn new(expect: Expect, pipeline: usize) -> Replies {
        let value = format!("${}\r\n{VALUE}\r\n", VALUE.len());
        let reply = match expect {
            Expect::Ok => "+OK\r\n".to_owned(),
            Expect::Value => value,
            Expect::Memcached(reply) => reply.replace("VALUE", VALUE),
            Expect::Values(count) => format!("*{count}\r\n{}", value.repeat(count)),
            Expect::AnyInteger | Expect::AnyString | Expect::Noise => String::new(),
        };
        Replies {
            expect,
            known: reply.repeat(pipeline).into_bytes(),
            reply_bytes: reply.len(),
            pipeline,
        }
    }

    /// Room for a batch of good replies, or for an error.
    pub fn buffer_bytes(&self) -> usize {
        let noise_bytes = if self.expect == Expect::Noise { NOISE_BYTES + 16 } else { 0 };
        self.known.len() + self.pipeline * noise_bytes + 4096
    }

    /// Whether `input` is all of `count` good replies. Anything but the start of them is an error.
    pub fn complete(&self, input: &[u8], count: usize) -> Result<bool> {
        if self.known.is_empty() {
            return self.complete_by_parsing(input, count);
        }
        let expected = &self.known[..count * self.reply_bytes];
        if expected.starts_with(input) {
            return Ok(input.len() == expected.len());
        }
        let agreed = input.iter().zip(expected).take_while(|(a, b)| a == b).count();
        self.reject(&input[agreed - agreed % self.reply_bytes..])
    }

    fn complete_by_parsing(&self, mut input: &[u8], count: usize) -> Result<bool> {
        for _ in 0..count {
            match (Frame::parse(input), self.expect) {
                (Ok((Frame::Integer(_), length)), Expect::AnyInteger)
                | (Ok((Frame::Bulk(_), length)), Expect::AnyString) => input = &input[length..],
                (Ok((Frame::Bulk(value), length)), Expect::Noise) if value.len() == NOISE_BYTES => {
                    input = &input[length..]
                }
                (Err(FrameError::Incomplete), _) => return Ok(false),
                _ => return self.reject(input),
            }
        }
        ensure!(input.is_empty(), "more replies came than requests were sent");
        Ok(true)
    }

    fn reject(&self, input: &[u8]) -> Result<bool> {
        match Frame::parse(input) {
            Ok((reply, _)) => bail!("expected {:?}, got {reply}", self.expect),
            Err(_) => bail!("expected {:?}, got the bytes {}", self.expect, input.escape_ascii()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_the_template_with_each_item_written_in() {
        let mut requests = Requests::new(Workload::new("GET k:####", 1000, Expect::Value), "", 4);
        let mut items = [999, 7].into_iter();
        let batch = requests.batch(2, &mut fastrand::Rng::with_seed(0), |_| items.next().unwrap());
        assert_eq!(
            batch,
            b"*2\r\n$3\r\nGET\r\n$6\r\nk:0999\r\n*2\r\n$3\r\nGET\r\n$6\r\nk:0007\r\n"
        );
    }

    #[test]
    fn the_first_tenth_of_ranks_gets_the_share_that_zipfs_law_gives_it() {
        let weight = |ranks: u32| (1..=ranks).map(|rank| f64::from(rank).powf(-0.99)).sum::<f64>();
        let mut rng = fastrand::Rng::with_seed(0);
        let drawn = (0..20_000).filter(|_| zipf(10_000, &mut rng) < 1000).count();
        assert!((drawn as f64 / 20_000.0 - weight(1000) / weight(10_000)).abs() < 0.015);
    }

    #[test]
    fn replies_are_complete_only_at_their_last_byte() {
        for (expect, input) in
            [(Expect::Ok, "+OK\r\n+OK\r\n"), (Expect::AnyInteger, ":1\r\n:20\r\n")]
        {
            let replies = Replies::new(expect, 4);
            for length in 0..=input.len() {
                let complete = replies.complete(&input.as_bytes()[..length], 2).unwrap();
                assert_eq!(complete, length == input.len());
            }
        }
    }

    #[test]
    fn misses_errors_and_extra_replies_are_reported() {
        let failure = |expect, input: &str| {
            Replies::new(expect, 2).complete(input.as_bytes(), 2).unwrap_err().to_string()
        };
        let miss = format!("$32\r\n{VALUE}\r\n$-1\r\n");
        assert_eq!(failure(Expect::Value, &miss), "expected Value, got (nil)");
        assert_eq!(failure(Expect::AnyString, &miss), "expected AnyString, got (nil)");
        assert_eq!(failure(Expect::Ok, "+OK\r\n-OOM\r\n"), "expected Ok, got (error) OOM");
        assert_eq!(failure(Expect::Ok, "+OK\r\n+OK\r\n+NO\r\n"), "expected Ok, got NO");
        assert!(failure(Expect::AnyInteger, ":1\r\n:1\r\n:1\r\n").contains("more replies"));
    }
}
