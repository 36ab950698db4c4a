//! The data directories and backups that each format version wrote, from `tests/formats`.
//!
//! A data file is kept without its trailing zeros, and its name ends with its full length.

use std::fs;
use std::path::Path;

use crate::backups::Archive;
use crate::fixture::*;
use crate::memcached::Memcached;
use crate::placement::status;

const FORMATS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");

/// These are sent twice, with `#` standing for where they end up: in a checkpoint, and in the log.
const WRITES: &str = r##"SET #:string "text\x00\xff"
    SET #:lasting 1 PXAT 7000000000000
    APPEND #:string " and more"
    SETBIT #:bits 70 1
    PFADD #:estimate a b c
    RPUSH #:list a b c d e f g
    LPOP #:list
    LTRIM #:list 0 4
    LSET #:list 0 B
    LINSERT #:list BEFORE d x
    LREM #:list 1 e
    PEXPIREAT #:list 7000000000001
    SADD #:set a b 3
    SREM #:set b
    HSET #:hash a 1 b 2 c 3
    HPEXPIREAT #:hash 7000000000002 FIELDS 1 b
    HDEL #:hash c
    ZADD #:scores -inf a 0.5 b 2 c 3 d 4 e 5 f
    ZREM #:scores c
    ZPOPMAX #:scores
    ZREMRANGEBYRANK #:scores 2 2
    XADD #:stream 1-1 a 1
    XADD #:stream 2-1 a 2 b 3
    XADD #:stream 3-1 a 4
    XADD #:stream 4-1 a 5
    XGROUP CREATE #:stream group 0
    XREADGROUP GROUP group reader COUNT 3 STREAMS #:stream >
    XACK #:stream group 1-1 3-1
    XDEL #:stream 3-1
    XTRIM #:stream MAXLEN 2
    SETRANGE #:long 2000 end
    EVAL "for n = 1, 300 do local c = redis.call c('RPUSH', '#:big-list', n) c('SADD', '#:big-set', n) c('HSET', '#:big-hash', n, -n) c('ZADD', '#:big-scores', n % 200 / 8, n) end" 0
    HPEXPIREAT #:big-hash 7000000000003 FIELDS 1 7
    SET #:gone 1
    DEL #:gone
    COPY #:set #:spare
    RENAME #:spare #:copy
    COPY #:string #:far DB 15
    PUBLISH channel message
    ACL SETUSER # on >secret ~#:* &news +get (%R~shared +strlen)
    SCRIPT LOAD "return '#'"
    FUNCTION LOAD "\x23!lua name=#\nredis.register_function('#', function() return '#' end)""##;

const READS: &str = "SELECT 0
    DBSIZE
    STRLEN #:string
    GETRANGE #:string 6 -1
    BITCOUNT #:string
    PEXPIRETIME #:lasting
    BITPOS #:bits 1
    PFCOUNT #:estimate
    LRANGE #:list 0 -1
    PEXPIRETIME #:list
    SORT_RO #:set ALPHA
    SORT_RO #:copy ALPHA
    HMGET #:hash a b c
    HPEXPIRETIME #:hash FIELDS 2 a b
    ZRANGE #:scores 0 -1 WITHSCORES
    XRANGE #:stream - +
    XINFO GROUPS #:stream
    XPENDING #:stream group
    GETRANGE #:long 2000 -1
    LRANGE #:big-list 120 135
    SMISMEMBER #:big-set 0 1 150 300
    HMGET #:big-hash 0 1 150 300
    HPEXPIRETIME #:big-hash FIELDS 2 7 8
    ZMSCORE #:big-scores 0 1 150 201
    ZRANGE #:big-scores 12 13 BYSCORE
    FCALL # 0
    SELECT 15
    STRLEN #:far
    SELECT 0
    AUTH # secret
    GET #:lasting
    STRLEN shared
    GET forbidden
    AUTH default any";

/// Both kinds of label, and the question for them. In `replies.txt` such a line starts with `m`.
const MEMCACHED_WRITES: &str = "set #:item 42 0 1|v|mg #:lasting c";
const MEMCACHED_READS: &str = "mg #:item f c v|mg #:lasting f c";

/// With these, a checkpoint has every value on flash.
const ON_FLASH: &str = "--maxmemory 32mb --flash-size 64mb --flash-min-value-size 1";

/// What wrote a folder, which its name says.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Plain,
    /// Of one node, which is killed, so that its journal of syncs is needed.
    Cluster,
}

impl Writer {
    fn of(folder: &Path) -> Writer {
        let is_cluster = folder.to_str().unwrap().ends_with("-cluster");
        if is_cluster { Writer::Cluster } else { Writer::Plain }
    }

