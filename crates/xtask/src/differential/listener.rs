//! Reads a subscriber, whose commands have any number of replies, with messages among them.

use wire::Frame;

use super::link::Link;
use super::script::Command;

/// PING echoes this in every mode, which marks the end of what came before.
const FENCE: &[u8] = b"(fence)";

/// Sends `command`, and gives its replies and the messages that came before them.
///
/// Holdfast hands a message to other threads and nodes after the publisher has its reply, so the
/// first `awaited` messages are read before the command is sent.
pub fn converse(link: &mut Link, command: &Command, awaited: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    let mut read = || {
        for _ in 0..awaited {
            frames.push(link.next()?);
        }
        link.send(&[command, &Command::of(&[b"PING", FENCE])]);
        loop {
            let frame = link.next()?;
            if frame.items().and_then(<[Frame]>::last).unwrap_or(&frame).bytes() == Some(FENCE) {
                return std::io::Result::Ok(());
            }
            frames.push(frame);
        }
    };
    if let Err(error) = read() {
        frames.push(link.failure(error));
    }
    // No order is defined among the patterns that match one message.
    frames.sort_by_key(|frame| match frame.items() {
        Some([kind, pattern, ..]) if kind.text() == Some("pmessage") => Some(pattern.clone()),
        _ => None,
    });
    frames
}

pub fn is_message(frame: &Frame) -> bool {
    let kind = frame.items().and_then(|items| items.first()?.text());
    matches!(kind, Some("message" | "pmessage" | "smessage"))
}
