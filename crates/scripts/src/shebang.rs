//! The first line of a script or library, and the flags that it or a function declares.

use commands::{Error, Result};
use wire::split_words;

/// `allow-stale` has no effect: a script always runs on its group's leader.
const FLAG_NAMES: [&str; 5] =
    ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ScriptFlags(u8);

impl ScriptFlags {
    /// None if no flag has that name.
    pub fn with(self, name: &[u8]) -> Option<ScriptFlags> {
        let bit = FLAG_NAMES.iter().position(|known| known.as_bytes() == name)?;
        Some(ScriptFlags(self.0 | 1 << bit))
    }

    pub fn forbids_writes(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn allows_oom(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn forbids_cluster(self) -> bool {
        self.0 & 8 != 0
    }

    pub fn allows_cross_slot_keys(self) -> bool {
        self.0 & 16 != 0
    }

    pub fn names(self) -> Vec<&'static str> {
        (0..).zip(FLAG_NAMES).filter(|(bit, _)| self.0 >> bit & 1 != 0).map(|it| it.1).collect()
    }
}

struct Shebang<'a> {
    engine: Vec<u8>,
    options: Vec<Vec<u8>>,
    /// From the line's end on, so that lines keep their numbers.
    code: &'a [u8],
}

fn split(after_mark: &[u8]) -> Option<Shebang<'_>> {
    let (line, code) = after_mark.split_at(after_mark.iter().position(|&byte| byte == b'\n')?);
    let mut options = split_words(&[b"#!", line].concat()).ok()?;
    let engine = options.remove(0).split_off(2);
    Some(Shebang { engine, options, code })
}

/// A script's flags, if it has a shebang, and its code.
pub(crate) fn of_script(body: &[u8]) -> Result<(Option<ScriptFlags>, &[u8])> {
    let Some(rest) = body.strip_prefix(b"#!") else { return Ok((None, body)) };
    let shebang = split(rest).ok_or(Error::new("ERR Invalid script shebang"))?;
    let mut flags = ScriptFlags::default();
    for option in &shebang.options {
        let names = option.strip_prefix(b"flags=");
        let names =
            names.ok_or_else(|| Error::quoting("ERR Unknown lua shebang option: ", option, ""))?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            let unknown = || Error::quoting("ERR Unexpected flag in script shebang: ", name, "");
            flags = flags.with(name).ok_or_else(unknown)?;
        }
    }
    if !shebang.engine.eq_ignore_ascii_case(b"lua") {
        return Err(Error::quoting("ERR Could not find scripting engine '", &shebang.engine, "'"));
    }
    Ok((Some(flags), shebang.code))
}

/// A library's name and code.
pub(crate) fn of_library(body: &[u8]) -> Result<(String, &[u8])> {
    let rest = body.strip_prefix(b"#!").ok_or(Error::new("ERR Missing library metadata"))?;
    let shebang = split(rest).ok_or(Error::new("ERR Invalid library metadata"))?;
    let mut name = None;
    for option in &shebang.options {
        let given = option.split_at_checked(5).filter(|it| it.0.eq_ignore_ascii_case(b"name="));
        let invalid = || Error::quoting("ERR Invalid metadata value given: ", option, "");
        if name.replace(given.ok_or_else(invalid)?.1).is_some() {
            return Err(Error::new(
                "ERR Invalid metadata value, name argument was given multiple times",
            ));
        }
    }
    let name = identifier("Library", name.ok_or(Error::new("ERR Library name was not given"))?)?;
    if !shebang.engine.eq_ignore_ascii_case(b"lua") {
        return Err(Error::quoting("ERR Engine '", &shebang.engine, "' not found"));
    }
    Ok((name, shebang.code))
}

/// Checks the name of a library or function.
pub(crate) fn identifier(kind: &str, name: &[u8]) -> Result<String> {
    if name.is_empty() || !name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(Error::from(format!(
            "ERR {kind} names can only contain letters, numbers, or underscores(_) and must be at \
            least one character long"
        )));
    }
    Ok(String::from_utf8_lossy(name).into_owned())
}
