//! What is measured, and the targets. Keys have 16 bytes and values 32.

use super::contention::TARGET_MILLIS;
use super::plan::Figure::*;
use super::plan::Target::{OursAtLeast, OursAtMost, RatioAtLeast, RatioAtMost};
use super::plan::Trial::*;
use super::plan::{BigCommand, Figure, Measure, Row, Section, Setup, System, Target, Trial};
use super::workload::{Expect, Workload};

const MILLION: u64 = 1_000_000;

const SYNC: System = System::Holdfast { durability: "sync", workers: 1, nodes: 1 };
const CACHE: System = System::Holdfast { durability: "off", workers: 1, nodes: 1 };
const TWO_WORKERS: System = System::Holdfast { durability: "sync", workers: 2, nodes: 1 };
const THREE_NODES: System = System::Holdfast { durability: "sync", workers: 1, nodes: 3 };
const VALKEY: System = System::Valkey { fsynced: false };
const VALKEY_FSYNCED: System = System::Valkey { fsynced: true };

const GET: Workload = Workload::new("GET key:############", MILLION, Expect::Value);
const SET: Workload = Workload::new("SET key:############ VALUE", MILLION, Expect::Ok);
const SET_TTL: Workload = Workload::new("SET key:############ VALUE EX 86400", MILLION, Expect::Ok);

pub fn sections() -> Vec<Section> {
    let section = |name, by_default, rows| Section { name, by_default, rows };
    // Memory comes first, as it is read from servers that later groups go on to write to.
    vec![
        section("memory", true, memory()),
        section("scale", true, scale()),
        section("reads", true, reads()),
        section("writes", true, writes()),
        section("workers", true, workers()),
        section("restart", true, restart()),
        section("checkpoint", true, checkpoint()),
        section("contention", false, contention()),
        section("replication", false, replication()),
        section("collections", false, collections()),
        section("slices", false, slices()),
        section("memcached", false, memcached()),
    ]
}

/// The same trial on two setups.
fn row(
    name: &'static str,
    [ours, peer]: [Setup; 2],
    trial: Trial,
    figure: Figure,
    target: Target,
) -> Row {
    let on = |setup| Measure { setup, trial, figure };
    Row { name, ours: on(ours), peer: on(peer), target }
}

fn both(ours: System, peer: System, data: Workload) -> [Setup; 2] {
    [ours.with(data), peer.with(data)]
}

fn footprint(name: &'static str, setups: [Setup; 2], ratio: f64) -> Row {
    row(name, setups, Footprint, BytesPerItem, RatioAtMost(ratio))
}

fn per_cpu_second(name: &'static str, setups: [Setup; 2], trial: Trial, ratio: f64) -> Row {
    row(name, setups, trial, PerCpuSecond, RatioAtLeast(ratio))
}

fn per_second(name: &'static str, setups: [Setup; 2], trial: Trial, ratio: f64) -> Row {
    row(name, setups, trial, PerSecond, RatioAtLeast(ratio))
}

fn memory() -> Vec<Row> {
    vec![
        footprint("resident bytes per key", both(SYNC, VALKEY, SET), 0.85),
        footprint("resident bytes per key with a TTL", both(SYNC, VALKEY, SET_TTL), 0.7),
    ]
}

/// Durability is off, so that these rows show the keyspace and not the disk.
fn scale() -> Vec<Row> {
    let many = |workload: Workload| workload.over(10 * MILLION);
    let sizes = [CACHE.with(many(SET)), CACHE.with(SET)];
    let time = |name, workload| {
        let mut row = row(name, sizes, Timed(workload, 16), CpuNanosEach, RatioAtMost(1.3));
        row.ours.trial = Timed(many(workload), 16);
        row
    };
    vec![
        row(
            "worst GET while growing to 10M keys, durability off",
            both(CACHE, VALKEY, many(SET)),
            Growth,
            ProbeWorstMillis,
            OursAtMost(20.0),
        ),
        footprint("bytes per key, 10M keys against 1M, durability off", sizes, 1.3),
        time("CPU per GET, pipeline 16, 10M keys against 1M, durability off", GET),
        time("CPU per SET, pipeline 16, 10M keys against 1M, durability off", SET),
    ]
}

fn reads() -> Vec<Row> {
    let setups = both(SYNC, VALKEY, SET);
    vec![
        per_cpu_second("GET per CPU-second, pipeline 1", setups, Timed(GET, 1), 1.0),
        per_cpu_second("GET per CPU-second, pipeline 16", setups, Timed(GET, 16), 1.7),
        per_cpu_second("GET per CPU-second, pipeline 64", setups, Timed(GET, 64), 2.5),
    ]
}

