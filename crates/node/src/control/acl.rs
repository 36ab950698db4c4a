//! `ACL`. Changes run at the leader, and the rest go by this node's copy of the users.

use acl::{DEFAULT_USER, Selector, User};
use commands::{Args, Categories, Command, Error, Flags as F, Result};
use keyspace::Db;
use wire::{Batch, Reply};

use super::{Action, Context, Control, help};
use crate::access::{Account, ConfiguredUsers, Occasion, Standing, store};
use crate::{Node, Settings};

/// Changes the stored users, with every lock.
pub(crate) type UserChange = fn(&Node, &mut Db<'_>, &mut Args<'_>, &mut Reply<'_>) -> Result;

const ANYONE: &[F] = &[F::NOSCRIPT, F::LOADING, F::STALE];

const fn local(
    name: &'static str,
    arity: i32,
    run: Control,
    summary: &'static str,
) -> Command<Action> {
    Command::new(name, arity, Action::Control(run), summary).flags(ANYONE)
}

const fn admin(
    name: &'static str,
    arity: i32,
    run: Control,
    summary: &'static str,
) -> Command<Action> {
    local(name, arity, run, summary).flags(&[F::ADMIN])
}

const fn change(name: &'static str, run: UserChange, summary: &'static str) -> Command<Action> {
    let command = Command::new(name, -3, Action::Users(run), summary);
    command.flags(ANYONE).flags(&[F::ADMIN]).whole_keyspace().replicates()
}

const COMMANDS: &[Command<Action>] = &[
    Command::container("acl", "Commands about users and their permissions."),
    local("acl|cat", -2, cat, "Lists the categories, or the commands in one."),
    change("acl|deluser", deluser, "Deletes users, and closes their connections on every member."),
    admin("acl|dryrun", -4, dryrun, "Says whether a user may run a command."),
    local("acl|genpass", -2, genpass, "Gives a random password."),
    admin("acl|getuser", 3, getuser, "Describes a user."),
    Command::new("acl|help", 2, Action::Control(help), "Lists the subcommands.").flags(&[F::LOADING, F::STALE]),
    admin("acl|list", 2, list, "Gives every user's rules."),
    admin("acl|load", 2, load, "Replaces the group's users by those in this node's ACL file.").difference(
        "A file without the default user leaves that one as it is, so that it cannot open the server. It cannot be part of a transaction.",
    ),
    admin("acl|log", -2, log, "Gives what this node has lately refused, or forgets it.").difference(
        "What a script is refused is in the leader's log. A failed login's name is shown only if it is a user's, since it may be a password.",
    ),
    admin("acl|save", 2, save, "Writes the users to this node's ACL file.")
        .difference("Users are durable without it. It cannot be part of a transaction."),
    change("acl|setuser", setuser, "Creates or changes a user, for the whole group.").difference(
        "Turning a user off closes its other connections. In a transaction, the new rules hold from after EXEC. Errors do not repeat passwords.",
    ),
    admin("acl|users", 2, users, "Lists the users' names."),
    local("acl|whoami", 2, whoami, "Gives this connection's user."),
];

pub(super) fn commands() -> impl Iterator<Item = Command<Action>> {
    Command::family("server", Categories::empty(), COMMANDS)
}

/// ACL SETUSER name [rule ...]
fn setuser(node: &Node, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (name, dialect) = (args.bytes()?, node.access.dialect(&node.settings()));
    acl::check_name(name).map_err(|why| format!("ERR {why}"))?;
    store::change_user(db, name, |old| {
        if old.is_none() && node.access.users().accounts.len() >= store::MAX_USERS {
            return Err(store::TOO_MANY_USERS);
        }
        Ok(old.unwrap_or_else(|| User::new(dialect)).with(args, dialect)?)
    })?;
    node.access.refresh(node, db);
    out.ok();
    Ok(())
}

/// ACL DELUSER name [name ...]
fn deluser(node: &Node, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    if args.clone().any(|name| name == DEFAULT_USER) {
        return Err(Error::new("ERR The 'default' user cannot be removed"));
    }
    out.count(args.filter(|name| store::delete_user(db, name)).count());
    node.access.refresh(node, db);
    Ok(())
}

/// ACL CAT [category]
fn cat(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    match (args.next(), args.has_more()) {
        (None, _) => {
            out.bulks(Vec::from_iter(Categories::all().iter_names().map(|it| it.0.to_lowercase())))
        }
        (Some(name), false) => {
            let category = Categories::from_name(&String::from_utf8_lossy(name).to_uppercase())
                .ok_or_else(|| Error::quoting("ERR Unknown category '", name, "'"))?;
            let specs = context.node.commands.iter().map(|command| &command.spec);
            let members = specs.filter(|spec| spec.categories().contains(category));
            out.bulks(Vec::from_iter(members.map(|spec| spec.name)));
        }
        (Some(_), true) => return Err(args.bad_subcommand()),
    }
    Ok(())
}

/// ACL DRYRUN name command [argument ...]
fn dryrun(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let (name, users, table) = (args.bytes()?, context.node.access.users(), &context.node.commands);
    let account = users
        .accounts
        .get(name)
        .ok_or_else(|| Error::quoting("ERR User '", name, "' not found"))?;
    let (mut batch, command) = (Batch::default(), args.peek().unwrap_or_default());
    let request = batch.push(args);
    let number =
        table.resolve(request).map_err(|error| match error.text().starts_with(b"ERR unknown") {
            true => Error::quoting("ERR Command '", command, "' not found"),
            false => error,
        })?;
    let spec = &table.command(number).spec;
    match account.user.check(spec, request, context.session.db) {
        Ok(()) => out.ok(),
        Err(denial) => out.bulk(denial.in_full(name, spec, request)),
    }
    Ok(())
}

/// ACL GENPASS [bits]
fn genpass(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    const OUT_OF_RANGE: Error = Error::new(
        "ERR ACL GENPASS argument must be the number of bits for the output password, a positive \
         number up to 4096",
    );
    let bits = match args.len() {
        0 => 256,
        1 => Some(args.integer()?).filter(|bits| (1..=4096).contains(bits)).ok_or(OUT_OF_RANGE)?,
        _ => return Err(args.bad_subcommand()),
    };
    let mut digits = vec![0; (bits as usize).div_ceil(4)];
    context.node.host.fill_unguessably(&mut digits);
    out.bulk(Vec::from_iter(digits.iter().map(|byte| b"0123456789abcdef"[usize::from(byte % 16)])));
    Ok(())
}

/// ACL GETUSER name
fn getuser(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let users = context.node.access.users();
    let Some(Account { user, .. }) = users.accounts.get(args.bytes()?).map(|it| &**it) else {
        out.null();
        return Ok(());
    };
    let write = |selector: &Selector, out: &mut Reply| {
        for (name, text) in selector.fields() {
            out.bulk(name);
            out.bulk(text);
        }
    };
    let (root, others) = user.selectors().split_first().expect("a user has a selector");
    out.map(7);
    out.bulk("flags");
    out.set(user.flags().len());
    user.flags().iter().for_each(|flag| out.bulk(flag));
    out.bulk("passwords");
    out.bulks(user.passwords().iter().map(ToString::to_string));
    write(root, out);
    out.bulk("selectors");
    out.array(others.len());
    for selector in others {
        out.map(4);
        write(selector, out);
    }
    Ok(())
}

fn lines(node: &Node) -> Vec<Vec<u8>> {
    let line = |account: &Account| [b"user", &*account.name, &account.user.describe()].join(&b' ');
    node.access.users().accounts.values().map(|account| line(account)).collect()
}

/// ACL LIST
fn list(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.bulks(lines(context.node));
    Ok(())
}

/// ACL USERS
fn users(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.bulks(context.node.access.users().accounts.keys());
    Ok(())
}

/// ACL WHOAMI
fn whoami(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    out.bulk(&context.session.login.account.name);
    Ok(())
}

/// ACL LOG [count | RESET]
fn log(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let mut denials = context.node.access.denials.lock();
    match args.len() {
        0 => denials.write(10, context.node.wall_clock(), out),
        1 if args.keyword("reset") => {
            denials.clear();
            out.ok();
        }
        1 => denials.write(args.integer()?.max(0) as usize, context.node.wall_clock(), out),
        _ => return Err(args.bad_subcommand()),
    }
    Ok(())
}

fn acl_file<'a>(context: &Context, settings: &'a Settings) -> Result<&'a std::path::Path> {
    const NO_FILE: Error = Error::new(
        "ERR This instance is not configured to use an ACL file. Users that ACL SETUSER makes are \
         stored with the data.",
    );
    context.check_errand()?;
    settings.aclfile.as_deref().ok_or(NO_FILE)
}

