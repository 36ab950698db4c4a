//! Parsed requests, as views into the bytes that they arrived in.

use std::ops::Range;

use crate::{Protocol, Reply};

/// Where one argument lies in its buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Parsed {
    pub spans: Range<usize>,
    /// Whether the spans point into `Batch::unquoted` and not into the input.
    pub inline: bool,
    /// The offset in the input just past this request.
    pub end: usize,
}

/// Requests parsed from one input, kept apart from it so that their storage can be reused.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) requests: Vec<Parsed>,
    pub(crate) spans: Vec<Span>,
    pub(crate) unquoted: Vec<u8>,
    /// The offset in the input at which parsing goes on.
    pub(crate) end: usize,
}

impl Batch {
    /// Forgets the requests, and the memory that an unusually big one took.
    pub fn clear(&mut self) {
        const SPANS_KEPT: usize = 16 * 1024;
        const COPIED_BYTES_KEPT: usize = 4 << 20;
        self.requests.clear();
        self.spans.clear();
        self.spans.shrink_to(SPANS_KEPT);
        self.unquoted.clear();
        self.unquoted.shrink_to(COPIED_BYTES_KEPT);
        self.end = 0;
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// The request at `index`. `input` must be the bytes that were parsed.
    #[inline]
    pub fn request<'a>(&'a self, index: usize, input: &'a [u8]) -> Request<'a> {
        let parsed = &self.requests[index];
        let bytes = if parsed.inline { &self.unquoted } else { input };
        Request { bytes, spans: &self.spans[parsed.spans.clone()] }
    }

    /// How much of the input the first `count` requests took. For the whole batch this includes
    /// any empty requests that follow the last one.
    pub fn consumed_by(&self, count: usize) -> usize {
        match count {
            _ if count == self.len() => self.end,
            0 => 0,
            _ => self.requests[count - 1].end,
        }
    }

    /// Adds a request that was not parsed from an input, and returns it.
    pub fn push<A: AsRef<[u8]>>(&mut self, words: impl IntoIterator<Item = A>) -> Request<'_> {
        let first = self.spans.len();
        words.into_iter().for_each(|word| self.add_word(word.as_ref()));
        self.requests.push(Parsed { spans: first..self.spans.len(), inline: true, end: self.end });
        self.request(self.len() - 1, &[])
    }

    /// Copies a word of the request that is being made.
    #[inline]
    pub(crate) fn add_word(&mut self, word: &[u8]) {
        self.add_word_with(|out| out.extend_from_slice(word));
    }

    #[inline]
    pub(crate) fn add_word_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.unquoted.len() as u32;
        write(&mut self.unquoted);
        self.spans.push(Span { start, end: self.unquoted.len() as u32 });
    }

    /// Makes a request of the words added since the last one. It took `bytes` of the input.
    #[inline]
    pub(crate) fn end_request(&mut self, bytes: usize) {
        let first = self.requests.last().map_or(0, |last| last.spans.end);
        self.end += bytes;
        self.requests.push(Parsed { spans: first..self.spans.len(), inline: true, end: self.end });
    }
}

/// A command's name and arguments.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Request<'a> {
    /// The number of words, the command's name included.
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| &self.bytes[span.start as usize..span.end as usize])
    }

    /// The words from `index` on.
    pub fn skip(&self, index: usize) -> Request<'a> {
        Request { bytes: self.bytes, spans: self.spans.get(index..).unwrap_or_default() }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        let bytes = self.bytes;
        self.spans.iter().map(move |span| &bytes[span.start as usize..span.end as usize])
    }
}

/// Appends a request to `out`, as a client sends it.
pub fn encode_request<W>(out: &mut Vec<u8>, words: W)
where
    W: IntoIterator<IntoIter: ExactSizeIterator, Item: AsRef<[u8]>>,
{
    let words = words.into_iter();
    let mut out = Reply::new(out, Protocol::Resp2);
    out.array(words.len());
    words.for_each(|word| out.bulk(word.as_ref()));
}