fn writes() -> Vec<Row> {
    let (timed, probed) = (Timed(SET, 16), Probed(SET, 16));
    let neither = both(CACHE, VALKEY, SET);
    let only_ours = both(SYNC, VALKEY, SET);
    let fsynced = both(SYNC, VALKEY_FSYNCED, SET);
    vec![
        per_cpu_second("SET per CPU-second, pipeline 16, neither persisted", neither, timed, 1.7),
        per_cpu_second("SET per CPU-second, pipeline 16, only ours fsynced", only_ours, timed, 1.0),
        per_second("SET per second, pipeline 16, both fsynced", fsynced, probed, 1.5),
        row(
            "p99 of GETs of other keys, both fsynced",
            fsynced,
            probed,
            ProbeP99Millis,
            RatioAtMost(0.5),
        ),
    ]
}

/// On a machine with two cores, the second worker shares its core with the load.
fn workers() -> Vec<Row> {
    let setups = both(TWO_WORKERS, SYNC, SET);
    let rate = |name, workload| row(name, setups, Timed(workload, 16), PerSecond, Target::None);
    vec![
        rate("GET per second, pipeline 16, two workers against one", GET),
        rate("SET per second, pipeline 16, two workers against one", SET),
    ]
}

fn restart() -> Vec<Row> {
    let [ours, valkey] = both(SYNC, VALKEY, SET.over(2 * MILLION));
    let time = |name, ours| row(name, [ours, valkey.saved()], Restart, Seconds, RatioAtMost(0.5));
    let name = "import of 2M keys until they are durable and served, against a load of that file";
    let mut import = row(name, [valkey.saved(); 2], Restart, Seconds, RatioAtMost(1.0));
    import.ours.trial = Import(SYNC);
    vec![
        import,
        time("restart with 2M keys after SAVE, against an RDB load", ours.saved()),
        time("restart with 2M keys after kill -9 and no SAVE, against an RDB load", ours),
    ]
}

fn checkpoint() -> Vec<Row> {
    vec![row(
        "peak memory in BGSAVE under full write load, over that before it",
        both(SYNC, VALKEY, SET),
        Checkpoint(SET),
        PeakOverBefore,
        OursAtMost(1.2),
    )]
}

/// A GET costs the load's core as much as the server's, so one core could not offer twice the
/// capacity. This request costs the server about 75 microseconds. One that is refused still costs
/// a few to read, so goodput is lower with cheaper requests.
fn contention() -> Vec<Row> {
    // Ten sets of about 450 members.
    let members = Workload::new("SADD set:? member:???", 6000, Expect::AnyInteger);
    let request = Workload::new("SINTERCARD 2 set:0 set:1", 1, Expect::AnyInteger);
    let setups = both(SYNC, VALKEY, members);
    let overload = |name, figure, target| row(name, setups, Overload(request), figure, target);
    vec![
        overload(
            "twice the capacity: replies within 10 ms, of the most at any load",
            Percent,
            OursAtLeast(90.0),
        ),
        overload("the same, of the capacity with pipelines", Figure::Multiple, Target::None),
        overload(
            "twice the capacity: p99 of answered requests",
            ProbeP99Millis,
            OursAtMost(TARGET_MILLIS as f64),
        ),
        overload("twice the capacity: until 100 ms were normal again", Seconds, OursAtMost(1.0)),
        row(
            "users with 2 and 200 connections: the smaller share",
            setups,
            Tenants(request),
            Percent,
            OursAtLeast(40.0),
        ),
    ]
}

/// Durability is off. `mg` is the faster of memcached's two ways to get.
fn memcached() -> Vec<Row> {
    let workload = |request, reply| Workload::new(request, MILLION, Expect::Memcached(reply));
    let get = workload("mg key:############ v\r\n", "VA 32\r\nVALUE\r\n");
    let set = workload("set key:############ 0 0 32\r\nVALUE\r\n", "STORED\r\n");
    let setups = both(CACHE, System::Memcached, set);
    vec![
        per_cpu_second("memcached mg per CPU-second, pipeline 1", setups, Timed(get, 1), 1.0),
        per_cpu_second("memcached mg per CPU-second, pipeline 16", setups, Timed(get, 16), 2.0),
        per_cpu_second("memcached set per CPU-second, pipeline 1", setups, Timed(set, 1), 1.0),
        per_cpu_second("memcached set per CPU-second, pipeline 16", setups, Timed(set, 16), 2.0),
    ]
}

