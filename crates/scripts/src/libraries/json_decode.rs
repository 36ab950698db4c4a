//! `cjson.decode`.

use super::json::{JsonSettings, MAX_DEPTH, Switch};
use crate::vm::{Outcome, Raise, Stack, Value};

pub(super) fn decode(stack: &mut Stack, settings: JsonSettings) -> Outcome {
    let input = stack.string_argument(1)?;
    if let [0, _, ..] | [_, 0, ..] = input[..] {
        return Err(Raise::text("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mut decoder = Decoder { settings, input: &input, at: 0, token_at: 0, string: Vec::new() };
    let first = decoder.token();
    decoder.value(stack, first, 0)?;
    match decoder.token() {
        Token::End => Ok(1),
        other => Err(decoder.unexpected("the end", other)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    /// One of `{}[]:,`.
    Mark(u8),
    /// Its content is in [`Decoder::string`].
    String,
    Scalar(Value<'static>),
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    settings: JsonSettings,
    input: &'a [u8],
    at: usize,
    /// Where the last token began, or went wrong.
    token_at: usize,
    string: Vec<u8>,
}

impl Decoder<'_> {
    fn value(&mut self, stack: &mut Stack, token: Token, depth: usize) -> Outcome<()> {
        stack.check_memory(0)?;
        match token {
            Token::String => stack.push(Value::Bytes(&self.string)),
            Token::Scalar(value) => stack.push(value),
            Token::Mark(b'[') => self.table(stack, b']', depth + 1)?,
            Token::Mark(b'{') => self.table(stack, b'}', depth + 1)?,
            other => return Err(self.unexpected("value", other)),
        }
        Ok(())
    }

    fn table(&mut self, stack: &mut Stack, closer: u8, depth: usize) -> Outcome<()> {
        if depth > self.settings.decode_depth.min(MAX_DEPTH) || stack.check_room().is_err() {
            return Err(Raise::Text(format!(
                "Found too many nested data structures ({depth}) at character {}",
                self.at
            )));
        }
        let (table, mut token) = (stack.push_table(0), self.token());
        if token == Token::Mark(closer) {
            return Ok(());
        }
        for index in 1.. {
            if closer == b']' {
                self.value(stack, token, depth)?;
                stack.set_element(table, index);
            } else {
                if token != Token::String {
                    return Err(self.unexpected("object key string", token));
                }
                stack.push(Value::Bytes(&self.string));
                token = match self.token() {
                    Token::Mark(b':') => self.token(),
                    other => return Err(self.unexpected("colon", other)),
                };
                self.value(stack, token, depth)?;
                assert!(stack.set(table), "the key is a string");
            }
            token = match self.token() {
                Token::Mark(b',') => self.token(),
                Token::Mark(mark) if mark == closer => break,
                other if closer == b']' => return Err(self.unexpected("comma or array end", other)),
                other => return Err(self.unexpected("comma or object end", other)),
            };
        }
        Ok(())
    }

    fn unexpected(&self, expected: &str, token: Token) -> Raise {
        let found = match token {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::String => "T_STRING",
            Token::Scalar(Value::Number(_)) => "T_NUMBER",
            Token::Scalar(Value::Boolean(_)) => "T_BOOLEAN",
            Token::Scalar(_) => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(why) => why,
        };
        let character = self.token_at + 1;
        Raise::Text(format!("Expected {expected} but found {found} at character {character}"))
    }

    fn token(&mut self) -> Token {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.input.get(self.at) {
            self.at += 1;
        }
        self.token_at = self.at;
        let rest = &self.input[self.at..];
        let (token, length) = match rest {
            [] | [0, ..] => (Token::End, 0),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Mark(*mark), 1),
            [b'"', ..] => return self.string(),
            [b't', b'r', b'u', b'e', ..] => (Token::Scalar(Value::Boolean(true)), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Scalar(Value::Boolean(false)), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Scalar(Value::Null), 4),
            [b'-' | b'0'..=b'9', ..] => self.number(rest),
            _ if self.settings.decode_invalid == Switch::On && is_beyond_json(rest) => {
                self.number(rest)
            }
            _ => (Token::Invalid("invalid token"), 0),
        };
        self.at += length;
        token
    }

    fn number(&self, text: &[u8]) -> (Token, usize) {
        let is_refused = self.settings.decode_invalid == Switch::Off && is_beyond_json(text);
        match leading_number(text).filter(|_| !is_refused) {
            Some((number, length)) => (Token::Scalar(Value::Number(number)), length),
            None => (Token::Invalid("invalid number"), 0),
        }
    }

    fn string(&mut self) -> Token {
        self.string.clear();
        self.at += 1;
        let why = loop {
            let rest = &self.input[self.at..];
            let plain = rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | 0)).count();
            self.string.extend(&rest[..plain]);
            self.at += plain;
            let (character, length) = match &rest[plain..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Token::String;
                }
                [b'\\', same @ (b'"' | b'\\' | b'/'), ..] => (char::from(*same), 2),
                [b'\\', b'b', ..] => ('\x08', 2),
                [b'\\', b'f', ..] => ('\x0c', 2),
                [b'\\', b'n', ..] => ('\n', 2),
                [b'\\', b'r', ..] => ('\r', 2),
                [b'\\', b't', ..] => ('\t', 2),
                escape @ [b'\\', b'u', ..] => match unicode_escape(escape) {
                    Some(found) => found,
                    None => break "invalid unicode escape code",
                },
                [b'\\', ..] => break "invalid escape code",
                _ => break "unexpected end of string",
            };
            self.string.extend(character.encode_utf8(&mut [0; 4]).bytes());
            self.at += length;
        };
        self.token_at = self.at;
        Token::Invalid(why)
    }
}

/// The character that one `\uXXXX` or a surrogate pair of them stands for, and their length.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let units = text.chunks_exact(6).map_while(|escape| {
        let mut digits = escape.strip_prefix(b"\\u")?.iter().map(|&it| char::from(it).to_digit(16));
        digits.try_fold(0, |unit, digit| Some(unit << 4 | digit? as u16))
    });
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, character.len_utf16() * 6))
}

