//! Error replies. The texts are Valkey's, because programs match on them.

use std::borrow::Cow;

use keyspace::WrongType;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The text of an error reply, its code first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Cow<'static, [u8]>);

impl Error {
    pub const NO_CLUSTER: Error = Error::new("ERR This instance has cluster support disabled");
    pub const SYNTAX: Error = Error::new("ERR syntax error");
    pub const NOT_AN_INTEGER: Error = Error::new("ERR value is not an integer or out of range");
    pub const NOT_A_FLOAT: Error = Error::new("ERR value is not a valid float");
    pub const OVERFLOW: Error = Error::new("ERR increment or decrement would overflow");
    pub const READ_ONLY_REPLICA: Error =
        Error::new("READONLY You can't write against a read only replica.");
    pub const NO_SUCH_KEY: Error = Error::new("ERR no such key");
    pub const DB_OUT_OF_RANGE: Error = Error::new("ERR DB index is out of range");
    pub const WRONG_TYPE: Error =
        Error::new("WRONGTYPE Operation against a key holding the wrong kind of value");

    pub const fn new(text: &'static str) -> Error {
        Error(Cow::Borrowed(text.as_bytes()))
    }

    /// An error that repeats something a client sent, cut to a length that suits a message.
    pub fn quoting(before: &str, word: &[u8], after: &str) -> Error {
        Error::joining(before.as_bytes(), word, after)
    }

    /// Goes on to repeat something else.
    pub(crate) fn then_quoting(self, word: &[u8], after: &str) -> Error {
        Error::joining(self.text(), word, after)
    }

    fn joining(before: &[u8], word: &[u8], after: &str) -> Error {
        const QUOTED_BYTES: usize = 128;
        let word = quotable(word, QUOTED_BYTES);
        let mut text = [before, word, after.as_bytes()].concat();
        // Valkey drops line ends that would end a message, and makes spaces only of the others.
        while text.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
        text.into()
    }

    pub fn arity(command: &str) -> Error {
        format!("ERR wrong number of arguments for '{command}' command").into()
    }

    pub fn text(&self) -> &[u8] {
        &self.0
    }
}

/// As much of a client's word as a message repeats. Valkey's messages stop at a zero byte.
pub(crate) fn quotable(word: &[u8], most_bytes: usize) -> &[u8] {
    &word[..word.iter().take(most_bytes).take_while(|&&byte| byte != 0).count()]
}

impl From<String> for Error {
    fn from(text: String) -> Error {
        text.into_bytes().into()
    }
}

impl From<Vec<u8>> for Error {
    fn from(text: Vec<u8>) -> Error {
        Error(Cow::Owned(text))
    }
}

impl From<WrongType> for Error {
    fn from(_: WrongType) -> Error {
        Error::WRONG_TYPE
    }
}
