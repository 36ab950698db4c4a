//! The settings. One declaration gives each its flag, directive, variable, `CONFIG` name and doc.

pub mod file;
mod fixed;
mod ignored;
mod tenants;
mod users;
pub(crate) mod value;

use std::collections::BTreeMap;
use std::path::PathBuf;

use keyspace::EventClasses;

pub use self::fixed::FIXED;
pub use self::ignored::IGNORED;
pub use self::tenants::TenantRules;
pub use self::users::UserDirectives;
pub use self::value::{Permissions, Secret, Size};
use self::value::{Value, choice};
use crate::MemoryPolicy;

choice! {
    Durability {
        /// A write is answered once it is on disk on a majority.
        Sync = "sync",
        /// A write is answered first, and is on disk within a second.
        Async = "async",
        /// Nothing is stored.
        Off = "off",
    }
}

choice! {
    IoBackend {
        Auto = "auto",
        IoUring = "io_uring",
        Poll = "poll",
    }
}

choice! {
    LogLevel {
        Debug = "debug",
        Verbose = "verbose",
        Notice = "notice",
        Warning = "warning",
        Nothing = "nothing",
    }
}

choice! {
    PubsubDefault {
        ResetChannels = "resetchannels",
        AllChannels = "allchannels",
    }
}

choice! {
    LogFormat {
        Legacy = "legacy",
        Logfmt = "logfmt",
        Json = "json",
    }
}

choice! {
    ClientCertificates {
        Required = "yes",
        Unasked = "no",
        Optional = "optional",
    }
}

/// Other names that Valkey takes, and what they stand for.
pub const ALIASES: &[(&str, &str)] = &[
    ("commandlog-execution-slower-than", "slowlog-log-slower-than"),
    ("commandlog-slow-execution-max-len", "slowlog-max-len"),
    ("masterauth", "primaryauth"),
    ("masteruser", "primaryuser"),
    ("lua-time-limit", "busy-reply-threshold"),
    ("hash-max-ziplist-entries", "hash-max-listpack-entries"),
    ("hash-max-ziplist-value", "hash-max-listpack-value"),
    ("list-max-ziplist-size", "list-max-listpack-size"),
    ("zset-max-ziplist-entries", "zset-max-listpack-entries"),
    ("zset-max-ziplist-value", "zset-max-listpack-value"),
    ("slave-announce-ip", "replica-announce-ip"),
    ("slave-announce-port", "replica-announce-port"),
    ("slave-ignore-maxmemory", "replica-ignore-maxmemory"),
    ("slave-lazy-flush", "replica-lazy-flush"),
    ("slave-priority", "replica-priority"),
    ("slave-read-only", "replica-read-only"),
    ("slave-serve-stale-data", "replica-serve-stale-data"),
    ("slaveof", "replicaof"),
    ("cluster-slave-no-failover", "cluster-replica-no-failover"),
    ("cluster-slave-validity-factor", "cluster-replica-validity-factor"),
    ("min-slaves-max-lag", "min-replicas-max-lag"),
    ("min-slaves-to-write", "min-replicas-to-write"),
    ("repl-ping-slave-period", "repl-ping-replica-period"),
    ("aof_rewrite_cpulist", "aof-rewrite-cpulist"),
    ("bgsave_cpulist", "bgsave-cpulist"),
    ("bio_cpulist", "bio-cpulist"),
    ("server_cpulist", "server-cpulist"),
];

/// When a setting can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    AtStart,
    /// Also by `CONFIG SET`, on that node alone.
    Live,
    /// At any time, but to no effect; its doc says why.
    Ignored,
    /// Never: it shows what is so, and takes only a value that asks for no more.
    Fixed,
}

/// One setting's declaration.
pub struct Setting {
    pub name: &'static str,
    /// What its value looks like, for `--help`.
    pub value_name: &'static str,
    pub default: &'static str,
    pub change: Change,
    doc: &'static str,
    /// The error says what is wrong with the text, without repeating it.
    pub set: fn(&mut Settings, &str) -> Result<(), String>,
    pub show: fn(&Settings) -> String,
}

