//! Valkey's settings that tune what Holdfast does not have. Each takes any value, gives it back, and
//! has no effect.

use super::{Change, Setting};

macro_rules! ignored {
    ($($reason:literal { $($name:literal $default:literal,)+ })+) => {
        pub const IGNORED: &[Setting] = &[$($(Setting {
            name: $name,
            value_name: "VALUE...",
            default: $default,
            change: Change::Ignored,
            doc: $reason,
            set: |settings, text| {
                settings.ignored.insert($name, text.to_owned());
                Ok(())
            },
            show: |settings| settings.ignored.get($name).map_or($default, String::as_str).to_owned(),
        },)+)+];
    };
}

ignored! {
    "Holdfast chooses its own encodings." {
        "hash-max-listpack-entries" "512",
        "hash-max-listpack-value" "64",
        "hll-sparse-max-bytes" "3000",
        "list-compress-depth" "0",
        "list-max-listpack-size" "-2",
        "list-max-ziplist-entries" "512",
        "list-max-ziplist-value" "64",
        "set-max-intset-entries" "512",
        "set-max-listpack-entries" "128",
        "set-max-listpack-value" "64",
        "stream-node-max-bytes" "4096",
        "stream-node-max-entries" "100",
        "zset-max-listpack-entries" "128",
        "zset-max-listpack-value" "64",
    }
    "TLS 1.2 has only its AEAD ciphers with elliptic-curve key exchange, and no session is resumed." {
        "tls-ciphers" "",
        "tls-dh-params-file" "",
        "tls-session-cache-size" "20480",
        "tls-session-cache-timeout" "300",
        "tls-session-caching" "yes",
    }
    "Holdfast paces its own upkeep." {
        "active-defrag-cycle-max" "25",
        "active-defrag-cycle-min" "1",
        "active-defrag-cycle-us" "500",
        "active-defrag-ignore-bytes" "104857600",
        "active-defrag-max-scan-fields" "1000",
        "active-defrag-threshold-lower" "10",
        "active-defrag-threshold-upper" "100",
        "active-expire-effort" "1",
        "activedefrag" "no",
        "activerehashing" "yes",
        "dynamic-hz" "yes",
        "hz" "10",
        "jemalloc-bg-thread" "yes",
        "lazyfree-lazy-eviction" "yes",
        "lazyfree-lazy-expire" "yes",
        "lazyfree-lazy-server-del" "yes",
        "lazyfree-lazy-user-del" "yes",
        "lazyfree-lazy-user-flush" "yes",
        "max-new-connections-per-cycle" "10",
        "max-new-tls-connections-per-cycle" "1",
        "prefetch-batch-max-size" "16",
    }
    "Holdfast always checks what RESTORE is given." {
        "sanitize-dump-payload" "yes",
    }
    "Holdfast keeps a log and checkpoints of its own, and reads no append-only file." {
        "aof-load-corrupt-tail-max-size" "0",
        "aof-load-truncated" "yes",
        "aof-rewrite-incremental-fsync" "yes",
        "aof-timestamp-enabled" "no",
        "aof-use-rdb-preamble" "yes",
        "appenddirname" "appendonlydir",
        "appendfilename" "appendonly.aof",
        "auto-aof-rewrite-min-size" "67108864",
        "auto-aof-rewrite-percentage" "100",
        "no-appendfsync-on-rewrite" "no",
    }
    "Holdfast saves no RDB file by itself, and looks for none but `dump.rdb`." {
        "dbfilename" "dump.rdb",
        "key-load-delay" "0",
        "rdb-del-sync-files" "no",
        "rdb-key-save-delay" "0",
        "rdb-save-incremental-fsync" "yes",
        "rdb-version-check" "strict",
        "rdbchecksum" "yes",
        "rdbcompression" "yes",
        "stop-writes-on-bgsave-error" "yes",
    }
    "Members of a group replicate by consensus, and each takes reads and writes." {
        "dual-channel-replication-enabled" "no",
        "import-mode" "no",
        "min-replicas-max-lag" "10",
        "propagation-error-behavior" "ignore",
        "repl-backlog-size" "10485760",
        "repl-backlog-ttl" "3600",
        "repl-disable-tcp-nodelay" "no",
        "repl-diskless-load" "disabled",
        "repl-diskless-sync" "yes",
        "repl-diskless-sync-delay" "5",
        "repl-diskless-sync-max-replicas" "0",
        "repl-mptcp" "no",
        "repl-ping-replica-period" "10",
        "repl-timeout" "60",
        "replica-announce-ip" "",
        "replica-announce-port" "0",
        "replica-announced" "yes",
        "replica-full-sync-buffer-limit" "0",
        "replica-ignore-disk-write-errors" "no",
        "replica-ignore-maxmemory" "yes",
        "replica-lazy-flush" "yes",
        "replica-priority" "100",
        "replica-read-only" "yes",
        "replica-serve-stale-data" "yes",
    }
    "A cluster is run by its directory, with no gossip or manual steps to tune." {
        "availability-zone" "",
        "cluster-allow-pubsubshard-when-down" "yes",
        "cluster-allow-reads-when-down" "no",
        "cluster-allow-replica-migration" "yes",
        "cluster-announce-bus-port" "0",
        "cluster-announce-client-ipv4" "",
        "cluster-announce-client-ipv6" "",
        "cluster-announce-client-port" "0",
        "cluster-announce-client-tls-port" "0",
        "cluster-announce-hostname" "",
        "cluster-announce-human-nodename" "",
        "cluster-announce-ip" "",
        "cluster-announce-port" "0",
        "cluster-announce-tls-port" "0",
        "cluster-blacklist-ttl" "60",
        "cluster-compatibility-sample-ratio" "0",
        "cluster-config-file" "nodes.conf",
        "cluster-config-save-behavior" "sync",
        "cluster-databases" "1",
        "cluster-link-sendbuf-limit" "0",
        "cluster-manual-failover-timeout" "5000",
        "cluster-migration-barrier" "1",
        "cluster-node-timeout" "15000",
        "cluster-port" "0",
        "cluster-preferred-endpoint-type" "ip",
        "cluster-replica-no-failover" "no",
        "cluster-replica-validity-factor" "10",
        "cluster-require-full-coverage" "yes",
        "cluster-slot-migration-log-max-len" "1000",
        "cluster-slot-stats-enabled" "no",
        "slot-migration-max-failover-repl-bytes" "0",
    }
    "Holdfast does not speak RDMA." {
        "rdma-bind" "",
        "rdma-completion-vector" "-1",
        "rdma-port" "0",
        "rdma-rx-size" "1048576",
    }
    "Eviction tunes and paces itself." {
        "lfu-decay-time" "1",
        "lfu-log-factor" "10",
        "maxmemory-eviction-tenacity" "10",
        "maxmemory-samples" "5",
    }
    "`client-query-buffer-limit`, `client-reply-buffer-limit` and `slow-reader-limit` bound connections." {
        "client-output-buffer-limit" "normal 0 0 0 slave 268435456 67108864 60 pubsub 33554432 8388608 60",
        "maxmemory-clients" "0",
    }
    "`threads` says how many workers there are, and the system places them." {
        "aof-rewrite-cpulist" "",
        "bgsave-cpulist" "",
        "bio-cpulist" "",
        "events-per-io-thread" "2",
        "io-threads" "1",
        "io-threads-do-reads" "no",
        "server-cpulist" "",
    }
    "Holdfast stays in the foreground, and leaves its process to the service manager, which it notifies if asked." {
        "always-show-logo" "no",
        "crash-log-enabled" "yes",
        "crash-memcheck-enabled" "yes",
        "daemonize" "no",
        "disable-thp" "yes",
        "ignore-warnings" "",
        "oom-score-adj" "no",
        "oom-score-adj-values" "0 200 800",
        "proc-title-template" "",
        "set-proc-title" "no",
        "supervised" "auto",
    }
    "A stop always hands over leadership and writes the log to its end." {
        "shutdown-on-sigint" "default",
        "shutdown-on-sigterm" "default",
        "shutdown-timeout" "10",
    }
    "Holdfast has one form of time in its log, writes no user's data there, and does not use syslog." {
        "hide-user-data-from-log" "yes",
        "log-timestamp-format" "iso8601",
        "syslog-enabled" "no",
        "syslog-facility" "local0",
        "syslog-ident" "holdfast",
    }
    "Holdfast chooses its own socket options, with a keepalive of 300 seconds." {
        "bind-source-addr" "",
        "mptcp" "no",
        "socket-mark-id" "0",
        "tcp-backlog" "4096",
        "tcp-keepalive" "300",
    }
    "Holdfast has no modules and no DEBUG command, and `dir` cannot be changed." {
        "enable-debug-command" "no",
        "enable-module-command" "no",
        "enable-protected-configs" "no",
    }
    "Holdfast has one way to do this." {
        "extended-redis-compatibility" "no",
        "hash-seed" "",
        "latency-tracking" "yes",
        "latency-tracking-info-percentiles" "50 99 99.9",
        "locale-collate" "",
        "lua-replicate-commands" "yes",
    }
}
