//! The text of a settings file, in the style of `redis.conf`.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{ALIASES, Setting};

pub const INCLUDE: &str = "include";

/// With their ends, which may be those of any system.
pub fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = match text.iter().position(|byte| b"\r\n".contains(byte)) {
            Some(end) if text[end..].starts_with(b"\r\n") => end + 2,
            Some(end) => end + 1,
            None => text.len(),
        };
        text.split_off(..length).filter(|line| !line.is_empty())
    })
}

/// A directive's name and values, or nothing for a comment or an empty line.
pub fn words(line: &[u8]) -> Result<Vec<String>, String> {
    const NOT_UTF8: &str = "the text is not UTF-8; save the file in that encoding";
    // Files that were joined have a byte order mark at more than the first line.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if line.contains(&0) {
        return Err(NOT_UTF8.to_owned());
    }
    if line.starts_with(b"#") {
        return Ok(Vec::new());
    }
    let words = wire::split_words(line).map_err(|error| error.to_string())?;
    words.into_iter().map(|word| String::from_utf8(word).or(Err(NOT_UTF8.to_owned()))).collect()
}

/// The name that `unknown` may be a slip for.
pub fn suggestion(unknown: &str) -> Option<&'static str> {
    const MOST_CHARS: usize = 64;
    let unknown = String::from_iter(unknown.chars().take(MOST_CHARS)).to_lowercase();
    let names = Setting::all().map(|setting| setting.name);
    let names = names.chain(ALIASES.iter().map(|(alias, _)| *alias)).chain([INCLUDE]);
    let slips = names.map(|name| (strsim::osa_distance(name, &unknown), name));
    slips.min().filter(|(slips, _)| *slips <= 1 + unknown.len() / 5).map(|(_, name)| name)
}

/// `text`, with each setting of `changes` given its new value, and every other line as it was.
pub fn rewrite(text: &[u8], changes: &BTreeMap<&'static str, String>) -> Vec<u8> {
    let line_end =
        if lines(text).next().is_some_and(|it| it.ends_with(b"\r\n")) { "\r\n" } else { "\n" };
    let directive = |(name, value): (&str, &String)| format!("{name} {}{line_end}", quoted(value));
    let name_of = |line| words(line).ok()?.into_iter().next();
    let is_include = |line| name_of(line).is_some_and(|name| name.eq_ignore_ascii_case(INCLUDE));
    // A later file would override a directive that stayed in its place.
    let last_include = lines(text).enumerate().filter(|(_, line)| is_include(line)).last();
    let (mut unwritten, mut out) = (changes.clone(), Vec::new());
    for (at, line) in lines(text).enumerate() {
        let setting = name_of(line).and_then(|name| Setting::named(&name));
        match setting.map(|setting| setting.name).filter(|name| changes.contains_key(name)) {
            None => out.extend_from_slice(line),
            Some(_) if last_include.is_some_and(|(include, _)| at < include) => {}
            Some(name) => {
                out.extend(
                    unwritten
                        .remove(name)
                        .iter()
                        .flat_map(|value| directive((name, value)).into_bytes()),
                );
            }
        }
    }
    if !unwritten.is_empty() && out.last().is_some_and(|last| !b"\r\n".contains(last)) {
        out.extend(line_end.bytes());
    }
    out.extend(unwritten.iter().flat_map(|(name, value)| directive((name, value)).into_bytes()));
    out
}

fn quoted(value: &str) -> String {
    let is_plain = |c: char| c.is_ascii_graphic() && !"\"'\\".contains(c);
    if !value.is_empty() && value.chars().all(is_plain) {
        return value.to_owned();
    }
    let mut out = String::from('"');
    for c in value.chars() {
        let _ = match c {
            '"' | '\\' => write!(out, "\\{c}"),
            _ if c.is_ascii_control() => write!(out, "\\x{:02x}", c as u8),
            _ => write!(out, "{c}"),
        };
    }
    out + "\""
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_rewrite_changes_only_its_settings_and_puts_them_after_any_include() {
        let changes = [("hz", "5"), ("busy-reply-threshold", "7"), ("save", "")];
        let changes = BTreeMap::from(changes.map(|(name, value)| (name, value.to_owned())));
        let text = "# hz 1\r\nHZ 2\r\ninclude x\r\nlua-time-limit 3\r\nlua-time-limit 4\r\nport 1";
        assert_eq!(
            String::from_utf8(rewrite(text.as_bytes(), &changes)).unwrap(),
            "# hz 1\r\ninclude x\r\nbusy-reply-threshold 7\r\nport 1\r\nhz 5\r\nsave \"\"\r\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn any_value_reads_back_from_any_file(
            text in "(hz 1|include x|#|\"|\r|\n| |é){0,12}",
            value in "[\\x00-\\x7fé\u{feff}]{0,12}",
        ) {
            let changes = BTreeMap::from([("hz", value.clone())]);
            let once = rewrite(text.as_bytes(), &changes);
            let found = lines(&once).filter_map(|line| words(line).ok());
            let found = Vec::from_iter(found.filter(|it| it.first().is_some_and(|name| name == "hz")));
            prop_assert_eq!(found, [["hz", &value]]);
        }
    }
}
