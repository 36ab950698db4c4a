//! One set of permissions. A request needs a single selector that permits all of it.

use std::collections::BTreeSet;

use commands::{Categories, Flags, Spec, glob};
use keyspace::DbIndex;
use wire::{Request, parse_i64};

use crate::reach::{self, Rights};
use crate::user::is_word;
use crate::{Denial, Dialect, Fault, Reason};

#[derive(Clone)]
struct CommandRule {
    allows: bool,
    /// In lower case: `@category`, `command`, `command|subcommand` or `command|first-argument`.
    target: String,
    category: Categories,
}

impl CommandRule {
    fn covers(&self, spec: &Spec, first_argument: Option<&[u8]>) -> bool {
        if !self.category.is_empty() {
            return spec.categories().contains(self.category);
        }
        let argument = || self.target.strip_prefix(spec.name)?.strip_prefix('|');
        is_within(spec.name, &self.target)
            || argument()
                .zip(first_argument)
                .is_some_and(|(a, b)| a.as_bytes().eq_ignore_ascii_case(b))
    }
}

fn is_within(name: &str, target: &str) -> bool {
    name.strip_prefix(target).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
}

/// For keys, channels and databases, none stands for all.
#[derive(Clone)]
pub struct Selector {
    /// The last rule that covers a command decides, and this decides if none does.
    allows_other_commands: bool,
    commands: Vec<CommandRule>,
    keys: Option<Vec<(Vec<u8>, Rights)>>,
    channels: Option<Vec<Vec<u8>>>,
    databases: Option<BTreeSet<u32>>,
}

impl Selector {
    pub(crate) fn new(dialect: Dialect<'_>) -> Selector {
        Selector {
            allows_other_commands: false,
            commands: Vec::new(),
            keys: Some(Vec::new()),
            channels: (!dialect.starts_with_all_channels).then(Vec::new),
            databases: None,
        }
    }

