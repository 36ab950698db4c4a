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
        "set-max-intset-entries" "512",
        "set-max-listpack-entries" "128",
        "set-max-listpack-value" "64",
        "stream-node-max-bytes" "4096",
        "stream-node-max-entries" "100",
        "zset-max-listpack-entries" "128",
        "zset-max-listpack-value" "64",
    }
    "Holdfast paces its own upkeep." {
        "active-expire-effort" "1",
        "activedefrag" "no",
        "activerehashing" "yes",
        "dynamic-hz" "yes",
        "hz" "10",
        "lazyfree-lazy-eviction" "yes",
        "lazyfree-lazy-expire" "yes",
        "lazyfree-lazy-server-del" "yes",
        "lazyfree-lazy-user-del" "yes",
        "lazyfree-lazy-user-flush" "yes",
    }
    "Holdfast always checks what RESTORE is given." {
        "sanitize-dump-payload" "yes",
    }
}