impl Setting {
    pub fn all() -> impl Iterator<Item = &'static Setting> + Clone {
        SETTINGS.iter().chain(FIXED).chain(IGNORED)
    }

    /// In any letter case.
    pub fn named(name: &str) -> Option<&'static Setting> {
        let alias = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name));
        let name = alias.map_or(name, |(_, name)| name);
        Setting::all().find(|setting| setting.name.eq_ignore_ascii_case(name))
    }

    pub fn doc(&self) -> &'static str {
        self.doc.trim()
    }
}

impl Settings {
    /// Checks what no setting can alone. The error names the setting to change.
    pub fn check(&self) -> Result<(), String> {
        if self.bind.is_empty() {
            return Err("bind: expected at least one address".to_owned());
        }
        if self.port == 0 && self.tls_port == 0 && self.unixsocket.is_none() {
            return Err("port 0 needs a tls-port or a unixsocket".to_owned());
        }
        if self.durability != Durability::Sync && self.join.is_some() {
            return Err(format!(
                "durability {} is for a single node; leave it out to join a group",
                self.durability.name()
            ));
        }
        if self.flash_size.0 > 0 && self.maxmemory.0 == 0 {
            return Err("flash-size needs a maxmemory, beyond which values go to flash".to_owned());
        }
        self.check_cluster()?;
        fixed::check_durability(self)
    }

    fn check_cluster(&self) -> Result<(), String> {
        let is_plain =
            |zone: &String| zone.len() <= 64 && zone.bytes().all(|it| it.is_ascii_graphic());
        let problem = match self.cluster_enabled {
            _ if !self.zone.iter().all(is_plain) => {
                "zone: expected up to 64 letters, digits and signs"
            }
            false if self.zone.is_some() => "zone needs cluster-enabled yes",
            false => return Ok(()),
            true if self.durability != Durability::Sync => "cluster-enabled needs durability sync",
            true if self.learner => {
                "learner is for a plain group; a cluster gives out its own votes"
            }
            true if self.memcached_port != 0 => {
                "memcached-port is for a plain group, since memcached's clients cannot be redirected"
            }
            true => return Ok(()),
        };
        Err(problem.to_owned())
    }

    /// `seed` must differ between nodes, and between runs.
    pub fn flash_options(&self, seed: u64) -> flash::Options {
        flash::Options {
            memory_bytes: self.maxmemory.0,
            is_durable: self.durability != Durability::Off,
            ..flash::Options::new(self.flash_size.0, seed)
        }
    }

    /// Where Valkey would load its data from with these settings, other than `dump.rdb`.
    pub fn unread_files(&self) -> impl Iterator<Item = PathBuf> {
        let has_log = self.ignored.get("appendonly").is_some_and(|given| given == "yes");
        let names = ["dbfilename", "appenddirname", "appendfilename"].into_iter();
        let names = names.filter(move |&name| has_log || name == "dbfilename");
        let files = names.filter_map(|name| Some((Setting::named(name)?.show)(self)));
        files.filter(|file| !["", "dump.rdb"].contains(&&**file)).map(|file| self.dir.join(file))
    }

    /// The one by which others are told to reach this node.
    pub fn advertised_port(&self) -> u16 {
        if self.advertises_tls() { self.tls_port } else { self.port }
    }

    pub(crate) fn advertises_tls(&self) -> bool {
        self.tls_port != 0 && (self.port == 0 || self.tls_cluster)
    }

    /// A line for each reason why values that were given since `before` have no effect.
    pub fn without_effect(&self, before: &Settings) -> Vec<String> {
        let is_idle = |setting: &&Setting| {
            let given = self.ignored.get(setting.name);
            given.is_some_and(|given| {
                before.ignored.get(setting.name) != Some(given)
                    && (setting.change == Change::Ignored || *given != (setting.show)(self))
            })
        };
        let idle = Vec::from_iter(FIXED.iter().chain(IGNORED).filter(is_idle));
        let line = |alike: &[&Setting]| {
            let names = Vec::from_iter(alike.iter().map(|setting| setting.name)).join(", ");
            let verb = if alike.len() == 1 { "has" } else { "have" };
            format!("{names} {verb} no effect. {}", alike[0].doc())
        };
        idle.chunk_by(|one, next| one.doc == next.doc).map(line).collect()
    }
}

