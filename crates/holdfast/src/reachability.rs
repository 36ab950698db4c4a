//! For `holdfast status`: who reaches whom and how quickly, and which link or node is at fault.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};

/// A wider matrix would not fit a terminal.
const MAX_COLUMNS: usize = 12;
/// A slow link takes so many times as long as the median one, and the margin besides.
const SLOW_FACTOR: u64 = 3;
const SLOW_MARGIN_MICROS: u64 = 15_000;

type Parts<'a> = BTreeMap<&'a str, &'a str>;

/// One direction of a link.
#[derive(Clone, Copy)]
struct Link {
    is_up: bool,
    round_trip_micros: Option<u64>,
}

struct Fault<'a> {
    kind: &'static str,
    /// The addresses of the node, or of the link's sender and receiver.
    nodes: Vec<&'a str>,
    text: String,
}

/// As one node knows it. Members go by their place in its list.
pub struct Reachability<'a> {
    members: Vec<Parts<'a>>,
    /// The node that was asked, if it is a member.
    me: Option<usize>,
    links: BTreeMap<(usize, usize), Link>,
    /// That node's routes that are not direct: each one's destination and relays.
    detours: Vec<(usize, Vec<usize>)>,
}

/// The parts of INFO's lines `NAME0`, `NAME1` and so on.
pub fn numbered<'a>(fields: &'a BTreeMap<String, String>, name: &str) -> Vec<Parts<'a>> {
    let lines = (0..).map_while(|number| fields.get(&format!("{name}{number}")));
    lines.map(|line| line.split(',').filter_map(|part| part.split_once('=')).collect()).collect()
}

fn micros(parts: &Parts<'_>, name: &str) -> Option<u64> {
    parts.get(&*format!("{name}_usec"))?.parse().ok()
}

fn millis(micros: u64) -> String {
    format!("{:.1}", micros as f64 / 1000.0)
}

