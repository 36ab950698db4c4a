//! Generated command sequences, with a share of them damaged.

use std::fmt;

use fastrand::Rng;

use super::comparison::Comparison;
use super::grammar::Grammar;
use super::pattern::Word;

pub const CONNECTIONS: usize = 4;

/// Stands in a step for one command of another family.
const ANY: &[u8] = b"(any)";

/// A first word that says how, or by whom, the rest is sent. `grammar/README.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cue {
    Pause,
    Other,
    Waiter,
    Release,
    Listener,
    Exchange,
}

const CUES: [(&[u8], Cue); 6] = [
    (b"(pause)", Cue::Pause),
    (b"(other)", Cue::Other),
    (b"(waiter)", Cue::Waiter),
    (b"(release)", Cue::Release),
    (b"(listener)", Cue::Listener),
    (b"(exchange)", Cue::Exchange),
];

/// None is a number, which in the place of a duration would make replies depend on the clock.
const JUNK: [&[u8]; 3] = [b"junk", b"", b"\xff\r\n"];

#[derive(Clone, Debug, PartialEq)]
pub struct Command(pub Vec<Word>);

/// Commands that only make sense together: the shrinker keeps or drops them as one.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub connection: usize,
    pub commands: Vec<Command>,
}

/// A script of at least `commands` commands.
pub fn generate(grammar: &Grammar, commands: usize, rng: &mut Rng) -> Vec<Step> {
    let (mut script, mut generated, mut connection) = (Vec::new(), 0, 0);
    while generated < commands {
        // Runs on one connection are sent as pipelines.
        if rng.u8(..3) == 0 {
            connection = rng.usize(..CONNECTIONS);
        }
        let mut words = Vec::new();
        grammar.steps.generate(rng, &mut words);
        let words = words.into_iter().flat_map(|word| match &word[..] {
            ANY => nested(grammar, rng).0,
            _ => vec![word],
        });
        let commands = split(&Vec::from_iter(words), rng);
        let is_sent =
            |command: &&Command| !matches!(command.cue(), Some(Cue::Pause | Cue::Release));
        generated += commands.iter().filter(is_sent).count();
        script.push(Step { connection, commands });
    }
    script
}

fn split(words: &[Word], rng: &mut Rng) -> Vec<Command> {
    let parts = words.split(|word| word == b";").filter(|part| !part.is_empty());
    let mut commands: Vec<_> = parts.map(|part| Command(part.to_vec())).collect();
    if let [only] = commands.as_mut_slice()
        && only.cue().is_none()
    {
        only.vary(rng);
    }
    commands
}

/// A command whose reply can be compared from within another's. The prelude has one.
fn nested(grammar: &Grammar, rng: &mut Rng) -> Command {
    loop {
        let mut words = Vec::new();
        grammar.nestable.generate(rng, &mut words);
        if let Ok([only]) = <[Command; 1]>::try_from(split(&words, rng))
            && only.cue().is_none()
            && *grammar.comparisons.of(&only) == Comparison::Exact
        {
            return only;
        }
    }
}

impl Command {
    pub fn of(words: &[&[u8]]) -> Command {
        Command(words.iter().map(|word| word.to_vec()).collect())
    }

    pub fn cue(&self) -> Option<Cue> {
        CUES.iter().find(|(word, _)| *word == self.0[0]).map(|&(_, cue)| cue)
    }

    pub fn without_cue(&self) -> Command {
        Command(self.0[usize::from(self.cue().is_some())..].to_vec())
    }

    /// The first `count` words, in capitals.
    pub fn name(&self, count: usize) -> String {
        String::from_utf8_lossy(&self.0[..count.min(self.0.len())].join(&b' ')).to_uppercase()
    }

    /// Sometimes breaks the arity or an argument, and sometimes changes the case of keywords.
    fn vary(&mut self, rng: &mut Rng) {
        let words = &mut self.0;
        let junk = JUNK[rng.usize(..JUNK.len())].to_vec();
        let argument = (words.len() > 1).then(|| rng.usize(1..words.len()));
        match (rng.u8(..40), argument) {
            (0, Some(argument)) => words.truncate(argument),
            (1, Some(argument)) => words[argument] = junk,
            (2, _) => words.push(junk),
            _ => {}
        }
        if rng.u8(..8) == 0 {
            let keywords = words.iter_mut().filter(|word| word.iter().all(u8::is_ascii_uppercase));
            keywords.flatten().filter(|_| rng.bool()).for_each(u8::make_ascii_lowercase);
        }
    }
}

/// As an inline command, so that a transcript can be replayed.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\".contains(byte);
        for (index, word) in self.0.iter().enumerate() {
            let quote = if !word.is_empty() && word.iter().all(plain) { "" } else { "\"" };
            let space = if index == 0 { "" } else { " " };
            write!(f, "{space}{quote}{}{quote}", word.escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::grammar::FOLDER;
    use super::*;
    use crate::workspace;

    fn script(seed: u64) -> Vec<Step> {
        let grammar = Grammar::read(&workspace::root().join(FOLDER), &[]).unwrap();
        generate(&grammar, 2000, &mut Rng::with_seed(seed))
    }

    #[test]
    fn a_seed_decides_the_script() {
        assert!(script(1) == script(1));
        assert!(script(1) != script(2));
    }

    #[test]
    fn a_printed_command_reads_back_as_itself() {
        for command in script(3).iter().flat_map(|step| &step.commands) {
            assert_eq!(wire::split_words(command.to_string().as_bytes()).unwrap(), command.0);
        }
    }
}
