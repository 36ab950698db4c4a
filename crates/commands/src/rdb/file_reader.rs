//! Reads an RDB file from start to end, holding little more than its biggest value.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Read};

use crc::{Digest, Table};
use keyspace::{DATABASES, DbIndex, UnixMillis};

use super::{CHECKSUM, Decoded, Dialect, Input, Invalid, form, hash, opcode, read_value};

const READ_BYTES: usize = 256 << 10;
/// A value may expand by this much, and by [`MAX_EXPANSION_RATIO`] times its size in the file.
const MAX_EXPANSION_BYTES: usize = 1 << 30;
const MAX_EXPANSION_RATIO: usize = 256;
const FIRST_VERSION_WITH_CHECKSUM: u16 = 5;
const QUOTED_KEY_BYTES: usize = 128;

/// What a file holds. None of it counts until [`read_file`] has succeeded.
pub enum Item<'a> {
    Key {
        db: DbIndex,
        key: &'a [u8],
        deadline: Option<UnixMillis>,
        value: &'a Decoded<'a>,
    },
    /// The code of a library of functions.
    Library(&'a [u8]),
    Property {
        name: &'a [u8],
        value: &'a [u8],
    },
    /// What the module of this name keeps apart from keys, such as the definitions of indexes.
    ModuleState(&'a str),
}

/// Why a file was refused, and where.
#[derive(Debug)]
pub struct FileError {
    /// Where the item at fault begins.
    offset: u64,
    key: Option<Vec<u8>>,
    problem: Problem,
}

#[derive(Debug)]
enum Problem {
    Io(io::Error),
    NotRdb,
    Value(Invalid),
    Module(String),
    Unsupported(&'static str),
    Database(u64),
    Checksum,
    TrailingBytes,
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Problem {
        Problem::Value(invalid)
    }
}

impl FileError {
    /// Whether the bytes stopped coming, as opposed to being wrong.
    pub fn is_interruption(&self) -> bool {
        matches!(self.problem, Problem::Io(_) | Problem::Value(Invalid::Truncated))
    }
}

impl std::error::Error for FileError {}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(key) = &self.key {
            write!(f, "key \"{}\" ", key.escape_ascii())?;
        }
        write!(f, "at offset {}: ", self.offset)?;
        match &self.problem {
            Problem::Io(error) => write!(f, "{error}"),
            Problem::NotRdb => write!(f, "this is not an RDB file"),
            Problem::Value(Invalid::Truncated) => write!(f, "the file is truncated"),
            Problem::Value(Invalid::TooBig) => write!(f, "the value is too big"),
            Problem::Value(Invalid::UnknownType(form)) => {
                write!(f, "type {form} is unknown; the file is damaged, or from a newer server")
            }
            Problem::Value(_) => write!(f, "the data is malformed"),
            Problem::Module(name) => write!(
                f,
                "the module type {name} is not supported; delete such keys at the source first"
            ),
            Problem::Unsupported(what) => write!(f, "{what} is not supported"),
            Problem::Database(number) => {
                write!(f, "it is in database {number}, and there are only {DATABASES}")
            }
            Problem::Checksum => write!(f, "the checksum is wrong, so the file is damaged"),
            Problem::TrailingBytes => write!(
                f,
                "bytes follow the end; if this is an append-only file, have its server SAVE instead"
            ),
        }
    }
}

/// Shows each item to `visit`, and then verifies the checksum, if the file has one.
///
/// A file of a newer version is read as long as it holds only types that are known.
pub fn read_file<E: From<FileError>>(
    source: impl Read,
    mut visit: impl FnMut(Item<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut window =
        Window { source, bytes: Vec::new(), taken: 0, offset: 0, checksum: CHECKSUM.digest() };
    window.extend()?;
    let version = version(&window.bytes).ok_or_else(|| window.error(Problem::NotRdb, None))?;
    window.taken = b"REDIS0000".len();
    let (dialect, mut cursor) = (Dialect::of_version(version), Cursor::default());
    loop {
        let rest = &window.bytes[window.taken..];
        let limit_bytes = MAX_EXPANSION_BYTES + rest.len() * MAX_EXPANSION_RATIO;
        let (mut input, mut key) = (Input::new(rest, limit_bytes).written_in(dialect), None);
        match cursor.step(&mut input, &mut key, &mut visit) {
            Ok(Some(visited)) => {
                visited?;
                window.taken += rest.len() - input.rest().len();
            }
            Ok(None) => break,
            Err(problem) => {
                let error = window.error(problem, key.as_deref());
                if !error.is_interruption() || !window.extend()? {
                    return Err(error.into());
                }
            }
        }
    }
    window.taken += 1;
    Ok(window.finish(version >= FIRST_VERSION_WITH_CHECKSUM)?)
}

fn version(start: &[u8]) -> Option<u16> {
    let magic = start.first_chunk::<9>()?;
    let digits = magic.strip_prefix(b"REDIS").or(magic.strip_prefix(b"VALKEY"))?;
    str::from_utf8(digits).ok()?.parse().ok().filter(|&version| version > 0)
}

/// The part of the file that is in memory.
struct Window<R> {
    source: R,
    bytes: Vec<u8>,
    taken: usize,
    /// Where `bytes` begin in the file. The checksum covers all before.
    offset: u64,
    checksum: Digest<'static, u64, Table<16>>,
}

impl<R: Read> Window<R> {
    /// Drops what was taken and at least doubles the rest, so that an item is parsed only a few
    /// times, however big it is. False at the end of the file.
    fn extend(&mut self) -> Result<bool, FileError> {
        self.checksum.update(&self.bytes[..self.taken]);
        self.offset += self.taken as u64;
        self.bytes.drain(..std::mem::take(&mut self.taken));
        let wanted = self.bytes.len().max(READ_BYTES);
        self.bytes.shrink_to(4 * wanted);
        self.bytes.reserve(wanted);
        let read = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.bytes);
        read.map(|count| count > 0).map_err(|error| self.error(Problem::Io(error), None))
    }

    fn finish(mut self, has_checksum: bool) -> Result<(), FileError> {
        self.extend()?;
        if has_checksum {
            let stored = self.bytes.first_chunk().map(|&bytes| u64::from_le_bytes(bytes));
            let stored = stored.ok_or_else(|| self.error(Invalid::Truncated.into(), None))?;
            // A server with `rdbchecksum no` writes zero.
            if stored != 0 && stored != self.checksum.clone().finalize() {
                return Err(self.error(Problem::Checksum, None));
            }
            self.taken = size_of::<u64>();
        }
        match self.taken == self.bytes.len() {
            true => Ok(()),
            false => Err(self.error(Problem::TrailingBytes, None)),
        }
    }

    fn error(&self, problem: Problem, key: Option<&[u8]>) -> FileError {
        let key = key.map(|key| key[..key.len().min(QUOTED_KEY_BYTES)].to_vec());
        FileError { offset: self.offset + self.taken as u64, key, problem }
    }
}

