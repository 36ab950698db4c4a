//! Subcommands that ask a running group.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use client::Frame;
use serde_json::json;

use crate::dialer::Remote;
use crate::reachability::{Reachability, numbered};

const TIMEOUT: Duration = Duration::from_secs(2);
/// How long a change may take, elections included.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL_PERIOD: Duration = Duration::from_millis(20);

type Fields = BTreeMap<String, String>;

struct Member {
    id: String,
    address: String,
    role: String,
    /// None while no leader reports on it.
    reachable: Option<bool>,
    synced_index: Option<u64>,
}

/// One node's view of its group.
struct Group {
    fields: Fields,
    members: Vec<Member>,
}

pub fn consensus_info(node: &Remote) -> Result<Fields> {
    node.ask(TIMEOUT, |mut client| client.info("consensus"))
}

/// The key for the links of a group that has no `peer-secret`.
pub fn invitation(node: &Remote) -> Result<String> {
    node.ask(TIMEOUT, |mut client| match client.call(&["HOLDFAST", "INVITE"])? {
        Frame::Error(why) => Err(client::refusal(&why)),
        reply => Ok(reply.text().unwrap_or_default().to_owned()),
    })
}

impl Group {
    fn ask(node: &Remote) -> Result<Group> {
        let fields = consensus_info(node)?;
        if !fields.contains_key("node_id") {
            bail!("{node} is not a Holdfast node");
        }
        let members = numbered(&fields, "member").into_iter().map(|parts| {
            let text = |name| parts.get(name).copied().unwrap_or_default().to_owned();
            Member {
                id: text("id"),
                address: text("address"),
                role: text("role"),
                reachable: parts.get("reachable").map(|&flag| flag == "1"),
                synced_index: parts.get("synced_index").and_then(|index| index.parse().ok()),
            }
        });
        Ok(Group { members: members.collect(), fields })
    }

    fn text(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or_default()
    }

    fn leader(&self) -> Option<&Member> {
        self.members.iter().find(|member| member.role == "leader")
    }

    fn member(&self, name: &str) -> Result<&Member> {
        let found = self.members.iter().find(|member| member.id == name || member.address == name);
        found.with_context(|| {
            format!("no member has the id or address {name:?}; see holdfast status")
        })
    }

    /// In log entries, behind the member that is furthest along.
    fn lag(&self, member: &Member) -> Option<u64> {
        Some(
            self.members.iter().filter_map(|member| member.synced_index).max()?
                - member.synced_index?,
        )
    }
}

pub fn status(node: &Remote, as_json: bool) -> Result<()> {
    let group = Group::ask(node)?;
    let reachability = Reachability::new(&group.fields);
    if as_json {
        let members = group.members.iter().map(|member| {
            json!({
                "id": member.id,
                "address": member.address,
                "role": member.role,
                "reachable": member.reachable,
                "synced_index": member.synced_index,
                "lag": group.lag(member),
            })
        });
        let mut status = json!({
            "cluster_id": group.text("cluster_id"),
            "node_id": group.text("node_id"),
            "state": group.text("state"),
            "term": group.number("term"),
            "commit_index": group.number("commit_index"),
            "voters": group.number("voters"),
            "leader": group.leader().map(|leader| &leader.address),
            "members": Vec::from_iter(members),
        });
        reachability.add_to(&mut status);
        println!("{status:#}");
        return Ok(());
    }
    let (cluster, term, committed) =
        (group.text("cluster_id"), group.text("term"), group.text("commit_index"));
    println!("group {cluster}, term {term}, committed through entry {committed}");
    let width = group.members.iter().map(|member| member.address.len()).max().unwrap_or(0).max(7);
    println!("{:16}  {:width$}  {:8}  {:9}  LAG", "ID", "ADDRESS", "ROLE", "REACHABLE");
    for member @ Member { id, address, role, reachable, .. } in &group.members {
        let reachable =
            reachable.map_or("?", |is_reachable| if is_reachable { "yes" } else { "no" });
        let lag = group.lag(member).map_or("?".to_owned(), |entries| entries.to_string());
        println!("{id:16}  {address:width$}  {role:8}  {reachable:9}  {lag}");
    }
    print!("{}", reachability.text());
    if group.text("removed") == "1" {
        println!("{node} has been removed from the group.");
    } else if group.leader().is_none() {
        println!("{node} knows of no leader.");
    }
    Ok(())
}

pub fn transfer(node: &Remote, member: Option<&str>) -> Result<()> {
    let group = led_group(node)?;
    let wanted = member.map(|name| group.member(name)).transpose()?;
    let old = group.leader().expect("it is led");
    if wanted.is_none_or(|wanted| wanted.id != old.id) {
        tell_leader(node, &Vec::from_iter(["HOLDFAST", "TRANSFER"].into_iter().chain(member)))?;
        let is_done = |new: &Member| wanted.map_or(new.id != old.id, |wanted| new.id == wanted.id);
        wait_for(node, "leadership to move", |group| group.leader().is_some_and(is_done))?;
    }
    println!("{} leads", led_group(node)?.leader().expect("it is led").address);
    Ok(())
}

pub fn remove(node: &Remote, member: &str) -> Result<()> {
    let group = led_group(node)?;
    let leaving = group.member(member)?;
    if leaving.role == "leader" {
        transfer(node, None).context("the leader can leave only after handing over")?;
    }
    // The node that was asked may be the one that leaves.
    let leader = node.dialer.at(&led_group(node)?.leader().expect("it is led").address);
    tell_leader(&leader, &["HOLDFAST", "REMOVE", &leaving.id])?;
    wait_for(&leader, "the removal to commit", |group| group.member(&leaving.id).is_err())?;
    println!("removed {} ({}); stop it if it is running", leaving.address, leaving.id);
    Ok(())
}

fn led_group(node: &Remote) -> Result<Group> {
    wait_for(node, "a leader", |group| group.leader().is_some())
}

fn wait_for(node: &Remote, what: &str, is_done: impl Fn(&Group) -> bool) -> Result<Group> {
    let started = Instant::now();
    loop {
        let group = Group::ask(node)?;
        if is_done(&group) {
            return Ok(group);
        }
        if started.elapsed() > PATIENCE {
            bail!("gave up waiting for {what}; see holdfast status");
        }
        sleep(POLL_PERIOD);
    }
}

fn tell_leader(node: &Remote, request: &[&str]) -> Result<()> {
    let started = Instant::now();
    loop {
        let group = led_group(node)?;
        let leader = &group.leader().expect("it is led").address;
        match node.dialer.at(leader).ask(TIMEOUT, |mut client| client.call(request))? {
            Frame::Error(text) if text.starts_with("TRYAGAIN") && started.elapsed() < PATIENCE => {
                sleep(POLL_PERIOD)
            }
            Frame::Error(text) => {
                bail!("{}", text.split_once(' ').map_or(&*text, |(_code, why)| why))
            }
            _ => return Ok(()),
        }
    }
}
