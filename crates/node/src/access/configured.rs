//! The users in a node's settings and ACL file, and how they change the group's.
//!
//! The store remembers what each member's files said. A start applies only the difference, so it
//! undoes no command, and a password that is no longer mentioned stays in force.

use std::collections::{BTreeMap, BTreeSet};

use acl::{DEFAULT_USER, Dialect, PasswordHash, User};
use commands::Error;
use consensus::NodeId;
use keyspace::Db;
use tracing::{info, warn};
use wire::Request;

use super::{Access, store};
use crate::settings::Secret;
use crate::{Node, Settings, control};

/// For each name, the rules that make it what the files say. Passwords are hashed.
#[derive(Clone, Default)]
pub struct ConfiguredUsers(BTreeMap<Vec<u8>, Vec<u8>>);

/// What an errand is for. It is the first word of its request, and a record is the second.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// Apply what has changed in the files.
    Start,
    /// Make the users those of the files.
    Load,
    /// The files have been written from the users.
    Save,
    /// Apply rules that are in no file.
    Change,
}

impl ConfiguredUsers {
    /// From `requirepass`, and from the `user` directives or the text of the `aclfile`.
    pub fn of(settings: &Settings, acl_file: Option<&[u8]>) -> Result<ConfiguredUsers, String> {
        let access = Access::new(&control::command_table());
        let dialect = access.dialect(settings);
        let users = match (acl_file, &settings.aclfile) {
            (Some(_), _) if !settings.user.0.is_empty() => {
                return Err(
                    "users are defined both by aclfile and by user; keep one of the two".into()
                );
            }
            (Some(text), Some(path)) => acl::parse_file(text, dialect)
                .map_err(|error| format!("{}:{error}", path.display()))?,
            _ => settings.user.users(dialect)?,
        };
        if users.keys().filter(|name| *name != DEFAULT_USER).count() >= store::MAX_USERS {
            return Err(format!("a group may have {} users", store::MAX_USERS));
        }
        let is_guarded = users.get(DEFAULT_USER).is_some_and(|user| !user.takes_any_password());
        let described =
            |(name, user): (_, User)| (name, [b"reset ", &user.describe()[..]].concat());
        let mut all = BTreeMap::from_iter(users.into_iter().map(described));
        if let Some(Secret(password)) = settings.requirepass.as_ref().filter(|_| !is_guarded) {
            let rules: &mut Vec<u8> = all.entry(DEFAULT_USER.to_vec()).or_default();
            rules.extend(password_rules(password.as_bytes()));
        }
        Ok(ConfiguredUsers(all))
    }

    /// Only the default user's password, which may be empty for none.
    pub(crate) fn of_password(password: &[u8]) -> ConfiguredUsers {
        ConfiguredUsers(BTreeMap::from([(DEFAULT_USER.to_vec(), password_rules(password))]))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A line for each user: its name, a space and its rules.
    pub(crate) fn record(&self) -> Vec<u8> {
        self.0.iter().flat_map(|(name, rules)| [name, &b" "[..], rules, b"\n"].concat()).collect()
    }
}

fn password_rules(password: &[u8]) -> Vec<u8> {
    let hash = (!password.is_empty()).then(|| PasswordHash::of(password));
    hash.map_or(" nopass".to_owned(), |hash| format!(" resetpass #{hash}")).into_bytes()
}

fn lines(record: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let lines = record.split(|&byte| byte == b'\n');
    lines.filter_map(|line| Some(line.split_at(line.iter().position(|&byte| byte == b' ')?)))
}

/// On the leader, with every lock.
pub(crate) fn run_errand(
    node: &Node,
    origin: NodeId,
    request: Request<'_>,
    db: &mut Db<'_>,
) -> Result<(), Error> {
    use Occasion::{Change, Load, Save, Start};
    let is_it = |occasion: &Occasion| request.get(0) == Some(&[*occasion as u8]);
    let occasion = [Start, Load, Save, Change].into_iter().find(is_it).ok_or(Error::SYNTAX)?;
    let record = request.get(1).ok_or(Error::SYNTAX)?;
    let own = store::configured(db, origin);
    let applied = match (occasion, &own) {
        (Start, Some(own)) => vec![own.clone()],
        // A new member brings nothing new with a copy of another's files.
        (Start, None) => store::configured_anywhere(db),
        (Save, _) => vec![record.to_vec()],
        (Load | Change, _) => Vec::new(),
    };
    let applied = BTreeSet::from_iter(applied.iter().flat_map(|record| lines(record)));
    let former = match occasion {
        Start => {
            Vec::from_iter(own.iter().flat_map(|own| lines(own)).map(|(name, _)| name.to_vec()))
        }
        Load => store::users(db).into_iter().map(|(name, _)| name).collect(),
        Save | Change => Vec::new(),
    };
    let kept = BTreeSet::from_iter(lines(record).map(|(name, _)| name));
    for name in former.iter().filter(|name| !kept.contains(&name[..])) {
        if name == DEFAULT_USER {
            warn!("the settings of {origin} do not define the default user, which stays as it is");
        } else if store::delete_user(db, name) {
            info!("the settings of {origin} delete the user {}", name.escape_ascii());
        }
    }
    let result =
        lines(record).filter(|line| !applied.contains(line)).try_for_each(|(name, rules)| {
            store::change_user(db, name, |old| {
                let old = old.unwrap_or_else(|| User::new(Dialect::DESCRIBED));
                let had_password = !old.passwords().is_empty();
                let new = old.with(rules.split(|&byte| byte == b' '), Dialect::DESCRIBED)?;
                if had_password && new.takes_any_password() {
                    warn!(
                        "the settings of {origin} let {} in without a password",
                        name.escape_ascii()
                    );
                }
                Ok(new)
            })
        });
    if occasion != Change {
        store::set_configured(db, origin, record);
    }
    node.access.refresh(node, db);
    result
}
