//! The log for people and their tools: one line for each event.

use std::fmt::{self, Debug};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use node::Settings;
use node::settings::{LogFormat, LogLevel};
use parking_lot::RwLock;
use serde_json::json;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

static STYLE: RwLock<(LevelFilter, LogFormat)> =
    RwLock::new((LevelFilter::INFO, LogFormat::Legacy));

pub fn start(settings: &Settings) -> Result<()> {
    adjust(settings);
    let path = settings.logfile.clone();
    if let Some(path) = &path {
        append_to(path).with_context(|| format!("logfile: cannot open {path:?}"))?;
    }
    // The file is opened for each line, so rotating it needs no signal.
    let output = move || -> Box<dyn Write> {
        match path.as_deref().map(append_to) {
            Some(Ok(file)) => Box::new(file),
            None | Some(Err(_)) => Box::new(io::stderr()),
        }
    };
    // A closed standard error must not stop the node.
    let lines = tracing_subscriber::fmt().log_internal_errors(false).event_format(Line);
    let is_wanted = dynamic_filter_fn(|event, _| *event.level() <= STYLE.read().0);
    lines.with_writer(output).with_max_level(LevelFilter::DEBUG).finish().with(is_wanted).init();
    Ok(())
}

/// Takes up the settings that can change.
pub fn adjust(settings: &Settings) {
    let most = match settings.loglevel {
        LogLevel::Debug | LogLevel::Verbose => LevelFilter::DEBUG,
        LogLevel::Notice => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Nothing => LevelFilter::OFF,
    };
    *STYLE.write() = (most, settings.log_format);
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o640).open(path)
}

struct Line;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, DefaultFields> for Line {
    fn format_event(
        &self,
        _: &FmtContext<'_, S, DefaultFields>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut time, mut message) = (String::new(), String::new());
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => message += &format!("{value:?}"),
            name => message += &format!(" {name}={value:?}"),
        });
        let (level, pid, format) = (event.metadata().level(), std::process::id(), STYLE.read().1);
        let name = level.as_str().to_lowercase();
        match format {
            LogFormat::Legacy => {
                writeln!(out, "{time} {level:>5} {}", message.replace(char::is_control, " "))
            }
            LogFormat::Logfmt => {
                writeln!(out, "time={time} level={name} pid={pid} message={}", json!(message))
            }
            LogFormat::Json => writeln!(
                out,
                "{}",
                json!({"time": time, "level": name, "pid": pid, "message": message})
            ),
        }
    }
}
