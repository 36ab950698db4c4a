//! Reads the grammar files, one for each command family.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::comparison::Comparisons;
use super::pattern::{Pattern, Rules};

pub const FOLDER: &str = "crates/xtask/grammar";

/// Holds what every family may use, and is no family itself.
const PRELUDE: &str = "prelude";

/// The line that keeps a family's commands out of transactions and scripts.
const STANDALONE: &str = "standalone";

pub struct Grammar {
    /// Yields one step of a script.
    pub steps: Pattern,
    /// Yields the steps of the families that are not `standalone`.
    pub nestable: Pattern,
    pub comparisons: Comparisons,
}

impl Grammar {
    /// Steps come from the `wanted` families, or from all if none is named.
    pub fn read(folder: &Path, wanted: &[String]) -> Result<Grammar> {
        let families = families(folder)?;
        for name in wanted {
            ensure!(families.contains(name), "no family {name:?} among {}", families.join(", "));
        }
        let (mut shared, mut comparisons) = (Rules::new(), Comparisons::default());
        let (mut steps, _) = read_file(folder, PRELUDE, &mut shared, &mut comparisons)?;
        let mut nestable = steps.clone();
        for family in &families {
            // Always read, as one family may use a command whose comparison another declares.
            let (lines, is_standalone) =
                read_file(folder, family, &mut shared.clone(), &mut comparisons)?;
            if wanted.is_empty() || wanted.contains(family) {
                if !is_standalone {
                    nestable.extend(lines.clone());
                }
                steps.extend(lines);
            }
        }
        Ok(Grammar {
            steps: Pattern::any_of(steps),
            nestable: Pattern::any_of(nestable),
            comparisons,
        })
    }
}

fn families(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        names.extend(file.strip_suffix(".grammar").filter(|&name| name != PRELUDE).map(Into::into));
    }
    names.sort();
    Ok(names)
}

/// Gives the file's steps and whether they are standalone, and adds its rules and comparisons to
/// those passed.
fn read_file(
    folder: &Path,
    name: &str,
    rules: &mut Rules,
    comparisons: &mut Comparisons,
) -> Result<(Vec<Pattern>, bool)> {
    let path = folder.join(format!("{name}.grammar"));
    let text = fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
    let mut steps = Vec::new();
    let is_read = |line: &str| !line.starts_with('#') && line != STANDALONE;
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| is_read(line)) {
        let step = read_line(line, rules, comparisons);
        steps.extend(step.with_context(|| format!("{}:{number}", path.display()))?);
    }
    Ok((steps, text.lines().any(|line| line == STANDALONE)))
}

fn read_line(
    line: &str,
    rules: &mut Rules,
    comparisons: &mut Comparisons,
) -> Result<Option<Pattern>> {
    if let Some(declaration) = line.strip_prefix("compare ") {
        return comparisons.declare(declaration).map(|()| None);
    }
    let words = wire::split_words(line.as_bytes()).map_err(|_| anyhow!("unbalanced quotes"))?;
    match words.as_slice() {
        [] => Ok(None),
        [name, sign, words @ ..] if sign == b"=" || sign == b"|=" => {
            let name = String::from_utf8_lossy(name).into_owned();
            let pattern = Pattern::parse(words, rules)?;
            let earlier = rules.remove(&name);
            ensure!(earlier.is_some() == (sign == b"|="), "`=` starts a rule and `|=` extends one");
            rules.insert(name, Pattern::any_of(earlier.into_iter().chain([pattern]).collect()));
            Ok(None)
        }
        words => Pattern::parse(words, rules).map(Some),
    }
}
