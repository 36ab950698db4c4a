//! Finds a request's command.

use wire::Request;

use crate::{Command, Error, Result};

/// A power of two, and a few times the number of names.
const SLOTS: usize = 2048;
/// No name is longer, so a longer word need not be read.
const MAX_NAME_BYTES: usize = 32;

struct Row<H> {
    /// Its own word: for a subcommand, the part after the bar.
    word: &'static str,
    command: Command<H>,
    subcommands: Vec<usize>,
}

/// Every command, each under a small number that serves to count its calls.
pub struct Table<H> {
    rows: Vec<Row<H>>,
    /// Open addressing over the commands that are not subcommands.
    slots: Box<[Option<u16>; SLOTS]>,
}

#[inline]
fn slot_of(name: &[u8]) -> usize {
    let folded = name.iter().take(MAX_NAME_BYTES).map(|byte| usize::from(byte | 0x20));
    folded.fold(0, |hash: usize, byte| hash.wrapping_mul(31).wrapping_add(byte)) % SLOTS
}

impl<H: Copy> Table<H> {
    /// A container must come before its subcommands.
    pub fn new(commands: impl Iterator<Item = Command<H>>) -> Table<H> {
        let mut table = Table { rows: Vec::new(), slots: Box::new([None; SLOTS]) };
        for (number, command) in commands.enumerate() {
            let mut word = command.spec.name;
            assert!(table.named(word.as_bytes()).is_none(), "{word} is declared twice");
            if let Some((container, own)) = word.split_once('|') {
                let container = table.top_level(container.as_bytes()).expect("it has a container");
                table.rows[container].subcommands.push(number);
                word = own;
            } else {
                let free =
                    (slot_of(word.as_bytes())..).find(|at| table.slots[at % SLOTS].is_none());
                table.slots[free.expect("the range is endless") % SLOTS] = Some(number as u16);
            }
            table.rows.push(Row { word, command, subcommands: Vec::new() });
        }
        table
    }

    #[inline]
    pub fn command(&self, number: usize) -> &Command<H> {
        &self.rows[number].command
    }

    /// All commands and subcommands, by number.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Command<H>> {
        self.rows.iter().map(|row| &row.command)
    }

    pub fn subcommands(&self, number: usize) -> &[usize] {
        &self.rows[number].subcommands
    }

    /// The command called `name` or `container|name`, in any letter case.
    pub fn named(&self, name: &[u8]) -> Option<usize> {
        let mut words = name.splitn(2, |&byte| byte == b'|');
        let top = self.top_level(words.next()?)?;
        words.next().map_or(Some(top), |word| self.subcommand(top, word))
    }

    /// The command that runs `request`, whose arity has been checked.
    #[inline]
    pub fn resolve(&self, request: Request<'_>) -> Result<usize> {
        let name = request.get(0).unwrap_or_default();
        let mut number = self.top_level(name).ok_or_else(|| unknown_command(request))?;
        let row = &self.rows[number];
        if let (false, Some(word)) = (row.subcommands.is_empty(), request.get(1)) {
            number = self.subcommand(number, word).ok_or_else(|| {
                let advice = format!("'. Try {} HELP.", row.word.to_uppercase());
                Error::quoting("ERR unknown subcommand '", word, &advice)
            })?;
        }
        let spec = &self.command(number).spec;
        if spec.accepts(request.len()) { Ok(number) } else { Err(Error::arity(spec.name)) }
    }

    /// As [`Table::resolve`]. A pipeline mostly repeats one command, so `previous` remembers how
    /// the last one was spelt.
    #[inline(always)]
    pub fn resolve_like<'a>(
        &self,
        request: Request<'a>,
        previous: &mut Option<(&'a [u8], usize, usize)>,
    ) -> Result<usize> {
        let name = request.get(0).unwrap_or_default();
        match *previous {
            // Comparing a few bytes in place is quicker than calling `memcmp`.
            Some((known, words, number))
                if words == request.len() && known.len() == name.len() && known.iter().eq(name) =>
            {
                Ok(number)
            }
            _ => self.resolve(request).inspect(|&number| {
                let is_whole_name = self.command(number).name_words == 1;
                *previous = is_whole_name.then_some((name, request.len(), number));
            }),
        }
    }

    #[inline]
    fn top_level(&self, name: &[u8]) -> Option<usize> {
        let probes = (slot_of(name)..).map_while(|at| self.slots[at % SLOTS]);
        probes.map(usize::from).find(|&number| self.is_called(number, name))
    }

    pub fn subcommand(&self, container: usize, word: &[u8]) -> Option<usize> {
        self.subcommands(container).iter().copied().find(|&number| self.is_called(number, word))
    }

    #[inline]
    fn is_called(&self, number: usize, word: &[u8]) -> bool {
        self.rows[number].word.as_bytes().eq_ignore_ascii_case(word)
    }
}

#[cold]
fn unknown_command(request: Request<'_>) -> Error {
    const QUOTED_BYTES: usize = 128;
    let mut quoted = Vec::new();
    for word in request.skip(1).iter() {
        let Some(room @ 1..) = QUOTED_BYTES.checked_sub(quoted.len()) else { break };
        quoted.extend([b"'", crate::error::quotable(word, room), b"' "].concat());
    }
    let name = request.get(0).unwrap_or_default();
    let start = Error::quoting("ERR unknown command '", name, "', with args beginning with: ");
    [start.text(), &quoted].concat().into()
}