impl<'a> Reachability<'a> {
    /// From the fields of `INFO consensus`.
    pub fn new(fields: &'a BTreeMap<String, String>) -> Reachability<'a> {
        let members = numbered(fields, "member");
        let place = |id: &str| members.iter().position(|member| member.get("id") == Some(&id));
        let link = |parts: Parts<'_>| {
            let ends = (place(parts.get("from")?)?, place(parts.get("to")?)?);
            let round_trip_micros = micros(&parts, "round_trip");
            Some((ends, Link { is_up: *parts.get("up")? == "1", round_trip_micros }))
        };
        let detour = |parts: Parts<'_>| {
            let relays = parts.get("through")?.split('+').map(place).collect::<Option<_>>()?;
            Some((place(parts.get("to")?)?, relays))
        };
        Reachability {
            me: fields.get("node_id").and_then(|id| place(id)),
            links: numbered(fields, "link").into_iter().filter_map(link).collect(),
            detours: numbered(fields, "detour").into_iter().filter_map(detour).collect(),
            members,
        }
    }

    /// Adds to the JSON of `holdfast status`, which lists the same members.
    pub fn add_to(&self, status: &mut Value) {
        for (place, member) in self.members.iter().enumerate() {
            let entry = &mut status["members"][place];
            entry["slow"] = json!(member.get("slow"));
            for name in ["stall", "sync", "round_trip"] {
                entry[format!("{name}_usec")] = json!(micros(member, name));
            }
        }
        let link = |(&(from, to), link): (&(usize, usize), &Link)| {
            json!({
                "from": self.address(from),
                "to": self.address(to),
                "up": link.is_up,
                "round_trip_usec": link.round_trip_micros,
            })
        };
        let detour = |(to, relays): &(usize, Vec<usize>)| {
            let (to, through) = (self.address(*to), self.addresses(relays));
            json!({ "to": to, "through": through })
        };
        let fault =
            |Fault { kind, nodes, text }| json!({ "kind": kind, "nodes": nodes, "text": text });
        status["links"] = self.links.iter().map(link).collect();
        status["detours"] = self.detours.iter().map(detour).collect();
        status["faults"] = self.faults().into_iter().map(fault).collect();
    }

    /// The matrix, then a line for each fault and each detour. Empty for a node that is alone.
    pub fn text(&self) -> String {
        let mut text = self.matrix();
        self.faults().into_iter().for_each(|fault| text += &format!("{}.\n", fault.text));
        for (to, relays) in &self.detours {
            let (me, to) = (self.me.map_or("It", |me| self.address(me)), self.address(*to));
            let relays = self.addresses(relays).join(", then ");
            let _ = writeln!(text, "{me} sends to {to} through {relays}.");
        }
        text
    }

    fn matrix(&self) -> String {
        let is_known = |&place: &usize| self.links_of(place).next().is_some();
        let places = Vec::from_iter((0..self.members.len()).filter(is_known));
        match places.len() {
            0 => return String::new(),
            1..=MAX_COLUMNS => {}
            count => return format!("\nThe links among {count} members are listed by --json.\n"),
        }
        let title = "ROUND TRIP, MS";
        let label = |place: usize| format!("{} {}", place + 1, self.address(place));
        let width = places.iter().map(|&place| label(place).len()).fold(title.len(), usize::max);
        let mut text = format!("\n{title:width$}");
        text.extend(places.iter().map(|to| format!("  {:>6}", format!("TO {}", to + 1))));
        for &from in &places {
            let _ = write!(text, "\n{:width$}", label(from));
            for &to in &places {
                let cell = match self.links.get(&(from, to)) {
                    None => if from == to { "-" } else { "?" }.to_owned(),
                    Some(Link { is_up: false, .. }) => "down".to_owned(),
                    Some(link) => link.round_trip_micros.map_or("up".to_owned(), millis),
                };
                let _ = write!(text, "  {cell:>6}");
            }
        }
        text + "\n"
    }

    /// A link is blamed only if neither of its nodes is.
    fn faults(&self) -> Vec<Fault<'a>> {
        let places = 0..self.members.len();
        // A node that hears nobody knows nothing of the others.
        if let Some(me) = self.me.filter(|&me| places.len() > 2 && self.is_cut_off(me)) {
            let text = format!("{} hears no other member", self.address(me));
            return vec![Fault { kind: "isolated", nodes: self.addresses(&[me]), text }];
        }
        let of_nodes = places.filter_map(|place| self.fault_of_node(place));
        of_nodes.chain(self.links.keys().filter_map(|&ends| self.fault_of_link(ends))).collect()
    }

    fn fault_of_node(&self, place: usize) -> Option<Fault<'a>> {
        let (member, address) = (&self.members[place], self.address(place));
        let (kind, what) = if self.is_unheard(place) {
            // A member of an earlier version answers its leader, but sends no probes.
            let is_answering = member.get("reachable") == Some(&"1");
            let or_old = if is_answering { ", or runs an older version" } else { "" };
            ("unheard", format!("is heard by no member: it is down or cut off{or_old}"))
        } else {
            let (kind, vital, what) = match *member.get("slow")? {
                "cpu" => ("slow_cpu", "stall", "its process stalls for"),
                "disk" => ("slow_disk", "sync", "its disk syncs in"),
                _ => ("slow_network", "round_trip", "it reaches a majority in"),
            };
            let now = micros(member, vital).map(|time| format!("; {what} {} ms", millis(time)));
            (kind, format!("has a slow {}{}", member["slow"], now.unwrap_or_default()))
        };
        Some(Fault { kind, nodes: vec![address], text: format!("{address} {what}") })
    }

    fn fault_of_link(&self, (from, to): (usize, usize)) -> Option<Fault<'a>> {
        let (link, back) = (self.links[&(from, to)], self.links.get(&(to, from)));
        let has_slow_network = |place: usize| {
            matches!(self.members[place].get("slow").copied(), Some("cpu" | "network"))
        };
        let (sender, receiver) = (self.address(from), self.address(to));
        let between = format!("The link between {sender} and {receiver}");
        let (kind, text) = match link {
            _ if self.is_unheard(from) || self.is_unheard(to) => return None,
            Link { is_up: false, .. } if back.is_none_or(|back| back.is_up) => {
                ("link_down_one_way", format!("The link from {sender} to {receiver} is down"))
            }
            _ if from > to => return None,
            Link { is_up: false, .. } => ("link_down", format!("{between} is down")),
            _ if has_slow_network(from) || has_slow_network(to) => return None,
            Link { round_trip_micros, .. } => {
                let time = millis(round_trip_micros.filter(|&time| self.is_slow(time))?);
                ("slow_link", format!("{between} is slow; a round trip takes {time} ms"))
            }
        };
        Some(Fault { kind, nodes: vec![sender, receiver], text })
    }

    fn is_slow(&self, micros: u64) -> bool {
        let mut times = Vec::from_iter(self.links.values().filter_map(|it| it.round_trip_micros));
        times.sort();
        micros > times[times.len() / 2] * SLOW_FACTOR + SLOW_MARGIN_MICROS
    }

    fn is_unheard(&self, place: usize) -> bool {
        Some(place) != self.me && self.is_cut_off(place)
    }

    /// Whether it has links, and none is known to work.
    fn is_cut_off(&self, place: usize) -> bool {
        self.links_of(place).map(|link| link.is_up).max() == Some(false)
    }

    fn links_of(&self, place: usize) -> impl Iterator<Item = &Link> {
        let own = self.links.iter().filter(move |((from, to), _)| place == *from || place == *to);
        own.map(|(_, link)| link)
    }

    fn address(&self, place: usize) -> &'a str {
        self.members[place].get("address").copied().unwrap_or_default()
    }

    fn addresses(&self, places: &[usize]) -> Vec<&'a str> {
        places.iter().map(|&place| self.address(place)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `a` knows of `a`, `b` and `c`. `links` are `ab ac ba bc ca cb`: a round trip in
    /// milliseconds, `up`, `down` or `?`.
    fn info(links: &str, of_c: &str) -> BTreeMap<String, String> {
        let mut fields = BTreeMap::from([("node_id".to_owned(), "a".to_owned())]);
        for (number, (id, more)) in [("a", ""), ("b", ""), ("c", of_c)].into_iter().enumerate() {
            fields.insert(format!("member{number}"), format!("id={id},address={id}:1,{more}"));
        }
        let all = ["ab", "ac", "ba", "bc", "ca", "cb"].into_iter().zip(links.split(' '));
        for (number, (ends, state)) in all.filter(|(_, state)| *state != "?").enumerate() {
            let ((from, to), up) = (ends.split_at(1), u8::from(state != "down"));
            let line = format!("from={from},to={to},up={up},round_trip_usec={state}000");
            fields.insert(format!("link{number}"), line);
        }
        fields
    }

    #[test]
    fn the_link_or_the_node_at_fault_is_named_and_nothing_else() {
        let unheard = "c:1 is heard by no member: it is down or cut off";
        let old = format!("{unheard}, or runs an older version");
        for (links, of_c, expected) in [
            ("1 1 1 1 1 1", "", ""),
            ("90 90 90 90 90 90", "", ""),
            ("1 down 1 1 down 1", "", "The link between a:1 and c:1 is down"),
            ("1 up 1 1 down 1", "", "The link from c:1 to a:1 is down"),
            ("1 ? 1 ? down down", "reachable=0", unheard),
            ("1 ? 1 ? down down", "reachable=1", &old),
            ("? ? down ? down ?", "", "a:1 hears no other member"),
            (
                "1 1 1 40 1 40",
                "",
                "The link between b:1 and c:1 is slow; a round trip takes 40.0 ms",
            ),
            ("1 1 1 40 1 40", "slow=network", "c:1 has a slow network"),
            (
                "1 1 1 1 1 1",
                "slow=disk,sync_usec=50100",
                "c:1 has a slow disk; its disk syncs in 50.1 ms",
            ),
        ] {
            let fields = info(links, of_c);
            let faults = Reachability::new(&fields).faults();
            assert_eq!(String::from_iter(faults.into_iter().map(|it| it.text)), expected);
        }
    }

    #[test]
    fn the_text_has_the_matrix_the_fault_and_the_way_around() {
        let mut fields = info("1 down 2 ? up 3", "");
        fields.insert("detour0".to_owned(), "to=c,through=b".to_owned());
        let expected = "
ROUND TRIP, MS    TO 1    TO 2    TO 3
1 a:1                -     1.0    down
2 b:1              2.0       -       ?
3 c:1               up     3.0       -
The link from a:1 to c:1 is down.
a:1 sends to c:1 through b:1.
";
        assert_eq!(Reachability::new(&fields).text(), expected);
    }
}
