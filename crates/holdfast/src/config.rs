//! Settings from a file, then from `HOLDFAST_*` variables, then from flags.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgMatches};
use commands::glob;
use node::settings::{ALIASES, Change, Setting, file};
use node::{ConfiguredUsers, Settings};

use crate::small_file;

const MAX_INCLUDE_DEPTH: usize = 16;

/// One flag for each setting. Those without effect are hidden, and only spare a command line that
/// was made for Valkey from being edited.
pub fn flags() -> impl Iterator<Item = Arg> {
    Setting::all().map(|setting| {
        let default = if setting.default.is_empty() {
            String::new()
        } else {
            format!(" [default: {}]", setting.default)
        };
        let flag = Arg::new(setting.name)
            .long(setting.name)
            .aliases(ALIASES.iter().filter(|(_, name)| *name == setting.name).map(|(old, _)| *old))
            .value_name(setting.value_name.trim_end_matches('.'))
            .env(format!("HOLDFAST_{}", setting.name.to_uppercase().replace('-', "_")))
            .hide_env_values(true)
            .hide(matches!(setting.change, Change::Ignored | Change::Fixed))
            .allow_negative_numbers(true)
            .help_heading("Settings")
            .help(format!("{}{default}", setting.doc()));
        match setting.value_name {
            "yes|no" => flag.num_args(0..=1).default_missing_value("yes"),
            list if list.ends_with("...") => flag.num_args(1..),
            _ => flag,
        }
    })
}

pub fn settings(file: Option<&Path>, matches: &ArgMatches) -> Result<Settings> {
    let mut settings = Settings::default();
    if let Some(path) = file {
        read(path, &mut Vec::new(), &mut settings)?;
        settings.file = Some(std::path::absolute(path)?);
    }
    for setting in Setting::all() {
        if let Some(words) = matches.get_many::<String>(setting.name) {
            set(setting, &Vec::from_iter(words.map(String::as_str)).join(" "), &mut settings)?;
        }
    }
    settings.check().map_err(|why| anyhow!(why))?;
    settings.users = users(&settings)?;
    Ok(settings)
}

fn users(settings: &Settings) -> Result<ConfiguredUsers> {
    let read =
        |path| small_file::read(path).with_context(|| format!("aclfile: cannot read {path:?}"));
    let text = settings.aclfile.as_deref().map(read).transpose()?;
    ConfiguredUsers::of(settings, text.as_deref()).map_err(|why| anyhow!(why))
}

/// `holdfast config check`. Variables count, as they would at a start.
pub fn check(path: &Path) -> Result<()> {
    let variables =
        clap::Command::new("holdfast").args(flags()).try_get_matches_from(["holdfast"])?;
    let settings = settings(Some(path), &variables)?;
    crate::tls::Certificates::default().load(&settings)?;
    for line in settings.without_effect(&Settings::default()) {
        println!("{line}");
    }
    println!("{path:?} is valid");
    Ok(())
}

/// `open` has the files that include this one.
fn read(path: &Path, open: &mut Vec<PathBuf>, settings: &mut Settings) -> Result<()> {
    let text = small_file::read(path)
        .with_context(|| format!("cannot read the settings file {path:?}"))?;
    // A pipe has no such name.
    let identity = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    ensure!(!open.contains(&identity), "{path:?} includes itself");
    ensure!(
        open.len() < MAX_INCLUDE_DEPTH,
        "includes are nested more than {MAX_INCLUDE_DEPTH} deep"
    );
    open.push(identity);
    for (number, line) in file::lines(&text).enumerate() {
        let mut apply = || match &file::words(line).map_err(|why| anyhow!(why))?[..] {
            [] => Ok(()),
            [name, values @ ..] if name.eq_ignore_ascii_case(file::INCLUDE) => {
                let [pattern] = values else { bail!("include: expected one path") };
                included(path, Path::new(pattern))?
                    .iter()
                    .try_for_each(|it| read(it, open, settings))
            }
            [name, values @ ..] => directive(name, values, settings),
        };
        apply().with_context(|| format!("{path:?}, line {}", number + 1))?;
    }
    open.pop();
    Ok(())
}

/// The files that `pattern` names, in order: from the working directory as in Valkey, or else from
/// the folder of the file that includes them.
fn included(includer: &Path, pattern: &Path) -> Result<Vec<PathBuf>> {
    let places = [pattern.to_owned(), includer.with_file_name(pattern)];
    let name = pattern.file_name().unwrap_or_default().as_encoded_bytes();
    if !name.iter().any(|byte| b"*?[".contains(byte)) {
        return Ok(vec![places.into_iter().find(|it| it.exists()).unwrap_or(pattern.to_owned())]);
    }
    let folders = places.map(|place| place.with_file_name("."));
    ensure!(folders.iter().any(|it| it.is_dir()), "include: there is no folder for {pattern:?}");
    for folder in folders.iter().filter(|folder| folder.is_dir()) {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.with_context(|| format!("include: cannot list {folder:?}"))?;
        entries.retain(|entry| {
            let found = entry.file_name().into_encoded_bytes();
            !found.starts_with(b".") && glob::matches(name, &found)
        });
        entries.sort_by_key(fs::DirEntry::file_name);
        if !entries.is_empty() {
            return Ok(entries.iter().map(fs::DirEntry::path).collect());
        }
    }
    Ok(Vec::new())
}

fn directive(name: &str, values: &[String], settings: &mut Settings) -> Result<()> {
    let setting = Setting::named(name).with_context(|| match file::suggestion(name) {
        Some(meant) => format!("there is no setting {name:?}; did you mean {meant}?"),
        None => format!("there is no setting {name:?}; see holdfast --help"),
    })?;
    if values.is_empty() || (values.len() > 1 && !setting.value_name.ends_with("...")) {
        bail!(
            "{}: expected one value; put quotes around one with spaces, and comments on their own line",
            setting.name
        );
    }
    if setting.name == "user" {
        settings.user.0.push(values.to_vec());
        return Ok(());
    }
    set(setting, &values.join(" "), settings)
}

fn set(setting: &Setting, text: &str, settings: &mut Settings) -> Result<()> {
    let shown =
        if setting.name == "user" || setting.name.ends_with("-pass") { "(hidden)" } else { text };
    (setting.set)(settings, text).map_err(|why| anyhow!("{} {shown:?}: {why}", setting.name))
}