    pub(crate) fn apply(&mut self, rule: &[u8], dialect: Dialect<'_>) -> Result<(), Fault> {
        match &*rule.to_ascii_lowercase() {
            _ if !is_word(rule) => return Err(Fault::Syntax),
            b"allkeys" | b"~*" => self.keys = None,
            b"resetkeys" => self.keys = Some(Vec::new()),
            b"allchannels" | b"&*" => self.channels = None,
            b"resetchannels" => self.channels = Some(Vec::new()),
            b"alldbs" => self.databases = None,
            b"resetdbs" => self.databases = Some(BTreeSet::new()),
            b"allcommands" | b"+@all" => {
                (self.allows_other_commands, self.commands) = (true, Vec::new())
            }
            b"nocommands" | b"-@all" => {
                (self.allows_other_commands, self.commands) = (false, Vec::new())
            }
            [b'd', b'b', b'=', list @ ..] => {
                let number = |text| parse_i64(text).ok_or(Fault::Syntax);
                let id = |number| i32::try_from(number).ok().and_then(|it| it.try_into().ok());
                let ids = list
                    .split(|&byte| byte == b',')
                    .map(|it| id(number(it)?).ok_or(Fault::Database));
                self.databases = Some(ids.collect::<Result<_, _>>()?);
            }
            [b'~' | b'%', ..] => self.add_keys(rule)?,
            [b'&', ..] => {
                let channels = self.channels.as_mut().ok_or(Fault::AfterAllChannels)?;
                if !channels.iter().any(|known| *known == rule[1..]) {
                    channels.push(rule[1..].to_vec());
                }
            }
            [sign @ (b'+' | b'-'), target @ ..] => {
                let target = str::from_utf8(target).or(Err(Fault::UnknownCommand))?;
                self.add_commands(*sign == b'+', target, dialect)?
            }
            _ => return Err(Fault::Syntax),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Result<(), Fault> {
        let keys = self.keys.as_mut().ok_or(Fault::AfterAllKeys)?;
        let mut parts = rule.splitn(2, |&byte| byte == b'~');
        let rights = match &*parts.next().unwrap_or_default().to_ascii_uppercase() {
            b"" | b"%RW" | b"%WR" => Rights::BOTH,
            b"%R" => Rights::READ,
            b"%W" => Rights::WRITE,
            _ => return Err(Fault::Syntax),
        };
        let pattern = parts.next().unwrap_or_default();
        match keys.iter_mut().find(|(known, _)| known == pattern) {
            Some((_, known)) if *known != rights => *known = Rights::BOTH,
            Some(_) => {}
            None => keys.push((pattern.to_vec(), rights)),
        }
        Ok(())
    }

    fn add_commands(
        &mut self,
        allows: bool,
        target: &str,
        dialect: Dialect<'_>,
    ) -> Result<(), Fault> {
        let mut category = Categories::empty();
        match (target.strip_prefix('@'), target.rsplit_once('|')) {
            (Some(name), _) => {
                category =
                    Categories::from_name(&name.to_uppercase()).ok_or(Fault::UnknownCommand)?
            }
            _ if dialect.knows(target) => {}
            (_, Some((command, argument))) if allows && dialect.knows(command) => match () {
                _ if command.contains('|') => return Err(Fault::ArgumentOfSubcommand),
                _ if argument.is_empty() => return Err(Fault::Syntax),
                _ if dialect.has_subcommands(command) => return Err(Fault::UnknownCommand),
                _ => {}
            },
            _ => return Err(Fault::UnknownCommand),
        }
        self.commands.retain(|earlier| !is_within(&earlier.target, target));
        self.commands.push(CommandRule { allows, target: target.to_owned(), category });
        Ok(())
    }

    pub(crate) fn is_unrestricted(&self) -> bool {
        self.allows_other_commands
            && self.commands.iter().all(|rule| rule.allows)
            && (&self.keys, &self.channels, &self.databases) == (&None, &None, &None)
    }

    pub(crate) fn check(
        &self,
        spec: &Spec,
        request: Request<'_>,
        db: DbIndex,
    ) -> Result<(), Denial> {
        let deny = |reason, at: Option<usize>| {
            at.map_or(Ok(()), |position| Err(Denial { reason, position }))
        };
        if let Some(databases) = &self.databases {
            let permitted = |number| databases.contains(&(number as u32));
            deny(Reason::Database, reach::find_database(spec, request, db, permitted))?;
        }
        let is_allowed = self.allows(spec, request.get(1));
        deny(Reason::Command, (!is_allowed && !spec.flags.contains(Flags::NO_AUTH)).then_some(0))?;
        if let Some(patterns) = &self.keys {
            let permitted = |key: &[u8], asked| {
                patterns.iter().any(|(it, rights)| rights.cover(asked) && glob::matches(it, key))
            };
            deny(Reason::Key, reach::find_key(spec, request, permitted))?;
            let reads_all =
                || patterns.iter().any(|(pattern, rights)| rights.read && pattern == b"*");
            deny(Reason::Lookup, reach::find_lookup(spec, request).filter(|_| !reads_all()))?;
        }
        let permitted = |name: &[u8], is_pattern| self.permits_channel(name, is_pattern);
        deny(Reason::Channel, reach::find_channel(spec, request, permitted))
    }

    pub(crate) fn may_read_key(&self, db: DbIndex, key: &[u8]) -> bool {
        let covers = |(it, rights): &(Vec<u8>, Rights)| rights.read && glob::matches(it, key);
        self.has_database(db)
            && self.keys.as_ref().is_none_or(|patterns| patterns.iter().any(covers))
    }

    fn allows(&self, spec: &Spec, first_argument: Option<&[u8]>) -> bool {
        let last_rule = self.commands.iter().rev().find(|rule| rule.covers(spec, first_argument));
        last_rule.map_or(self.allows_other_commands, |rule| rule.allows)
    }

    pub(crate) fn may_show(&self, spec: &Spec, db: DbIndex, key: Option<&[u8]>) -> bool {
        key.map_or_else(|| self.has_database(db), |key| self.may_read_key(db, key))
            && self.allows(spec, None)
    }

    fn has_database(&self, db: DbIndex) -> bool {
        let has = |all: &BTreeSet<u32>| db.number().is_some_and(|it| all.contains(&(it as u32)));
        self.databases.as_ref().is_none_or(has)
    }

    /// A pattern is permitted only if it is spelt as one of the selector's.
    pub(crate) fn permits_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        let covers =
            |known: &Vec<u8>| if is_pattern { known == name } else { glob::matches(known, name) };
        self.channels.as_ref().is_none_or(|patterns| patterns.iter().any(covers))
    }

    /// Its `commands`, `keys`, `channels` and `databases`, as `ACL GETUSER` gives them.
    pub fn fields(&self) -> [(&'static str, Vec<u8>); 4] {
        let sign = |allows| if allows { '+' } else { '-' };
        let mut commands = format!("{}@all", sign(self.allows_other_commands));
        commands
            .extend(self.commands.iter().map(|it| format!(" {}{}", sign(it.allows), it.target)));
        let key = |(pattern, rights): &(Vec<u8>, Rights)| match *rights {
            Rights::READ => [b"%R~", &pattern[..]].concat(),
            Rights::WRITE => [b"%W~", &pattern[..]].concat(),
            // Plain `~*` would swallow its neighbours when it is read again.
            _ if pattern == b"*" => b"%RW~*".to_vec(),
            _ => [b"~", &pattern[..]].concat(),
        };
        let channel = |pattern: &Vec<u8>| [b"&", &pattern[..]].concat();
        let databases = match &self.databases {
            None => "alldbs".to_owned(),
            Some(ids) if ids.is_empty() => String::new(),
            Some(ids) => format!("db={}", Vec::from_iter(ids.iter().map(u32::to_string)).join(",")),
        };
        let keys = self.keys.as_ref().map(|all| Vec::from_iter(all.iter().map(key)).join(&b' '));
        let channels =
            self.channels.as_ref().map(|all| Vec::from_iter(all.iter().map(channel)).join(&b' '));
        [
            ("commands", commands.into()),
            ("keys", keys.unwrap_or(b"~*".into())),
            ("channels", channels.unwrap_or(b"&*".into())),
            ("databases", databases.into()),
        ]
    }

    pub(crate) fn describe(&self) -> Vec<u8> {
        let [commands, keys, channels, databases] = self.fields().map(|(_, text)| text);
        let reset: &[u8] = if self.channels.is_some() { b"resetchannels" } else { b"" };
        let databases: &[u8] = if databases.is_empty() { b"resetdbs" } else { &databases };
        let parts = [&keys, reset, &channels, databases, &commands];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(&b' ')
    }
}
