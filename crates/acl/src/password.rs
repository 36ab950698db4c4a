//! Passwords, which are kept only as hashes.

use ctutils::CtEq;
use sha2::{Digest, Sha256};

/// SHA-256, as ACL files have it. It shows as lower-case hexadecimal.
#[derive(Clone, Copy, Eq)]
pub struct PasswordHash([u8; 32]);

impl PasswordHash {
    pub fn of(password: &[u8]) -> PasswordHash {
        PasswordHash(Sha256::digest(password).into())
    }

    pub fn parse(hexadecimal: &[u8]) -> Option<PasswordHash> {
        let digit = |byte| b"0123456789abcdef".iter().position(|&digit| digit == byte);
        let bytes = hexadecimal
            .chunks(2)
            .map(|pair| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8));
        bytes.collect::<Option<Vec<u8>>>()?.try_into().ok().map(PasswordHash)
    }
}

/// It takes the same time wherever the two differ.
impl PartialEq for PasswordHash {
    fn eq(&self, other: &PasswordHash) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("(hidden)")
    }
}

impl std::fmt::Display for PasswordHash {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}
