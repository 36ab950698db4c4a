//! A user, and the rules that change one.

use commands::{Error, Spec};
use keyspace::DbIndex;
use wire::Request;

use crate::{Denial, Dialect, PasswordHash, Selector};

/// Who a client is until it logs in as another.
pub const DEFAULT_USER: &[u8] = b"default";

const MAX_NAME_BYTES: usize = 1024;
/// Each new rule is compared with the others, and so is each request.
const MAX_RULES: usize = 10_000;
const MAX_DESCRIPTION_BYTES: usize = 1 << 20;

/// What is wrong with a rule. Where Valkey has a text, it is that one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    UnknownCommand,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not \
         have any effect. Try 'resetkeys' to start with an empty list of patterns"
    )]
    AfterAllKeys,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does \
         not have any effect. Try 'resetchannels' to start with an empty list of channels"
    )]
    AfterAllChannels,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal \
         characters"
    )]
    BadHash,
    #[error("Allowing first-arg of a subcommand is not supported")]
    ArgumentOfSubcommand,
    #[error("The provided database ID is out of range")]
    Database,
    #[error("Unmatched parenthesis in acl selector")]
    Unmatched,
    #[error("A user may have 10,000 rules, of 1 MiB in all")]
    TooBig,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleError {
    pub fault: Fault,
    /// The rule, without any password in it.
    pub rule: Vec<u8>,
}

impl RuleError {
    fn new(fault: Fault, rule: &[u8]) -> RuleError {
        let starts_secret = |at: &usize| {
            b"><#!".contains(&rule[*at]) && (*at == 0 || b"( ".contains(&rule[at - 1]))
        };
        let rule = match (0..rule.len()).find(starts_secret) {
            Some(at) => [&rule[..=at], b"(redacted)"].concat(),
            None => rule.to_vec(),
        };
        RuleError { fault, rule }
    }
}

impl From<RuleError> for Error {
    fn from(RuleError { fault, rule }: RuleError) -> Error {
        match fault {
            Fault::Unmatched => Error::quoting(&format!("ERR {fault} starting at '"), &rule, "'."),
            Fault::TooBig => format!("ERR {fault}").into(),
            _ => {
                Error::quoting("ERR Error in ACL SETUSER modifier '", &rule, &format!("': {fault}"))
            }
        }
    }
}

/// Whether it survives being written between spaces.
pub(crate) fn is_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| matches!(byte, 0 | b'\t'..=b'\r' | b' '))
}

/// The error says what is wrong with a user's name.
pub fn check_name(name: &[u8]) -> Result<(), &'static str> {
    match name.len() {
        _ if !is_word(name) => Err("Usernames can't contain spaces or null characters"),
        1..=MAX_NAME_BYTES => Ok(()),
        _ => Err("Usernames must have from 1 to 1024 bytes"),
    }
}

#[derive(Clone)]
pub struct User {
    is_enabled: bool,
    takes_any_password: bool,
    /// It is only shown: payloads are always checked.
    skips_sanitizing: bool,
    passwords: Vec<PasswordHash>,
    /// The first is the one that rules outside parentheses change.
    selectors: Vec<Selector>,
}

impl User {
    /// One that is off, and may do nothing.
    pub fn new(dialect: Dialect<'_>) -> User {
        User {
            is_enabled: false,
            takes_any_password: false,
            skips_sanitizing: false,
            passwords: Vec::new(),
            selectors: vec![Selector::new(dialect)],
        }
    }

    /// The default user of a new group.
    pub fn open() -> User {
        User::described(b"on nopass ~* &* +@all").expect("the rules are valid")
    }

    /// The reverse of [`User::describe`].
    pub fn described(text: &[u8]) -> Result<User, RuleError> {
        User::new(Dialect::DESCRIBED).with(text.split(|&byte| byte == b' '), Dialect::DESCRIBED)
    }

