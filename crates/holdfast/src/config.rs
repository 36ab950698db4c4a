//! Settings from a file, then from `HOLDFAST_*` variables, then from flags.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgMatches};
use node::settings::{ALIASES, SETTINGS, Setting};
use node::{ConfiguredUsers, Settings};

use crate::small_file;

/// One flag for each setting.
pub fn flags() -> impl Iterator<Item = Arg> {
    SETTINGS.iter().map(|setting| {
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
        let text = std::fs::read(path)
            .with_context(|| format!("cannot read the settings file {path:?}"))?;
        let lines =
            text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).split(|&byte| byte == b'\n');
        for (number, line) in lines.enumerate() {
            directive(line, &mut settings)
                .with_context(|| format!("{path:?}, line {}", number + 1))?;
        }
    }
    for setting in SETTINGS {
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

fn directive(line: &[u8], settings: &mut Settings) -> Result<()> {
    if line.trim_ascii_start().starts_with(b"#") {
        return Ok(());
    }
    let words = wire::split_words(line)?.into_iter().map(String::from_utf8);
    let words = words.collect::<Result<Vec<_>, _>>().or(Err(anyhow!("the text is not UTF-8")))?;
    let Some((name, values)) = words.split_first() else { return Ok(()) };
    let setting = Setting::named(name)
        .with_context(|| format!("there is no setting {name:?}; see holdfast --help"))?;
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
    let shown = if setting.name == "user" { "(hidden)" } else { text };
    (setting.set)(settings, text).map_err(|why| anyhow!("{} {shown:?}: {why}", setting.name))
}
