//! The subcommands that show what a node's flight recorder has found.

pub mod top;
pub mod why;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use client::{Client, Frame};
use serde::de::DeserializeOwned;

use crate::dialer;

/// A node that is being asked why it is slow may well be.
const TIMEOUT: Duration = Duration::from_secs(15);

fn ask<T: DeserializeOwned>(client: &mut Client, request: &[&str]) -> Result<T> {
    match client.call(request)? {
        Frame::Error(why) => Err(dialer::explain_denial(client::refusal(&why)).into()),
        reply => serde_json::from_str(reply.text().unwrap_or_default())
            .context("its answer is not understood; is it a Holdfast node of this version?"),
    }
}

/// The node has escaped all names, but a terminal should not have to trust it.
fn print(text: &str) -> io::Result<()> {
    let safe = text.replace(|letter: char| letter.is_control() && letter != '\n', "?");
    io::stdout().write_all(safe.as_bytes())
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    Ok(print(&(serde_json::to_string_pretty(value)? + "\n"))?)
}
