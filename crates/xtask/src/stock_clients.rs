//! Installs and runs the programs under `interop/`, whose README says what they expect.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};

use crate::group::Group;
use crate::process::{Process, wait_for};
use crate::server::{Launch, PATIENCE};
use crate::workspace;

const EXIT_POLL: Duration = Duration::from_millis(20);

/// A folder under `interop/`.
#[derive(Clone, Copy)]
pub struct Program {
    pub folder: &'static str,
    pub language: Language,
    pub route: Route,
}

#[derive(Clone, Copy)]
pub enum Language {
    Python,
    JavaScript,
    Go,
    Ruby,
}

/// How a program reaches a group of several nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// It asks any node for the leader, which is then killed.
    Sentinel,
    /// It knows only of one follower.
    Follower,
    /// Likewise, and only of its port for memcached's clients.
    Memcached,
}

pub fn run(program: Program, holdfast: &Launch, nodes: usize) -> Result<()> {
    let mut command = install(program.folder, program.language)?;
    let mut group = Group::start(&holdfast.clone().with_port("memcached-port"), nodes)?;
    // The leader comes first, so that the kill also takes the Sentinel that was asked first.
    let leader = group.leader()?;
    group.nodes.swap(0, leader);
    let fails_over = program.route == Route::Sentinel && nodes > 1;
    let known = &group.nodes[if fails_over { 0 } else { nodes - 1 }..];
    for node in known {
        let is_memcached = program.route == Route::Memcached;
        command.arg(
            if is_memcached { node.address_of("memcached-port")? } else { node.address }
                .to_string(),
        );
    }
    let folder = workspace::scratch()?;
    let mut program = Process::start_piped(&mut command, folder.path().join("errors"))?;
    converse(&mut program, &mut group, fails_over)
        .map_err(|error| anyhow!("{error:#}{}{}", program.log_tail(), group.log_tails()))
}

fn converse(program: &mut Process, group: &mut Group, fails_over: bool) -> Result<()> {
    let lines = output_lines(program);
    if fails_over {
        expect_leader(&lines, group)?;
        drop(group.nodes.remove(0));
        writeln!(program.child().stdin.take().expect("stdin is a pipe"), "killed")?;
        expect_leader(&lines, group)?;
    }
    let status =
        wait_for("the client to end", PATIENCE, EXIT_POLL, || Ok(program.child().try_wait()?))?;
    ensure!(status.success(), "the client failed ({status})");
    group.ensure_running()
}

/// A follower would forward the client's writes, so only the port shows that it found the leader.
fn expect_leader(lines: &Receiver<String>, group: &Group) -> Result<()> {
    let port = lines.recv_timeout(PATIENCE).context("the client reached no node")?;
    let node = group.nodes.iter().find(|node| node.address.port().to_string() == port);
    let node = node.with_context(|| format!("the client printed {port:?}: no live node's port"))?;
    let state = node.connect()?.info("consensus")?.remove("state").unwrap_or_default();
    ensure!(state == "leader", "the client went to {}, whose state is {state:?}", node.address);
    Ok(())
}

/// Through a thread, so that waiting for a line can time out.
pub fn output_lines(program: &mut Process) -> Receiver<String> {
    let output = BufReader::new(program.child().stdout.take().expect("stdout is a pipe"));
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l)));
    lines
}

/// Installs the library under `target/`, and gives the command that runs its program.
pub fn install(folder: &str, language: Language) -> Result<Command> {
    let sources = workspace::root().join("interop").join(folder);
    let installed = workspace::target().join("interop").join(folder);
    match language {
        Language::Python => install_python(&sources, &installed),
        Language::JavaScript => install_node(&sources, &installed),
        Language::Go => Ok(Command::new(workspace::build_go(&format!("interop/{folder}"))?)),
        Language::Ruby => find_gem(folder, &sources),
    }
}

/// The gem comes from the system's packages, which are not this tool's to change.
fn find_gem(gem: &str, sources: &Path) -> Result<Command> {
    workspace::run(Command::new("ruby").args(["-e", &format!("gem '{gem}'")]))
        .with_context(|| format!("{gem} is missing; on Debian, install ruby-{gem}"))?;
    let mut check = Command::new("ruby");
    check.arg(sources.join("check.rb"));
    Ok(check)
}

fn install_python(sources: &Path, environment: &Path) -> Result<Command> {
    if !environment.join("bin/pip").is_file() {
        workspace::run(Command::new("python3").args(["-m", "venv"]).arg(environment))?;
    }
    let python = || Command::new(environment.join("bin/python"));
    let mut pip = python();
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"]);
    workspace::run(pip.arg(sources.join("requirements.txt")))?;
    let mut check = python();
    check.arg("-B").arg(sources.join("check.py"));
    Ok(check)
}

/// Node finds packages beside the source, so the program is copied to where they are installed.
pub fn install_node(sources: &Path, folder: &Path) -> Result<Command> {
    fs::create_dir_all(folder)?;
    for file in ["check.js", "package.json", "package-lock.json"] {
        fs::copy(sources.join(file), folder.join(file))
            .with_context(|| format!("copying {file}"))?;
    }
    let mut npm = Command::new("npm");
    npm.args([
        "ci",
        "--omit=dev",
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--loglevel=error",
    ]);
    workspace::run(npm.arg("--prefer-offline").current_dir(folder))?;
    let mut check = Command::new("node");
    check.arg(folder.join("check.js"));
    Ok(check)
}
