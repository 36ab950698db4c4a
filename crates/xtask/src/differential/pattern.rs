//! The right-hand side of a grammar's line. `grammar/README.md` gives the notation.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

pub type Word = Vec<u8>;
pub type Rules = BTreeMap<String, Pattern>;

/// The weight of an alternative that states none.
const DEFAULT_WEIGHT: u32 = 10;

#[derive(Clone, Debug)]
pub enum Pattern {
    Literal(Word),
    Integer(RangeInclusive<i64>),
    /// So many letters.
    Text(RangeInclusive<i64>),
    Sequence(Vec<Pattern>),
    /// Alternatives, with their weights.
    Choice(Vec<(u32, Pattern)>),
    Repeat(RangeInclusive<usize>, Box<Pattern>),
}

type Tokens<'a> = Peekable<std::slice::Iter<'a, Word>>;

impl Pattern {
    /// Rules are copied in where they are named, so none can be recursive.
    pub fn parse(words: &[Word], rules: &Rules) -> Result<Pattern> {
        group(&mut words.iter().peekable(), rules, None)
    }

    /// Joins choices into one that has all their alternatives.
    pub fn any_of(choices: Vec<Pattern>) -> Pattern {
        let alternatives = choices.into_iter().flat_map(|choice| match choice {
            Pattern::Choice(alternatives) => alternatives,
            other => vec![(DEFAULT_WEIGHT, other)],
        });
        Pattern::Choice(alternatives.collect())
    }

    pub fn generate(&self, rng: &mut Rng, words: &mut Vec<Word>) {
        match self {
            Pattern::Literal(word) => words.push(word.clone()),
            Pattern::Integer(range) => words.push(rng.i64(range.clone()).to_string().into_bytes()),
            Pattern::Text(length) => {
                words.push((0..rng.i64(length.clone())).map(|_| rng.u8(b'a'..=b'z')).collect());
            }
            Pattern::Sequence(parts) => parts.iter().for_each(|part| part.generate(rng, words)),
            Pattern::Choice(alternatives) => {
                let mut draw =
                    rng.u32(..alternatives.iter().map(|(weight, _)| weight).sum::<u32>());
                for (weight, alternative) in alternatives {
                    let Some(rest) = draw.checked_sub(*weight) else {
                        return alternative.generate(rng, words);
                    };
                    draw = rest;
                }
            }
            Pattern::Repeat(times, part) => {
                (0..rng.usize(times.clone())).for_each(|_| part.generate(rng, words));
            }
        }
    }
}

/// Alternatives, up to the bracket `closer` or else the end of the line.
fn group(tokens: &mut Tokens, rules: &Rules, closer: Option<&[u8]>) -> Result<Pattern> {
    let mut alternatives = Vec::new();
    loop {
        let stated = tokens.peek().and_then(|token| weight(token));
        tokens.next_if(|_| stated.is_some());
        let mut parts = Vec::new();
        let end = loop {
            match tokens.next().map(Vec::as_slice) {
                end @ (None | Some(b"|" | b")" | b"]" | b"}")) => break end,
                Some(token) => parts.push(part(token, tokens, rules)?),
            }
        };
        alternatives.push((stated.unwrap_or(DEFAULT_WEIGHT), Pattern::Sequence(parts)));
        if end != Some(b"|") {
            ensure!(end == closer, "the brackets do not match");
            return Ok(Pattern::Choice(alternatives));
        }
    }
}

fn part(token: &[u8], tokens: &mut Tokens, rules: &Rules) -> Result<Pattern> {
    let mut inner = |closer| group(tokens, rules, Some(closer));
    Ok(match token {
        b"(" => inner(b")")?,
        b"[" => Pattern::Repeat(0..=1, inner(b"]")?.into()),
        b"{" => Pattern::Repeat(1..=3, inner(b"}")?.into()),
        [b'`', literal @ ..] => Pattern::Literal(literal.to_vec()),
        [b'<', name @ .., b'>'] => {
            let name = String::from_utf8_lossy(name);
            rules.get(&*name).with_context(|| format!("<{name}> is not defined above"))?.clone()
        }
        _ => match (token.strip_prefix(b"text:"), range(token)) {
            (Some(length), _) => Pattern::Text(range(length).context("text: needs LOW..HIGH")?),
            (None, Some(range)) => Pattern::Integer(range),
            (None, None) => Pattern::Literal(token.to_vec()),
        },
    })
}

fn weight(token: &[u8]) -> Option<u32> {
    str::from_utf8(token.strip_suffix(b":")?).ok()?.parse().ok().filter(|&weight| weight > 0)
}

fn range(token: &[u8]) -> Option<RangeInclusive<i64>> {
    let (low, high) = str::from_utf8(token).ok()?.split_once("..")?;
    Some(low.parse().ok()?..=high.parse().ok()?).filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn parse(text: &str) -> Result<Pattern> {
        let rules = Rules::from([("key".to_owned(), Pattern::Literal(b"k".to_vec()))]);
        Pattern::parse(&wire::split_words(text.as_bytes()).unwrap(), &rules)
    }

    fn language(text: &str) -> Vec<String> {
        let (pattern, mut rng) = (parse(text).unwrap(), Rng::with_seed(0));
        let sentence = |_| {
            let mut words = Vec::new();
            pattern.generate(&mut rng, &mut words);
            String::from_utf8(words.join(&b' ')).unwrap()
        };
        (0..500).map(sentence).collect::<BTreeSet<_>>().into_iter().collect()
    }

    #[test]
    fn a_pattern_yields_all_that_it_describes_and_nothing_else() {
        assert_eq!(language("A <key> [ x | 1: y ]"), ["A k", "A k x", "A k y"]);
        assert_eq!(language("{ a }"), ["a", "a a", "a a a"]);
        assert_eq!(language("( -1..0 | `( ) z"), ["( z", "-1 z", "0 z"]);
    }

    #[test]
    fn mistakes_in_a_pattern_are_refused() {
        for text in ["( a ]", "( a", "a }", "<unknown>", "text:9..1"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