fn starts_with(text: &[u8], word: &str) -> bool {
    text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether `text` starts like a number that C reads and JSON forbids.
fn is_beyond_json(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    text.starts_with(b"+")
        || matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..])
        || starts_with(unsigned, "inf")
        || starts_with(unsigned, "nan")
}

/// The number that starts `text` and its length, as C's `strtod` reads it, but for hexadecimal
/// fractions.
fn leading_number(text: &[u8]) -> Option<(f64, usize)> {
    let is_at = |at: usize, any: &[u8]| text.get(at).is_some_and(|byte| any.contains(byte));
    let past_sign = |at: usize| at + usize::from(is_at(at, b"+-"));
    let past_digits = |at: usize| at + text[at..].iter().take_while(|b| b.is_ascii_digit()).count();
    let start = past_sign(0);
    if starts_with(&text[start..], "0x") {
        let digits = text[start + 2..].iter().map_while(|&byte| char::from(byte).to_digit(16));
        let add = |(sum, count), digit| (sum * 16.0 + f64::from(digit), count + 1);
        if let (magnitude, count @ 1..) = digits.fold((0.0, 0usize), add) {
            return Some((if text[0] == b'-' { -magnitude } else { magnitude }, start + 2 + count));
        }
    }
    let word = ["infinity", "inf", "nan"].iter().find(|word| starts_with(&text[start..], word));
    let mut end = word.map_or_else(|| past_digits(start), |word| start + word.len());
    if word.is_none() && is_at(end, b".") {
        end = past_digits(end + 1);
    }
    if word.is_none() && is_at(end, b"eE") && is_at(past_sign(end + 1), b"0123456789") {
        end = past_digits(past_sign(end + 1));
    }
    Some((str::from_utf8(&text[..end]).ok()?.parse().ok()?, end))
}
