//! One of the two servers, with replies made comparable.
//!
//! A CAS token is shown as its rank among the key's tokens, so both servers must change it at the
//! same requests. Times to live are rounded.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, ensure};

use super::requests::{Form, Step};
use crate::server::PATIENCE;

const NOOP: u8 = 0x0a;
/// For a key that has too few tokens: above all that either server gives.
const UNSEEN_TOKEN: u64 = u64::MAX - 1;

pub struct Twin {
    text: BufReader<TcpStream>,
    binary: BufReader<TcpStream>,
    tokens: HashMap<String, Vec<u64>>,
}

impl Twin {
    pub fn connect(address: SocketAddr) -> Result<Twin> {
        let open = || -> Result<_> {
            let stream = TcpStream::connect(address)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            Ok(BufReader::new(stream))
        };
        Ok(Twin { text: open()?, binary: open()?, tokens: HashMap::new() })
    }

    /// A no-op follows each step, to show where its replies end.
    pub fn ask(&mut self, step: &Step) -> Result<Vec<String>> {
        let seen = self.tokens.get(&step.key).and_then(|all| all.iter().rev().nth(step.token_age));
        let token = seen.copied().unwrap_or(UNSEEN_TOKEN);
        match &step.form {
            Form::Text(lines) => {
                let request = lines.replace("CAS", &token.to_string()) + "\r\nmn\r\n";
                self.text.get_mut().write_all(request.as_bytes())?;
                self.read_lines(&step.key)
            }
            Form::Binary { opcode, extras, value, has_cas } => {
                let cas = if *has_cas { token } else { 0 };
                let request = packet(*opcode, extras, &step.key, value, cas);
                self.binary
                    .get_mut()
                    .write_all(&[request, packet(NOOP, &[], "", "", 0)].concat())?;
                self.read_packets(&step.key)
            }
        }
    }

    fn read_lines(&mut self, key: &str) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        loop {
            let mut line = String::new();
            ensure!(self.text.read_line(&mut line)? > 0, "it closed after {lines:?}");
            let Some(line) = line.strip_suffix("\r\n").filter(|&line| line != "MN") else {
                return Ok(lines);
            };
            let mut words = Vec::from_iter(line.split(' ').map(str::to_owned));
            match &mut words[..] {
                [code, key, _, _, cas] if code == "VALUE" => *cas = self.rank(key, cas.parse()?),
                [code, flags @ ..] if code.len() == 2 => {
                    for flag in flags {
                        if let Some(cas) = flag.strip_prefix('c') {
                            *flag = self.rank(key, cas.parse()?);
                        } else if let Some(Ok(seconds)) =
                            flag.strip_prefix('t').map(str::parse::<u64>)
                        {
                            *flag = format!("t{}", (seconds + 500) / 1000 * 1000);
                        }
                    }
                }
                _ => {}
            }
            lines.push(words.join(" "));
        }
    }

    fn read_packets(&mut self, key: &str) -> Result<Vec<String>> {
        let mut packets = Vec::new();
        loop {
            let mut header = [0; 24];
            self.binary.read_exact(&mut header)?;
            let mut body = vec![0; u32::from_be_bytes(header[8..12].try_into()?) as usize];
            self.binary.read_exact(&mut body)?;
            let cas = self.rank(key, u64::from_be_bytes(header[16..].try_into()?));
            packets.push(format!("{:02x?} {cas} {}", &header[..16], body.escape_ascii()));
            if header[1] == NOOP {
                return Ok(packets);
            }
        }
    }

    fn rank(&mut self, key: &str, token: u64) -> String {
        if token == 0 {
            return "no token".to_owned();
        }
        let tokens = self.tokens.entry(key.to_owned()).or_default();
        let rank = tokens.iter().position(|&seen| seen == token).unwrap_or_else(|| {
            tokens.push(token);
            tokens.len() - 1
        });
        format!("token#{rank}")
    }
}

fn packet(opcode: u8, extras: &[u8], key: &str, value: &str, cas: u64) -> Vec<u8> {
    let body = [extras, key.as_bytes(), value.as_bytes()].concat();
    let start = [0x80, opcode, 0, key.len() as u8, extras.len() as u8, 0, 0, 0];
    [&start[..], &(body.len() as u32).to_be_bytes(), b"mine", &cas.to_be_bytes(), &body].concat()
}