/// ACL LOAD
fn load(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let settings = context.node.settings();
    let path = acl_file(context, &settings)?;
    let text = (context.node.host.read_file(path)).map_err(|error| {
        format!("ERR Error loading ACLs, opening file '{}': {error}", path.display())
    })?;
    let users = ConfiguredUsers::of(&settings, Some(&text)).map_err(|why| {
        format!("ERR {why}. WARNING: ACL errors detected, no change to the previously active ACL rules was performed")
    })?;
    context.finish_errand(Occasion::Load, &users, out)
}

/// ACL SAVE
fn save(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    let settings = context.node.settings();
    let path = acl_file(context, &settings)?;
    let text = [lines(context.node).join(&b'\n'), b"\n".to_vec()].concat();
    let failure = |why: String| {
        format!("ERR There was an error trying to save the ACLs to '{}': {why}", path.display())
    };
    let users = ConfiguredUsers::of(&settings, Some(&text)).map_err(failure)?;
    context.node.host.replace_file(path, &text).map_err(|error| failure(error.to_string()))?;
    context.finish_errand(Occasion::Save, &users, out)
}

impl Context<'_> {
    /// An errand has to be waited for, which a transaction cannot do. And the leader does not ask
    /// whose it is.
    pub(super) fn check_errand(&self) -> Result {
        match self.session.is_in_exec {
            true => Err(Error::new("ERR This change to the users cannot be part of a transaction")),
            false if self.session.login.standing != Standing::Admitted => {
                Err(Error::new("TRYAGAIN This node has yet to catch up with its group's users"))
            }
            false => Ok(()),
        }
    }

    pub(super) fn finish_errand(
        &mut self,
        occasion: Occasion,
        users: &ConfiguredUsers,
        out: &mut Reply,
    ) -> Result {
        self.finish_later(out, self.node.access.send_errand(self.node, occasion, users))
    }
}