    fn server(self, flags: &str) -> Server {
        Server::new(&match self {
            Writer::Plain => format!("{flags} --memcached-port {}", free_port()),
            Writer::Cluster => format!("{flags} --cluster-enabled yes"),
        })
    }

    /// A cluster has one database, and needs hash tags.
    fn requests(self, lines: &str, place: &str) -> Vec<String> {
        let is_fit = |line: &&str| self == Writer::Plain || !line.ends_with(" 15");
        let prefix = if self == Writer::Plain { "#:" } else { "{#}:" };
        let fill = |line: &str| line.trim().replace("#:", prefix).replace('#', place);
        lines.lines().filter(is_fit).map(fill).collect()
    }
}

fn write_format(folder: &Path) {
    let (writer, archive, mut replies) = (Writer::of(folder), Archive::new(), String::new());
    let mut server = writer.server(ON_FLASH);
    server.start();
    if writer == Writer::Cluster {
        wait_until("the slots have moved", || status(&server)["at_rest"] == true);
    }
    let mut write = |server: &Server, place| {
        let (mut client, writes) = (server.connect(), writer.requests(WRITES, place));
        // As a pipeline, since each batch of the log takes 4 KiB.
        client.send(writes.join("\r\n") + "\r\n");
        for request in writes {
            let reply = client.next();
            assert!(!reply.starts_with('-'), "{request}: {reply}");
            if request.starts_with("SCRIPT LOAD") {
                replies += &format!("> EVALSHA {reply} 0\n{place}\n");
            }
        }
        if writer == Writer::Plain {
            let (mut client, reads) = (Memcached::of(server), MEMCACHED_READS.replace('#', place));
            client.ask(&MEMCACHED_WRITES.replace('#', place));
            replies += &format!("m {reads}\n{}\n", client.ask(&reads));
        }
    };
    write(&server, "checkpoint");
    archive.follow(&mut server, |server| write(server, "log"));
    let mut client = server.connect();
    for request in ["checkpoint", "log"].iter().flat_map(|place| writer.requests(READS, place)) {
        replies += &format!("> {request}\n{}\n", client.ask(&request));
    }
    if writer == Writer::Cluster {
        server.kill()
    } else {
        server.stop()
    }
    fs::create_dir(folder).expect("a version is written only once");
    fs::write(folder.join("replies.txt"), replies).unwrap();
    copy_files(archive.0.path(), &folder.join("backup"), |name, bytes| (name, bytes));
    copy_files(&server.dir(), &folder.join("data"), |name, mut bytes| {
        let name = format!("{name}.{}", bytes.len());
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        (name, bytes)
    });
}

fn copy_files(from: &Path, to: &Path, change: impl Fn(String, Vec<u8>) -> (String, Vec<u8>)) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let (name, bytes) = change(name, fs::read(entry.path()).unwrap());
        fs::write(to.join(name), bytes).unwrap();
    }
}

fn assert_replies(server: &mut Server, folder: &Path) {
    server.start();
    let (replies, mut client) = (fs::read_to_string(folder.join("replies.txt")), server.connect());
    for [request, reply] in Vec::from_iter(replies.unwrap().lines()).as_chunks().0 {
        let given = match request.split_at(2) {
            ("m ", request) => Memcached::of(server).ask(request),
            (_, request) => client.ask(request),
        };
        assert_eq!(given, *reply, "{request} in {folder:?}");
    }
}

#[test]
fn the_directory_and_the_backup_of_every_format_version_open_whole() {
    if let Some(version) = std::env::var_os("NEW_FORMAT") {
        write_format(&Path::new(FORMATS).join(version));
    }
    let folders = Vec::from_iter(fs::read_dir(FORMATS).unwrap().map(|entry| entry.unwrap().path()));
    assert!(
        ["1", "2", "2-cluster"]
            .iter()
            .all(|version| folders.iter().any(|it| it.ends_with(version)))
    );
    for folder in folders {
        for flags in ["", ON_FLASH] {
            let mut server = Writer::of(&folder).server(flags);
            copy_files(&folder.join("data"), &server.dir(), |name, mut bytes| {
                let (name, length) = name.rsplit_once('.').unwrap();
                bytes.resize(length.parse().unwrap(), 0);
                (name.to_owned(), bytes)
            });
            assert_replies(&mut server, &folder);
        }

        let mut server = Writer::of(&folder).server("");
        let (backup, dir) = (folder.join("backup"), server.dir());
        run(&["restore", backup.to_str().unwrap(), "--dir", dir.to_str().unwrap()]).unwrap();
        assert_replies(&mut server, &folder);
    }
}