macro_rules! settings {
    ($(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty = $name:literal $value_name:literal, $default:literal, $change:ident
        $(, $check:expr)?;
    )*) => {
        #[derive(Clone)]
        pub struct Settings { $($(#[doc = $doc])+ pub $field: $type,)*
            /// The values given to settings that have no effect.
            pub ignored: BTreeMap<&'static str, String>,
            /// The file that the node was started with.
            pub file: Option<PathBuf>,
            /// What `CONFIG SET` has been given, for `CONFIG REWRITE`.
            pub changes: BTreeMap<&'static str, String>,
            /// What `requirepass`, `user` and `aclfile` amounted to at the start.
            pub users: crate::ConfiguredUsers,
        }

        impl Default for Settings {
            fn default() -> Settings {
                Settings { $($field: Value::parse($default).expect("a default is valid"),)* ignored: BTreeMap::new(), file: None, changes: BTreeMap::new(), users: Default::default() }
            }
        }

        pub const SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            value_name: $value_name,
            default: $default,
            change: Change::$change,
            doc: concat!($($doc),+),
            set: |settings, text| {
                let value: $type = Value::parse(text)?;
                $($check(&value)?;)?
                settings.$field = value;
                Ok(())
            },
            show: |settings| settings.$field.show(),
        },)*];
    };
}

fn within<T: Value + PartialOrd>(least: T, most: T) -> impl Fn(&T) -> Result<(), String> {
    move |value| match least <= *value && *value <= most {
        true => Ok(()),
        false => Err(format!("expected from {} to {}", least.show(), most.show())),
    }
}

/// Such text goes into `INFO` lines and addresses.
pub(crate) fn plain(text: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:[]%".contains(c);
    match (1..=255).contains(&text.len()) && text.chars().all(is_plain) {
        true => Ok(()),
        false => Err("expected up to 255 letters, digits, dots, colons and dashes".to_owned()),
    }
}

fn host_and_port(text: &str) -> Result<(), String> {
    match text.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => plain(host),
        _ => Err("expected HOST:PORT".to_owned()),
    }
}

