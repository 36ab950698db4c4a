//! Valkey's settings that promise something. Each shows what Holdfast does, and refuses a value that
//! asks for more, so that no file weakens durability or security unseen.

use super::value::{Size, Value};
use super::{Change, Durability, Setting, Settings};

macro_rules! fixed {
    ($($(#[doc = $doc:literal])+ $name:literal $value_name:literal, $read:expr, $show:expr;)+) => {
        pub const FIXED: &[Setting] = &[$(Setting {
            name: $name,
            value_name: $value_name,
            default: "",
            change: Change::Fixed,
            doc: concat!($($doc),+),
            set: |settings, text| {
                settings.ignored.insert($name, $read(text)?);
                Ok(())
            },
            show: $show,
        },)+];
    };
}

const ENCRYPTED_KEY: &str = "an encrypted key cannot be read; decrypt it with openssl pkey";

fixed! {
    /// `durability` decides whether writes are logged, and no append-only file is read.
    "appendonly" "yes|no", |text| bool::parse(text).map(|is_on| is_on.show()),
        |settings| (settings.durability != Durability::Off).show();
    /// `durability` decides when the log is synced.
    "appendfsync" "WHEN", sync_policy, |settings| match settings.durability {
        Durability::Sync => "always",
        Durability::Async => "everysec",
        Durability::Off => "no",
    }.to_owned();
    /// Checkpoints follow the log's growth, and `durability` decides what is kept between them.
    "save" "POINTS...", save_points, |_| String::new();
    /// There are always 16 databases.
    "databases" "COUNT", |text| at_most(text, keyspace::DATABASES), |_| keyspace::DATABASES.to_string();
    /// A string can always take 512 MiB; `client-query-buffer-limit` bounds a request.
    "proto-max-bulk-len" "SIZE", |text| at_most(text, wire::MAX_BULK_BYTES),
        |_| wire::MAX_BULK_BYTES.to_string();
    /// Only 0 is accepted: a write waits for a majority of its group, however big that is.
    "min-replicas-to-write" "COUNT",
        only("0", "a write waits for a majority, so give the group twice as many other voters and leave this out"),
        |_| "0".to_owned();
    /// Not accepted: take commands from a user by an ACL rule.
    "rename-command" "NAMES...",
        only("", "commands cannot be renamed; take them from a user with an ACL rule such as -flushall"),
        |_| String::new();
    /// Not accepted: to follow a server replaces a group's data, so only `REPLICAOF` does it.
    "replicaof" "HOST PORT...",
        only("", "to follow a Redis or Valkey, send REPLICAOF once; to add a member to a group, use join"),
        |_| String::new();
    /// Not accepted: keys cannot be encrypted.
    "tls-key-file-pass" "TEXT", only("", ENCRYPTED_KEY), |_| String::new();
    /// Not accepted: keys cannot be encrypted.
    "tls-client-key-file-pass" "TEXT", only("", ENCRYPTED_KEY), |_| String::new();
    /// Only `off` is accepted: a certificate lets a client connect, and a password logs it in.
    "tls-auth-clients-user" "FIELD", only("off", "a certificate does not choose a user; clients log in with AUTH"),
        |_| "off".to_owned();
    /// Not accepted: the socket has the group of its folder or of the process.
    "unixsocketgroup" "NAME", only("", "put the socket in a folder of that group, with the setgid bit"),
        |_| String::new();
    /// Not accepted: Holdfast has no modules.
    "loadmodule" "PATH...", only("", "Holdfast has no modules"), |_| String::new();
}

/// Refuses a `durability` that keeps less than Valkey's settings ask for.
pub(super) fn check_durability(settings: &Settings) -> Result<(), String> {
    let given = |name| settings.ignored.get(name).map_or("", String::as_str);
    let unmet = match settings.durability {
        Durability::Off if given("appendonly") == "yes" => "appendonly",
        Durability::Off if !given("save").is_empty() => "save",
        Durability::Async if given("appendfsync") == "always" => "appendfsync",
        _ => return Ok(()),
    };
    let (value, durability) = (given(unmet), settings.durability.name());
    Err(format!("{unmet} {value} asks for more than durability {durability} keeps"))
}

fn sync_policy(text: &str) -> Result<String, String> {
    let policy = text.to_ascii_lowercase();
    let is_known = ["always", "everysec", "no"].contains(&&*policy);
    is_known.then_some(policy).ok_or_else(|| "expected one of always, everysec, no".to_owned())
}

fn save_points(text: &str) -> Result<String, String> {
    let words = Vec::from_iter(text.split_whitespace());
    match words.len() % 2 == 0 && words.iter().all(|word| word.parse::<u64>().is_ok()) {
        true => Ok(words.join(" ")),
        false => Err("Invalid save parameters".to_owned()),
    }
}

fn at_most(text: &str, most: usize) -> Result<String, String> {
    let size = Size::parse(text).ok().filter(|size| size.0 <= most as u64);
    size.map(|size| size.show()).ok_or_else(|| format!("expected at most {most}"))
}

fn only(off: &str, why: &str) -> impl Fn(&str) -> Result<String, String> {
    move |text| if text == off { Ok(text.to_owned()) } else { Err(why.to_owned()) }
}
