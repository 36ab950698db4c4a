//! Writes replies.

use crate::memcached::Ask;
use crate::{Request, format_f64};

/// The version of the protocol that a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
    /// Any of memcached's three: each request says which, and its handler writes [`Reply::raw`].
    Memcached,
}

/// Appends replies to a buffer. RESP3's types fall back to their RESP2 forms where needed.
///
/// An aggregate is its header ([`Reply::array`], [`Reply::map`], ...) followed by its elements.
pub struct Reply<'a> {
    out: &'a mut Vec<u8>,
    protocol: Protocol,
    limit_bytes: usize,
}

/// The place of an aggregate's header, for when its length is known only after its elements.
#[must_use]
pub struct Deferred(usize);

impl<'a> Reply<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, protocol: Protocol) -> Self {
        Reply { out, protocol, limit_bytes: usize::MAX }
    }

    /// Once the buffer is longer than `limit_bytes`, strings are left out, so that one request
    /// cannot take unbounded memory. Such a buffer is not to be sent: see [`Reply::has_overflowed`].
    #[inline]
    pub fn limited(self, limit_bytes: usize) -> Self {
        Reply { limit_bytes, ..self }
    }

    #[inline]
    pub fn has_overflowed(&self) -> bool {
        self.out.len() > self.limit_bytes
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// Lends its buffer to a writer that cannot hold a reference, or takes it back.
    pub fn swap_buffer(&mut self, other: &mut Vec<u8>) {
        std::mem::swap(self.out, other);
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    /// The buffer's length, to measure a reply or to [`Reply::rewind`] to.
    #[inline]
    pub fn position(&self) -> usize {
        self.out.len()
    }

    /// What has been written since [`Reply::position`] gave `position`.
    pub fn since(&self, position: usize) -> &[u8] {
        self.out.get(position..).unwrap_or_default()
    }

    /// Takes back everything written since `position`.
    pub fn rewind(&mut self, position: usize) {
        self.out.truncate(position);
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    /// `text` starts with its code, such as `ERR`.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        match self.protocol {
            Protocol::Memcached => {
                let text = text.as_ref();
                self.raw(b"SERVER_ERROR");
                self.line(b' ', text.strip_prefix(b"ERR ").unwrap_or(text));
            }
            _ => self.line(b'-', text.as_ref()),
        }
    }

    /// An error in reply to `request`, which for a client of memcached decides its form.
    #[cold]
    pub fn refuse(&mut self, request: Request<'_>, text: &[u8]) {
        match Ask::of(request).filter(|_| self.protocol == Protocol::Memcached) {
            Some(ask) => ask.refuse(text, self),
            None => self.error(text),
        }
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.number(b':', value);
    }

    /// An integer that is a count or a length.
    #[inline]
    pub fn count(&mut self, value: usize) {
        self.header(b':', value);
    }

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        if self.has_overflowed() {
            return;
        }
        let bytes = bytes.as_ref();
        self.out.reserve(bytes.len() + 16);
        self.header(b'$', bytes.len());
        self.raw(bytes);
        self.raw(b"\r\n");
    }

    /// Starts a string, whose bytes follow [raw](Reply::raw) before [`Reply::end_bulk`].
    pub fn begin_bulk(&mut self, bytes: usize) {
        self.header(b'$', bytes);
    }

    pub fn end_bulk(&mut self) {
        self.raw(b"\r\n");
    }

    #[inline]
    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    /// An integer written as a string.
    pub fn bulk_integer(&mut self, value: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(value));
    }

    /// An array of strings.
    pub fn bulks(
        &mut self,
        items: impl IntoIterator<IntoIter: ExactSizeIterator, Item: AsRef<[u8]>>,
    ) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    /// A missing string.
    #[inline]
    pub fn null(&mut self) {
        self.raw(if self.is_resp3() { b"_\r\n" } else { b"$-1\r\n" });
    }

    /// A missing array.
    pub fn null_array(&mut self) {
        self.raw(if self.is_resp3() { b"_\r\n" } else { b"*-1\r\n" });
    }

    pub fn boolean(&mut self, value: bool) {
        match self.protocol {
            Protocol::Resp2 | Protocol::Memcached => self.integer(value.into()),
            Protocol::Resp3 => self.raw(if value { b"#t\r\n" } else { b"#f\r\n" }),
        }
    }

    pub fn double(&mut self, value: f64) {
        format_f64(value, |text| match self.protocol {
            Protocol::Resp2 | Protocol::Memcached => self.bulk(text),
            Protocol::Resp3 => self.line(b',', text),
        });
    }

    /// Text for people, which a client prints as it is.
    pub fn text(&mut self, text: impl AsRef<[u8]>) {
        let text = text.as_ref();
        if !self.is_resp3() {
            return self.bulk(text);
        }
        self.header(b'=', text.len() + 4);
        self.raw(b"txt:");
        self.raw(text);
        self.raw(b"\r\n");
    }

    #[inline]
    pub fn array(&mut self, length: usize) {
        self.header(b'*', length);
    }

    pub fn map(&mut self, pairs: usize) {
        match self.protocol {
            Protocol::Resp2 | Protocol::Memcached => self.array(pairs * 2),
            Protocol::Resp3 => self.header(b'%', pairs),
        }
    }

    pub fn set(&mut self, length: usize) {
        self.header(if self.is_resp3() { b'~' } else { b'*' }, length);
    }

    /// A message that no request asked for.
    pub fn push(&mut self, length: usize) {
        self.header(if self.is_resp3() { b'>' } else { b'*' }, length);
    }

    /// Marks the place of a header that [`Reply::resolve`] writes later.
    pub fn defer(&mut self) -> Deferred {
        Deferred(self.position())
    }

    /// Puts what `header` writes at the deferred place. Inner aggregates resolve first.
    pub fn resolve(&mut self, place: Deferred, header: impl FnOnce(&mut Self)) {
        let elements_end = self.position();
        header(self);
        let header_bytes = self.position() - elements_end;
        self.out[place.0..].rotate_right(header_bytes);
    }

    /// Bytes that are already in the protocol's form.
    #[inline]
    pub fn raw(&mut self, encoded: &[u8]) {
        self.out.extend_from_slice(encoded);
    }

    /// Line ends become spaces, so that a user's text inside cannot start another reply.
    fn line(&mut self, marker: u8, text: &[u8]) {
        self.out.push(marker);
        self.out.extend(text.iter().map(|&b| if matches!(b, b'\r' | b'\n') { b' ' } else { b }));
        self.raw(b"\r\n");
    }

    #[inline]
    fn header(&mut self, marker: u8, length: usize) {
        let digit = |number: usize| b'0' + number as u8;
        match length {
            0..10 => self.raw(&[marker, digit(length), b'\r', b'\n']),
            10..100 => self.raw(&[marker, digit(length / 10), digit(length % 10), b'\r', b'\n']),
            _ => self.number(marker, length),
        }
    }

    fn number(&mut self, marker: u8, value: impl itoa::Integer) {
        self.out.push(marker);
        self.raw(itoa::Buffer::new().format(value).as_bytes());
        self.raw(b"\r\n");
    }
}