settings! {
    /// The addresses to listen on. `*` is every IPv4 address; one that starts with `-` may be missing.
    bind: Vec<String> = "bind" "ADDRESS...", "127.0.0.1", AtStart;
    /// The port for clients. 0 turns it off, if there is a `tls-port` or a `unixsocket`.
    port: u16 = "port" "PORT", "6379", AtStart;
    /// The directory that holds all state. It is locked while in use.
    dir: PathBuf = "dir" "PATH", "./holdfast-data", AtStart;
    /// How many workers serve clients. 0 means one for each usable core.
    threads: u32 = "threads" "COUNT", "0", AtStart, within(0, 256);
    /// `sync` answers a write once it is on disk on a majority. `async` answers first and can lose a
    /// second. `off` stores nothing. The last two are for a single node.
    durability: Durability = "durability" "MODE", "sync", AtStart;
    /// The client address of any member of the group to join. Ignored once this node is a member.
    join: Option<String> = "join" "HOST:PORT", "", AtStart,
        |member: &Option<String>| member.as_deref().map_or(Ok(()), host_and_port);
    /// Join as a copy that never votes or leads.
    learner: bool = "learner" "yes|no", "no", AtStart;
    /// The host name or address by which peers and clients reach this node. By default, the first
    /// address of `bind`.
    advertise: Option<String> = "advertise" "HOST", "", AtStart,
        |host: &Option<String>| host.as_deref().map_or(Ok(()), plain);
    /// The port for traffic between nodes. By default, `port` + 10000, or a free one if that is taken.
    peer_port: Option<u16> = "peer-port" "PORT", "", AtStart;
    /// A secret that all members share. Without it, peers are accepted only on loopback.
    peer_secret: Option<Secret> = "peer-secret" "TEXT", "", AtStart;
    /// The user as whom this node logs in at the server that `REPLICAOF` names. Its older name is
    /// `masteruser`.
    source_user: Option<String> = "primaryuser" "NAME", "", Live;
    /// The password for that server. Its older name is `masterauth`.
    source_password: Option<Secret> = "primaryauth" "TEXT", "", Live;
    /// The default user's password, for the whole group. Leaving it out later does not remove it.
    requirepass: Option<Secret> = "requirepass" "TEXT", "", Live;
    /// A user's name and rules, as for `ACL SETUSER`. A file may have many.
    user: UserDirectives = "user" "WORD...", "", AtStart;
    /// A file of users, for the start, `ACL LOAD` and `ACL SAVE`.
    aclfile: Option<PathBuf> = "aclfile" "PATH", "", AtStart;
    /// The channels of a new user: `resetchannels` or `allchannels`. For commands, the leader's counts.
    acl_pubsub_default: PubsubDefault = "acl-pubsub-default" "RULE", "resetchannels", Live;
    /// The most entries in `ACL LOG`.
    acllog_entries: u32 = "acllog-max-len" "COUNT", "128", Live;
    /// While the default user needs no password, serve only clients on this machine. And ask
    /// other machines to log in for `/metrics`.
    protected_mode: bool = "protected-mode" "yes|no", "yes", Live;
    /// The user as whom `join` logs in, if not the default one. It needs `INFO` and `HOLDFAST INVITE`.
    auth_user: Option<String> = "auth-user" "NAME", "", AtStart;
    /// The password for `join`. By default, `requirepass`.
    auth_password: Option<Secret> = "auth-password" "TEXT", "", AtStart;
    /// The path of a Unix socket for clients.
    unixsocket: Option<PathBuf> = "unixsocket" "PATH", "", AtStart;
    /// Its permissions, in octal. 0 stands for 700.
    unixsocketperm: Permissions = "unixsocketperm" "MODE", "0", AtStart;
    /// The port for clients that speak TLS. 0 turns it off.
    tls_port: u16 = "tls-port" "PORT", "0", AtStart;
    /// This node's certificate and then any intermediate ones, in PEM. Setting any `tls-` value
    /// reads all the files anew, as SIGHUP does.
    tls_cert_file: Option<PathBuf> = "tls-cert-file" "PATH", "", Live;
    /// Its private key, in PEM.
    tls_key_file: Option<PathBuf> = "tls-key-file" "PATH", "", Live;
    /// The certificate that this node shows when it dials. By default, `tls-cert-file`.
    tls_client_cert_file: Option<PathBuf> = "tls-client-cert-file" "PATH", "", Live;
    /// Its private key.
    tls_client_key_file: Option<PathBuf> = "tls-client-key-file" "PATH", "", Live;
    /// The authorities whose certificates are trusted. Only for `REPLICAOF`, the system's are the default.
    tls_ca_cert_file: Option<PathBuf> = "tls-ca-cert-file" "PATH", "", Live;
    /// A folder of more such files.
    tls_ca_cert_dir: Option<PathBuf> = "tls-ca-cert-dir" "PATH", "", Live;
    /// Whether clients must show a certificate: `yes`, `no` or `optional`.
    tls_auth_clients: ClientCertificates = "tls-auth-clients" "WHEN", "yes", Live;
    /// Use TLS between members and for `join`, and advertise `tls-port`. All members must agree.
    tls_cluster: bool = "tls-cluster" "yes|no", "no", AtStart;
    /// Use TLS to the server that `REPLICAOF` names.
    tls_replication: bool = "tls-replication" "yes|no", "no", Live;
    /// The name that the certificate of a server that this node dials must have, if not its host.
    tls_server_name: Option<String> = "tls-server-name" "NAME", "", Live;
    /// With `no`, such a certificate may have any name, as in Valkey.
    tls_verify_names: bool = "tls-verify-names" "yes|no", "yes", Live;
    /// `TLSv1.2`, `TLSv1.3` or by default both. Older ones are never spoken.
    tls_protocols: Vec<String> = "tls-protocols" "VERSION...", "", Live;
    /// The cipher suites for TLS 1.3, separated by colons. By default, all.
    tls_ciphersuites: Option<String> = "tls-ciphersuites" "SUITES", "", Live;
    /// Choose a cipher suite by this node's order, not the client's.
    tls_prefer_server_ciphers: bool = "tls-prefer-server-ciphers" "yes|no", "no", Live;
    /// The files for TLS are read anew after this many seconds. 0 turns that off.
    tls_reload_seconds: u32 = "tls-auto-reload-interval" "SECONDS", "0", Live;
    /// The master name by which Sentinel clients ask for this group.
    sentinel_master_name: String = "sentinel-master-name" "NAME", "holdfast", AtStart,
        |name: &String| plain(name);
    /// The port for `/metrics`, `/healthz` and `/readyz`; 0 turns it off. By default 9479, with a warning if that is taken.
    admin_port: Option<u16> = "admin-port" "PORT", "", AtStart;
    /// The most client connections. It is lowered at start to fit the limit on open files.
    maxclients: u32 = "maxclients" "COUNT", "10000", Live, within(1, u32::MAX);
    /// A connection is closed after this many idle seconds, unless it listens or waits. 0 is never.
    idle_seconds: u32 = "timeout" "SECONDS", "0", Live;
    /// A connection is closed if its unanswered requests take more than this.
    client_query_buffer_limit: Size = "client-query-buffer-limit" "SIZE", "1gb", Live,
        // One turn of an io_uring can bring several MiB of small requests before any is run.
        within(Size(16 << 20), Size(3 << 30));
    /// A connection is closed if its unread replies take more than this.
    client_reply_buffer_limit: Size = "client-reply-buffer-limit" "SIZE", "1gb", Live,
        within(Size(4 << 20), Size(3 << 30));
    /// The memory for unread replies and for the views of [big reads](latency.md), besides the client
    /// that holds most. Beyond it, or beyond a quarter of `maxmemory`, the slowest readers are closed.
    slow_reader_limit: Size = "slow-reader-limit" "SIZE", "512mb", Live;
    /// About how many microseconds a big command runs before other clients have their turns. 0 is
    /// for tests: it pauses after every element.
    slice_micros: u32 = "slice-time" "MICROS", "100", Live, within(0, 1_000_000);
    /// Work that could not be answered within this many milliseconds is refused with `OVERLOADED`.
    /// With 0, overload only slows senders.
    latency_target_millis: u32 = "latency-target" "MILLIS", "0", Live;
    /// Users' weights and caps, such as `web:weight=3 batch:cpu=25,log=10mb`.
    tenants: TenantRules = "tenants" "USER:RULES...", "", Live;
    /// What the network carries in a second. It only says what share of the node a user's traffic is.
    network_bandwidth: Size = "network-bandwidth" "SIZE", "1250m", Live, within(Size(1000), Size(1 << 40));
    /// Likewise, what the log takes in a second.
    log_bandwidth: Size = "log-bandwidth" "SIZE", "250m", Live, within(Size(1000), Size(1 << 40));
    /// Likewise, what can be read from flash in a second.
    flash_bandwidth: Size = "flash-bandwidth" "SIZE", "1g", Live, within(Size(1000), Size(1 << 40));
    /// How many milliseconds requests wait for a leader before they fail.
    leader_wait_millis: u32 = "leader-wait" "MILLIS", "5000", Live;
    /// A leader whose processor, disk or network is far slower than the other members' hands over,
    /// and such a member is not made leader.
    avoid_slow_leaders: bool = "avoid-slow-leaders" "yes|no", "yes", Live;
    /// A checkpoint is taken once the log has grown by this much, or by twice the last checkpoint's
    /// size if that is more.
    checkpoint_log_size: Size = "checkpoint-log-size" "SIZE", "64mb", Live, within(Size(4096), Size(1 << 40));
    /// How much of the newest log is kept for readers of [changes](changes.md), in each group.
    changes_window: Size = "changes-window" "SIZE", "64mb", Live, within(Size(0), Size(1 << 40));
    /// The most that is kept for subscriptions and snapshots that are further behind.
    changes_budget: Size = "changes-budget" "SIZE", "1gb", Live, within(Size(0), Size(1 << 40));
    /// The classes of keyspace events to publish, in Valkey's letters. Subscribers on every member
    /// get the events that any member asks for.
    notify_keyspace_events: EventClasses = "notify-keyspace-events" "CLASSES", "", Live;
    /// The most keys that this node remembers for clients that cache; more are invalidated. 0 is no limit.
    tracking_table_max_keys: u32 = "tracking-table-max-keys" "COUNT", "1000000", Live;
    /// A command that runs for this many microseconds enters the slow log. -1 turns that off.
    slow_micros: i64 = "slowlog-log-slower-than" "MICROS", "10000", Live, within(-1, i64::MAX);
    /// The most entries in the slow log.
    slow_entries: u32 = "slowlog-max-len" "COUNT", "128", Live;
    /// A request of this many bytes enters the log of large requests. -1 turns that off.
    large_request_bytes: i64 = "commandlog-request-larger-than" "BYTES", "1048576", Live, within(-1, i64::MAX);
    /// The most entries in the log of large requests.
    large_request_entries: u32 = "commandlog-large-request-max-len" "COUNT", "128", Live;
    /// A reply of this many bytes enters the log of large replies. -1 turns that off.
    large_reply_bytes: i64 = "commandlog-reply-larger-than" "BYTES", "1048576", Live, within(-1, i64::MAX);
    /// The most entries in the log of large replies.
    large_reply_entries: u32 = "commandlog-large-reply-max-len" "COUNT", "128", Live;
    /// A command that runs for this many milliseconds is a spike for `LATENCY`. 0 turns that off.
    latency_monitor_millis: u32 = "latency-monitor-threshold" "MILLIS", "0", Live;
    /// How sockets are driven: `io_uring`, `poll`, or `auto` for the first where the kernel allows it.
    io_backend: IoBackend = "io-backend" "BACKEND", "auto", AtStart;
    /// How much is logged: `debug`, `verbose`, `notice`, `warning` or `nothing`.
    loglevel: LogLevel = "loglevel" "LEVEL", "notice", Live;
    /// The form of log lines: `legacy` for people, `logfmt` or `json`.
    log_format: LogFormat = "log-format" "FORMAT", "legacy", Live;
    /// A file that takes the log in place of standard error.
    logfile: Option<PathBuf> = "logfile" "PATH", "", AtStart;
    /// A file that holds the process's id while it serves.
    pidfile: Option<PathBuf> = "pidfile" "PATH", "", AtStart;
    /// After a script has run for this many milliseconds, other commands get BUSY and stop waiting
    /// for it. 0 lets them wait. Its older name is `lua-time-limit`.
    busy_reply_millis: u32 = "busy-reply-threshold" "MILLIS", "5000", Live;
    /// For how long the reply of a [`ONCE`](once.md) is kept. The leader's value counts.
    once_seconds: u32 = "once-window" "SECONDS", "300", Live, within(1, u32::MAX);
    /// Once a group's tokens take this much, together with its scripts, users and the replies that
    /// it keeps for a failover, `ONCE` refuses new ones. At most a quarter of `maxmemory` counts.
    once_memory: Size = "once-memory" "SIZE", "512mb", Live;
    /// The most [memory](memory.md) that the process may take. 0 is no limit.
    maxmemory: Size = "maxmemory" "SIZE", "0", Live;
    /// Which keys are deleted to make room: `noeviction` for none, `allkeys-` or `volatile-` with
    /// `lru`, `lfu` or `random`, or `volatile-ttl`.
    maxmemory_policy: MemoryPolicy = "maxmemory-policy" "POLICY", "noeviction", Live;
    /// The disk space, within `dir`, to which cold values [spill](flash.md) when memory is full.
    /// It needs `maxmemory`. 0 keeps all data in memory.
    flash_size: Size = "flash-size" "SIZE", "0", AtStart;
    /// A shorter value, or chunk of a collection, stays in memory.
    flash_min_value_size: Size = "flash-min-value-size" "SIZE", "64", AtStart;
    /// Values spill to flash once data takes this share of what `maxmemory` leaves for it. Less
    /// than 100 keeps room for a burst of writes.
    flash_spill_percent: u16 = "flash-spill-percent" "PERCENT", "100", Live, within(0, 100);
    /// Under a policy that evicts, the bytes a second that the leader may write to flash. Beyond
    /// it, keys are evicted in place of being spilled. 0 is no limit.
    flash_write_budget: Size = "flash-write-budget" "SIZE", "0", Live;
    /// Speaks Redis Cluster, and spreads the slots over the nodes: see [Cluster](cluster.md).
    cluster_enabled: bool = "cluster-enabled" "yes|no", "no", AtStart;
    /// In a cluster: a name for what this node may fail together with. A group's replicas are kept
    /// in different zones.
    zone: Option<String> = "zone" "NAME", "", AtStart;
    /// In a cluster: how long a node may be down before its replicas are rebuilt elsewhere. The
    /// value on the directory's leader counts.
    cluster_rebuild_seconds: u32 = "cluster-rebuild-after" "SECONDS", "300", Live;
    /// The port for memcached's clients, which see the strings of database 0. 0 turns it off.
    memcached_port: u16 = "memcached-port" "PORT", "0", AtStart;
}