/// What earlier items have said of the next key.
#[derive(Default)]
struct Cursor {
    db: u64,
    deadline: Option<UnixMillis>,
}

impl Cursor {
    /// Takes one item, and gives the result of its visit; none at the end mark. After an error
    /// nothing has changed, but `key` may say whom it concerns.
    #[inline]
    fn step<'a, E>(
        &mut self,
        input: &mut Input<'a>,
        key: &mut Option<Cow<'a, [u8]>>,
        visit: &mut impl FnMut(Item<'_>) -> Result<(), E>,
    ) -> Result<Option<Result<(), E>>, Problem> {
        let skip = |count: u64, input: &mut Input<'_>| {
            (0..count).try_for_each(|_| input.length().map(drop))
        };
        let mut visited = Ok(());
        match input.byte()? {
            form @ ..opcode::DISPUTED => {
                let key = &**key.insert(input.string()?);
                let db = DbIndex::numbered(self.db.cast_signed());
                let db = db.ok_or(Problem::Database(self.db))?;
                match read_value(form, input) {
                    Ok(ref value) => {
                        visited = visit(Item::Key { db, key, deadline: self.deadline, value });
                    }
                    Err(Invalid::Empty) => {}
                    Err(Invalid::UnknownType(form::EARLY_MODULE | form::MODULE)) => {
                        return Err(Problem::Module(module_name(input.length()?)));
                    }
                    Err(Invalid::UnknownType(form::REDIS_ARRAY))
                        if input.dialect == Dialect::Redis =>
                    {
                        return Err(Problem::Unsupported("the array type of Redis"));
                    }
                    Err(invalid) => return Err(invalid.into()),
                }
                self.deadline = None;
            }
            opcode::DISPUTED if input.dialect == Dialect::Redis => {
                return Err(Problem::Unsupported("a module's metadata on a key"));
            }
            opcode::DISPUTED => return Err(Problem::Unsupported("an unfinished slot migration")),
            opcode::SLOT_SIZES => skip(3, input)?,
            opcode::LIBRARY => visited = visit(Item::Library(&input.string()?)),
            opcode::EARLY_LIBRARY => {
                return Err(Problem::Unsupported("a function of a Redis 7 release candidate"));
            }
            opcode::MODULE_STATE => visited = visit(Item::ModuleState(&skip_module_state(input)?)),
            opcode::IDLE_TIME => skip(1, input)?,
            opcode::FREQUENCY => _ = input.byte()?,
            opcode::PROPERTY => {
                visited = visit(Item::Property { name: &input.string()?, value: &input.string()? });
            }
            opcode::DATABASE_SIZES => skip(2, input)?,
            opcode::DEADLINE_MILLIS => {
                self.deadline = Some(hash::instant(u64::from_le_bytes(input.array()?))?);
            }
            opcode::DEADLINE_SECONDS => {
                let seconds = u32::from_le_bytes(input.array()?);
                self.deadline = Some(UnixMillis(u64::from(seconds) * 1000));
            }
            opcode::SELECT => self.db = input.length()?,
            opcode::END => return Ok(None),
        }
        Ok(Some(visited))
    }
}

/// Gives the module's name. Each piece of its data says what it is, so none need be understood.
fn skip_module_state(input: &mut Input<'_>) -> Result<String, Invalid> {
    let name = module_name(input.length()?);
    loop {
        match input.length()? {
            0 => return Ok(name),
            1 | 2 => _ = input.length()?,
            3 => _ = input.array::<4>()?,
            4 => _ = input.array::<8>()?,
            5 => _ = input.string()?,
            _ => return Err(Invalid::Malformed),
        }
    }
}

/// An id is nine characters of six bits each, and then ten bits of version.
fn module_name(id: u64) -> String {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    (0..9).map(|at| char::from(ALPHABET[(id >> (58 - 6 * at)) as usize % 64])).collect()
}
