//! Keyspace notifications. Each line of `events.txt` is a request, an arrow, and its events.

use keyspace::{Effect, Effects, EventClasses};
use wire::split_words;

use crate::fixture::Fixture;

/// The messages that a request logs, each as its payload and channel.
fn messages(fixture: &mut Fixture, request: &str) -> Vec<String> {
    let logged = fixture.log.len();
    fixture.call(&split_words(request.as_bytes()).unwrap());
    let effects = fixture.log[logged..].iter().flat_map(|record| Effects::new(record));
    let shown = effects.filter_map(|effect| match effect.unwrap() {
        Effect::Publish(it) => {
            Some(format!("{} {}", it.payload.escape_ascii(), it.channel.escape_ascii()))
        }
        _ => None,
    });
    shown.collect()
}

fn listening_to(classes: &str) -> Fixture {
    let fixture = Fixture::new();
    fixture.keyspace.listeners.set_classes(EventClasses::parse(classes).unwrap());
    fixture
}

#[test]
fn each_command_raises_its_events_in_order() {
    let (mut fixture, mut mismatches) = (listening_to("AKnm"), Vec::new());
    for line in include_str!("../transcripts/events.txt").lines() {
        if line == "! wait" {
            fixture.wait(1000);
        }
        let Some((request, expected)) = line.split_once(" ->") else { continue };
        let events = messages(&mut fixture, request).join(", ").replace("__keyspace@", "");
        let events = events.replace("0__:", "").replace("__:", ":");
        if events != expected.trim() {
            mismatches.push(format!("{line}\n  got {events}"));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    fixture.assert_recoverable();
}

#[test]
fn only_the_chosen_classes_and_channels_are_published() {
    let mut fixture = listening_to("El");
    assert_eq!(messages(&mut fixture, "SET s v EX 9"), [""; 0]);
    assert_eq!(messages(&mut fixture, "LPUSH l v"), ["l __keyevent@0__:lpush"]);
    assert_eq!(messages(&mut fixture, "LPOP l"), ["l __keyevent@0__:lpop"]);
}
