//! The `user` directive, which may be given many times.

use std::collections::BTreeMap;

use acl::{Dialect, Fault, User};

use super::value::Value;

/// The words of each directive: a name, then rules. They may hold passwords.
#[derive(Clone, Default)]
pub struct UserDirectives(pub Vec<Vec<String>>);

/// A line for each directive, with quotes as in a file of settings.
impl Value for UserDirectives {
    fn parse(text: &str) -> Result<UserDirectives, String> {
        let words = |line: &str| {
            let words = wire::split_words(line.as_bytes()).map_err(|error| error.to_string())?;
            Ok(words.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect())
        };
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        lines.map(words).collect::<Result<_, String>>().map(UserDirectives)
    }

    fn show(&self) -> String {
        if self.0.is_empty() { "" } else { "(hidden)" }.to_owned()
    }
}

impl UserDirectives {
    pub(crate) fn users(&self, dialect: Dialect<'_>) -> Result<BTreeMap<Vec<u8>, User>, String> {
        let mut users = BTreeMap::new();
        for (name, rules) in self.0.iter().filter_map(|words| words.split_first()) {
            acl::check_name(name.as_bytes()).map_err(|why| format!("user: {why}"))?;
            let user = User::new(dialect).with(rules.iter().map(String::as_bytes), dialect);
            let user = user.map_err(|error| match error.fault {
                Fault::UnknownCommand => {
                    format!("user {name:?}: {}: {}", error.rule.escape_ascii(), error.fault)
                }
                // The rule may be a password that lacks its sign.
                fault => format!("user {name:?}: {fault}"),
            })?;
            if users.insert(name.clone().into_bytes(), user).is_some() {
                return Err(format!("user {name:?} is defined twice"));
            }
        }
        Ok(users)
    }
}