    /// Applies `rules` in order. A selector may be spread over several of them.
    pub fn with<'a>(
        mut self,
        rules: impl IntoIterator<Item = &'a [u8]>,
        dialect: Dialect<'_>,
    ) -> Result<User, RuleError> {
        let is_too_big = |text: &[u8]| {
            text.len() > MAX_DESCRIPTION_BYTES
                || text.split(|&byte| byte == b' ').count() > MAX_RULES
        };
        let rules = Vec::from_iter(rules.into_iter().take(MAX_RULES + 1));
        if rules.iter().any(|rule| is_too_big(rule)) || is_too_big(&rules.join(&b' ')) {
            return Err(RuleError::new(Fault::TooBig, b""));
        }
        let mut rest = &rules[..];
        while let [first, ..] = rest {
            let last = match first.starts_with(b"(") {
                true => rest.iter().position(|word| word.ends_with(b")")),
                false => Some(0),
            };
            let words;
            (words, rest) =
                rest.split_at(last.ok_or_else(|| RuleError::new(Fault::Unmatched, first))? + 1);
            let rule = words.join(&b' ');
            self.apply(&rule, dialect).map_err(|fault| RuleError::new(fault, &rule))?;
        }
        match is_too_big(&self.describe()) {
            true => Err(RuleError::new(Fault::TooBig, b"")),
            false => Ok(self),
        }
    }

    fn apply(&mut self, rule: &[u8], dialect: Dialect<'_>) -> Result<(), Fault> {
        let hash = || match rule[0] {
            b'>' | b'<' => Ok(PasswordHash::of(&rule[1..])),
            _ => PasswordHash::parse(&rule[1..]).ok_or(Fault::BadHash),
        };
        match &*rule.to_ascii_lowercase() {
            b"" => {}
            b"on" => self.is_enabled = true,
            b"off" => self.is_enabled = false,
            b"sanitize-payload" => self.skips_sanitizing = false,
            b"skip-sanitize-payload" => self.skips_sanitizing = true,
            b"nopass" => (self.takes_any_password, self.passwords) = (true, Vec::new()),
            b"resetpass" => (self.takes_any_password, self.passwords) = (false, Vec::new()),
            b"clearselectors" => self.selectors.truncate(1),
            b"reset" => *self = User::new(dialect),
            [b'>' | b'#', ..] => {
                let hash = hash()?;
                self.passwords.extend((!self.passwords.contains(&hash)).then_some(hash));
                self.takes_any_password = false;
            }
            [b'<' | b'!', ..] => {
                let hash = hash()?;
                let at = self.passwords.iter().position(|known| *known == hash);
                self.passwords.remove(at.ok_or(Fault::NoSuchPassword)?);
            }
            [b'(', .., b')'] => {
                let mut selector = Selector::new(dialect);
                let rules = rule[1..rule.len() - 1].split(u8::is_ascii_whitespace);
                for rule in rules.filter(|rule| !rule.is_empty()) {
                    // Described, it would seem to close the selector.
                    if rule.ends_with(b")") {
                        return Err(Fault::Syntax);
                    }
                    selector.apply(rule, dialect)?;
                }
                self.selectors.push(selector);
            }
            _ => self.selectors[0].apply(rule, dialect)?,
        }
        Ok(())
    }

    /// The rules that make it, with hashes for passwords.
    pub fn describe(&self) -> Vec<u8> {
        let mut words = Vec::from_iter(self.flags().into_iter().map(Vec::from));
        words.extend(self.passwords.iter().map(|hash| format!("#{hash}").into_bytes()));
        words.push(self.selectors[0].describe());
        words
            .extend(self.selectors[1..].iter().map(|it| [b"(", &it.describe()[..], b")"].concat()));
        words.join(&b' ')
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        let payloads =
            if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        [state]
            .into_iter()
            .chain(self.takes_any_password.then_some("nopass"))
            .chain([payloads])
            .collect()
    }

    pub fn passwords(&self) -> &[PasswordHash] {
        &self.passwords
    }

    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    pub fn takes_any_password(&self) -> bool {
        self.takes_any_password
    }

    /// Every hash is compared, so that the time does not tell which one matched.
    pub fn accepts(&self, password: PasswordHash) -> bool {
        let is_known =
            self.passwords.iter().fold(false, |found, known| found | (*known == password));
        self.is_enabled & (self.takes_any_password | is_known)
    }

    /// Whether [`User::check`] can never fail.
    pub fn is_unrestricted(&self) -> bool {
        self.selectors.iter().any(Selector::is_unrestricted)
    }

    /// `db` is the selected database.
    pub fn check(&self, spec: &Spec, request: Request<'_>, db: DbIndex) -> Result<(), Denial> {
        let mut closest = None;
        for selector in &self.selectors {
            match selector.check(spec, request, db) {
                Ok(()) => return Ok(()),
                Err(denial) => closest = closest.max(Some(denial)),
            }
        }
        Err(closest.expect("a user has a selector"))
    }

    /// By its rules for keys and databases, whatever commands it may run.
    pub fn may_read_key(&self, db: DbIndex, key: &[u8]) -> bool {
        self.selectors.iter().any(|selector| selector.may_read_key(db, key))
    }

    /// Whether a command that names no key may show this one, or with none, speak of the database.
    pub fn may_show(&self, spec: &Spec, db: DbIndex, key: Option<&[u8]>) -> bool {
        self.selectors.iter().any(|selector| selector.may_show(spec, db, key))
    }

    pub fn permits_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        self.selectors.iter().any(|selector| selector.permits_channel(name, is_pattern))
    }
}
