//! ACL files: a line for each user, as `ACL LIST` gives them.

use std::collections::BTreeMap;

use crate::{Dialect, Fault, User, check_name};

/// It never repeats a word that could be a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}: {why}")]
pub struct FileError {
    /// From 1.
    pub line: usize,
    pub why: String,
}

/// Gives the users by name. As in Valkey, quotes are ordinary characters. Unlike there, a line may
/// be a comment, and the file may have a byte order mark.
pub fn parse_file(text: &[u8], dialect: Dialect<'_>) -> Result<BTreeMap<Vec<u8>, User>, FileError> {
    let mut users = BTreeMap::new();
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let lines = lines.flat_map(|line| line.trim_ascii_end().split(|&byte| byte == b'\r'));
    for (index, line) in lines.enumerate() {
        let fail = |why: &str| FileError { line: index + 1, why: why.to_owned() };
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let name = match (words.next(), words.next()) {
            (None | Some([b'#', ..]), _) => continue,
            (Some(first), Some(name)) if first.eq_ignore_ascii_case(b"user") => name,
            _ if line.contains(&0) => return Err(fail("the text is not UTF-8; save it as that")),
            _ => return Err(fail("should start with user keyword followed by the username")),
        };
        check_name(name).map_err(fail)?;
        let user = User::new(dialect).with(words, dialect).map_err(|error| match error.fault {
            Fault::UnknownCommand => {
                let rule = error.rule.escape_ascii();
                fail(&format!("Error in applying operation '{rule}': {}", error.fault))
            }
            // The word itself may be a password that lacks its sign.
            Fault::Syntax => {
                fail("Syntax error: a word is no rule; a password starts with >, and keys with ~")
            }
            fault => fail(&fault.to_string()),
        })?;
        if users.insert(name.to_vec(), user).is_some() {
            return Err(fail(&format!("Duplicate user '{}' found", name.escape_ascii())));
        }
    }
    Ok(users)
}
