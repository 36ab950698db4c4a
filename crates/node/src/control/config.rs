//! `CONFIG`.

use std::collections::BTreeSet;
use std::sync::Arc;

use commands::{Args, Error, Flags as F, Result, glob};
use parking_lot::Mutex;
use tracing::warn;
use wire::Reply;

use super::{Context, ControlCommand as C, help};
use crate::Settings;
use crate::access::{ConfiguredUsers, Occasion};
use crate::settings::{ALIASES, Change, Setting, file};

const ADMIN: &[F] = &[F::ADMIN, F::NOSCRIPT, F::LOADING, F::STALE];

pub(super) const COMMANDS: &[C] = &[
    C::container("config", "Commands about this node's settings."),
    C::new("config|get", -3, get, "Gives the settings whose names match.").flags(ADMIN),
    C::new("config|help", 2, help, "Lists the subcommands.").flags(&[F::LOADING, F::STALE]),
    C::new("config|resetstat", 2, resetstat, "Sets the counts in INFO back to zero.").flags(ADMIN),
    C::new(
        "config|rewrite",
        2,
        rewrite,
        "Writes what CONFIG SET has changed into the settings file.",
    )
    .flags(ADMIN)
    .difference("Values from flags and variables are not written, nor are users."),
    C::new("config|set", -4, set, "Changes settings on this node, all or none.").flags(ADMIN),
];

/// CONFIG GET pattern [pattern ...]
fn get(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    let (settings, patterns) =
        (context.node.settings(), Vec::from_iter(args.map(<[u8]>::to_ascii_lowercase)));
    let names = Setting::all().map(|setting| setting.name);
    let all = names
        .chain(ALIASES.iter().map(|&(alias, _)| alias))
        .filter_map(|name| Some((name, (Setting::named(name)?.show)(&settings))));
    let found = Vec::from_iter(
        all.filter(|(name, _)| patterns.iter().any(|p| glob::matches(p, name.as_bytes()))),
    );
    out.map(found.len());
    for (name, value) in found {
        out.bulk(name);
        out.bulk(value);
    }
    Ok(())
}

/// CONFIG SET name value [name value ...]
fn set(context: &mut Context, args: &mut Args, out: &mut Reply) -> Result {
    if !args.len().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    }
    let mut current = context.node.settings.lock();
    let (mut next, mut seen) = (Settings::clone(&current), BTreeSet::new());
    let mut password = None;
    while let (Some(word), Some(value)) = (args.next(), args.next()) {
        let name = String::from_utf8_lossy(word).to_lowercase();
        let result = match Setting::named(&name) {
            None => {
                return Err(Error::quoting(
                    "ERR Unknown option or number of arguments for CONFIG SET - '",
                    word,
                    "'",
                ));
            }
            Some(setting) if !seen.insert(setting.name) => Err("duplicate parameter".to_owned()),
            Some(setting) if setting.change != Change::AtStart => {
                let text = String::from_utf8_lossy(value);
                next.changes.insert(setting.name, text.to_string());
                (setting.set)(&mut next, &text).and_then(|()| next.check())
            }
            _ => Err("can't set immutable config".to_owned()),
        };
        let failure = |why| {
            Error::quoting(
                "ERR CONFIG SET failed (possibly related to argument '",
                word,
                &format!("') - {why}"),
            )
        };
        result.map_err(failure)?;
        if name == "requirepass" {
            context.check_errand()?;
            password = Some(ConfiguredUsers::of_password(value));
        }
    }
    if let Some(name) = seen.iter().find(|name| name.starts_with("tls-")) {
        context.node.host.load_certificates(&next).map_err(|why| {
            format!("ERR CONFIG SET failed (possibly related to argument '{name}') - {why}")
        })?;
    }
    next.without_effect(&current).iter().for_each(|line| warn!("{line}"));
    let has_new_classes = next.notify_keyspace_events != current.notify_keyspace_events;
    context.node.host.settings_changed(&next);
    *current = Arc::new(next);
    drop(current);
    // Commands keep this figure current only while there is a limit.
    context.node.group.keyspace.used_bytes();
    context.node.rank_keys(&context.node.settings());
    if has_new_classes {
        context.node.channels.handle_new_classes(context.node);
    }
    context.node.tracking.enforce_limit(context.node);
    context.changed_node = true;
    if let Some(password) = password {
        return context.finish_errand(Occasion::Change, &password, out);
    }
    out.ok();
    Ok(())
}

/// CONFIG REWRITE
fn rewrite(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    // Else a rewrite on another worker could put older values over these.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let (host, settings) = (&context.node.host, context.node.settings());
    let path = settings
        .file
        .as_ref()
        .ok_or(Error::new("ERR The server is running without a config file"))?;
    host.read_file(path)
        .and_then(|text| host.replace_file(path, &file::rewrite(&text, &settings.changes)))
        .map_err(|error| format!("ERR Rewriting config file: {error}"))?;
    out.ok();
    Ok(())
}

/// CONFIG RESETSTAT
fn resetstat(context: &mut Context, _: &mut Args, out: &mut Reply) -> Result {
    context.node.posts.iter().for_each(|post| *post.stats.lock() = Default::default());
    context.node.diagnosis.counts.reset();
    context.node.group.keyspace.sizing.reset_counts();
    context.node.access.denials.lock().reset_totals();
    out.ok();
    Ok(())
}
