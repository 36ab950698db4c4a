//! The same rules go to Holdfast and to Valkey, which must describe and judge them alike.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use client::{Client, Frame};

const RULES: &str = "on off nopass resetpass reset >a >b skip-sanitize-payload clearselectors \
    ~* ~a* ~b %R~a* %W~a* %R~b %W~b %R~* %rw~c %~a resetkeys &* &n* &old resetchannels \
    db=0 db=2,0 db=0,1 db=x db=-1 alldbs +@all +@all +@all -@all +@read -@write +@write \
    -@dangerous +@slow -@fast +@nothing +get -GET +set +sort +copy +nothing +select|1 -select|1 \
    +config -config|set +config|get +config|nothing +config|get|a +get| +publish +psubscribe -debug ?";
/// Requests whose keys, channels or databases depend on their options.
const REQUESTS: &str = "GET a1, SET a1 v, SET b v GET, MGET a1 b c, COPY a1 b, COPY b a1 DB 2, MOVE b 1, \
    SELECT 1, SELECT 2, SWAPDB 0 1, FLUSHALL, BITFIELD b GET u8 0, BITFIELD b INCRBY u8 0 1, \
    SORT a1 STORE b, SORT a1 STORE b STORE c, ZUNIONSTORE b 2 a1 a2, XREAD STREAMS a1 b 0 0, \
    GEORADIUS a1 1 1 1 km STORE b, EVAL x 1 b, EXISTS b, PFMERGE b a1, PUBLISH news x, SUBSCRIBE news old, \
    PSUBSCRIBE n*, PSUBSCRIBE ne*, CONFIG GET a, CONFIG SET a b, PING, AUTH a";
/// Valkey does not check the database that these take from, nor the key of a PFMERGE without sources.
const STRICTER: [&str; 3] = ["copy 1 1", "move 1 1", "pfmerge 1"];
const ROUNDS: usize = 150;

struct Pair {
    servers: [Client; 2],
    differences: BTreeSet<String>,
}

impl Pair {
    fn ask(&mut self, requests: &[String]) -> Result<[Vec<Frame>; 2]> {
        let [ours, theirs] = self.servers.each_mut().map(|server| {
            requests.iter().for_each(|it| server.queue(&Vec::from_iter(it.split_whitespace())));
            requests.iter().map(|_| server.receive()).collect::<Result<Vec<_>, _>>()
        });
        Ok([ours?, theirs?])
    }

    /// Which word a refusal blames is left out for a database, where Valkey's is arbitrary.
    fn compare(&mut self, context: &str, requests: &[String]) -> Result<()> {
        let show =
            |reply: &Frame| reply.to_string().split("access database").next().map(str::to_owned);
        let [ours, theirs] = self.ask(requests)?;
        for ((request, ours), theirs) in requests.iter().zip(ours).zip(theirs) {
            if show(&ours) != show(&theirs) {
                self.differences
                    .insert(format!("{context}: {request}: {ours}, but Valkey has {theirs}"));
            }
        }
        Ok(())
    }

    /// A request of the least length for each command that both have.
    fn requests_of_all_commands(&mut self) -> Result<Vec<String>> {
        fn add(commands: &Frame, into: &mut BTreeSet<(String, usize)>) -> Option<()> {
            for command in commands.items()? {
                let [name, Frame::Integer(arity), .., subcommands] = command.items()? else {
                    return None;
                };
                match subcommands.items()? {
                    [] => {
                        _ = into
                            .insert((name.text()?.replace('|', " "), arity.unsigned_abs() as usize))
                    }
                    _ => add(subcommands, into)?,
                }
            }
            Some(())
        }
        let mut known = [BTreeSet::new(), BTreeSet::new()];
        for (reply, known) in self.ask(&["COMMAND".to_owned()])?.iter().zip(&mut known) {
            add(&reply[0], known).context("COMMAND gave no list of commands")?;
        }
        let request = |(name, words): &(String, usize)| {
            name.clone() + &" 1".repeat(words - name.split(' ').count())
        };
        Ok(known[0].intersection(&known[1]).map(request).collect())
    }
}

fn trial<'a>(rules: &str, requests: impl Iterator<Item = &'a str>) -> Vec<String> {
    let head =
        [format!("ACL SETUSER u {rules}"), "ACL GETUSER u".to_owned(), "ACL LIST".to_owned()];
    head.into_iter().chain(requests.map(|request| format!("ACL DRYRUN u {request}"))).collect()
}

pub(super) fn compare(holdfast: Client, valkey: Client) -> Result<()> {
    let mut pair = Pair { servers: [holdfast, valkey], differences: BTreeSet::new() };
    let mut all = pair.requests_of_all_commands()?;
    all.retain(|request| !STRICTER.contains(&request.as_str()));
    ensure!(all.len() > 250, "only {} commands are shared", all.len());
    let [categories, _] = pair.ask(&["ACL CAT".to_owned()])?;
    let categories =
        categories[0].items().context("ACL CAT gave no list")?.iter().filter_map(Frame::text);
    let by_category = categories.map(|category| format!("~* &* +@{category}"));
    let by_reach =
        ["+@all", "+@all &* %R~*", "+@all &* %W~*", "+@all &* ~* db=1", "+@all resetdbs"]
            .map(str::to_owned);
    for rules in by_category.chain(by_reach) {
        pair.compare(&rules, &trial(&format!("reset {rules}"), all.iter().map(String::as_str)))?;
    }

    pair.ask(&["ACL DELUSER u".to_owned()])?;
    let (choices, mut random) = (Vec::from_iter(RULES.split(' ')), fastrand::Rng::with_seed(1));
    for round in 0..ROUNDS {
        let mut some = |most| {
            Vec::from_iter(
                (0..random.usize(..most)).map(|_| choices[random.usize(..choices.len())]),
            )
            .join(" ")
        };
        let start = if round % 4 == 0 { "reset +@all" } else { "" };
        // An error about a selector would repeat its passwords, which only Valkey does.
        let selector = if round % 3 == 0 {
            format!("(+@all {})", some(4).replace('>', "~"))
        } else {
            String::new()
        };
        let rules = format!("{start} {} {selector}", some(6));
        pair.compare(&format!("round {round}"), &trial(&rules, REQUESTS.split(", ")))?;
    }
    let shown = Vec::from_iter(pair.differences.iter().take(40).map(String::as_str));
    ensure!(shown.is_empty(), "{} differences:\n{}", pair.differences.len(), shown.join("\n"));
    Ok(())
}