/// Collections have a million elements, and the union is of two sets of that size that share none.
fn slices() -> Vec<Row> {
    const fn filling(template: &'static str) -> Workload {
        Workload::new(template, MILLION, Expect::AnyInteger)
    }
    const SETS: &[Workload] =
        &[filling("SADD set member:#########"), filling("SADD other another:########")];
    const HASH: &[Workload] = &[filling("HSET hash field:########## VALUE")];
    const BOARD: &[Workload] = &[filling("ZADD board 1???????? member:#########")];
    const LIST: &[Workload] = &[filling("RPUSH list VALUE")];
    let setups = both(SYNC, VALKEY, SET.over(2 * MILLION));
    let mut rows = Vec::new();
    for (request, needs, least_count) in [
        ("SMEMBERS set", &SETS[..1], MILLION),
        ("HGETALL hash", HASH, 2 * MILLION),
        ("ZRANGE board 0 -1", BOARD, MILLION),
        ("LRANGE list 0 -1", LIST, MILLION),
        ("KEYS *", &[], 2 * MILLION),
        ("SUNIONSTORE union set other", SETS, 2 * MILLION),
    ] {
        let command = BigCommand { request, needs, least_count };
        let (name, trial) = (command.name(), Beside(command));
        let [beside, alone] = [format!("GET p99 beside a loop of {name}"), format!("{name} alone")];
        rows.push(row(beside.leak(), setups, trial, ProbeP99Millis, RatioAtMost(0.05)));
        rows.push(row(alone.leak(), setups, trial, Millis, RatioAtMost(1.2)));
    }
    let against_quiet = |name, setup, trial| {
        let target = Target::RatioOrOursAtMost(3.0, 2.0);
        let mut row = row(name, [setup; 2], trial, ProbeP99Millis, target);
        row.peer.figure = QuietP99Millis;
        row
    };
    let expiry = MassExpiry(SET.over(2 * MILLION));
    rows.extend([
        against_quiet("GET p99 while 2M keys expire at once, against quiet", SYNC.empty(), expiry),
        against_quiet("GET p99 during a checkpoint, against quiet", setups[0], ProbedCheckpoint),
    ]);
    rows
}

/// All nodes share one core and one disk.
fn replication() -> Vec<Row> {
    let etcd = [THREE_NODES.with(SET), System::Etcd.empty()];
    let valkey = both(THREE_NODES, VALKEY_FSYNCED, SET);
    let single = both(THREE_NODES, SYNC, SET);
    vec![
        per_second("SET per second, pipeline 1, three nodes each", etcd, Timed(SET, 1), 4.0),
        per_second(
            "SET per second, pipeline 16, three nodes against one fsynced",
            valkey,
            Timed(SET, 16),
            0.4,
        ),
        per_second(
            "GET per second, pipeline 16, leader of three against a single node",
            single,
            Timed(GET, 16),
            0.9,
        ),
    ]
}

/// Durability is off and the pipeline is 16. Writes go to one collection, of up to a million random
/// members.
fn collections() -> Vec<Row> {
    let counting = |template| Workload::new(template, MILLION, Expect::AnyInteger);
    let hset = counting("HSET hash field:########## VALUE");
    let sadd = counting("SADD set member:#########");
    let zadd = counting("ZADD board 1???????? member:#########");
    let lpush = counting("LPUSH list VALUE").over(2 * MILLION);
    let lpop = Workload::new("LPOP list", 1, Expect::Value);
    let lrange = Workload::new("LRANGE list 0 99", 1, Expect::Values(100));
    let xadd = Workload::new("XADD stream * field VALUE", 1, Expect::AnyString);
    let script = Workload::new("EVALSHA DIGEST 1 key:############ VALUE", MILLION, Expect::Value)
        .running(
            "local old = redis.call('GET', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1]) return old",
        );
    let small_hash = counting(
        "HSET hash:########### field0 v??????? field1 v??????? field2 v??????? field3 v??????? \
         field4 v??????? field5 v??????? field6 v??????? field7 v??????? field8 v??????? \
         field9 v???????",
    );

    let empty = [CACHE.empty(), VALKEY.empty()];
    let holding = |data| both(CACHE, VALKEY, data);
    let write =
        |name, setups, workload| per_cpu_second(name, setups, Counted(workload, lpush.items), 1.3);
    vec![
        footprint("resident bytes per hash of ten fields", holding(small_hash), 0.9),
        footprint("resident bytes per member of a sorted set of 1M", holding(zadd), 0.7),
        write("HSET per CPU-second", empty, hset),
        write("LPUSH per CPU-second", empty, lpush),
        write("LPOP per CPU-second", holding(lpush), lpop),
        write("SADD per CPU-second", empty, sadd),
        write("ZADD per CPU-second", empty, zadd),
        write("XADD per CPU-second", empty, xadd),
        per_cpu_second(
            "LRANGE 100 per CPU-second",
            holding(lpush.over(1000)),
            Timed(lrange, 16),
            1.3,
        ),
        per_cpu_second(
            "EVALSHA of a GET and a SET per CPU-second",
            holding(SET),
            Timed(script, 16),
            1.0,
        ),
    ]
}
