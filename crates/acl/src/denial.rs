//! Why a request is not permitted. The texts are Valkey's.

use commands::{Error, Spec};
use wire::Request;

/// Of several selectors' reasons, the greatest is told: that selector came closest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Database,
    Command,
    Key,
    Channel,
    /// The BY or GET of a SORT, which can name any key.
    Lookup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denial {
    pub reason: Reason,
    /// Of the word that is to blame.
    pub(crate) position: usize,
}

impl Denial {
    /// The command, key, channel or database.
    pub fn object<'a>(self, spec: &Spec, request: Request<'a>) -> &'a [u8] {
        match self.reason {
            Reason::Command => spec.name.as_bytes(),
            Reason::Lookup => request.get(self.position + 1).unwrap_or_default(),
            _ => request.get(self.position).unwrap_or_default(),
        }
    }

    /// Names the user and the object.
    pub fn in_full(self, user: &[u8], spec: &Spec, request: Request<'_>) -> Vec<u8> {
        let (before, after): (&[u8], &[u8]) = match self.reason {
            Reason::Database => (b"access database ", b""),
            Reason::Command => (b"run the '", b"' command"),
            Reason::Key | Reason::Lookup => (b"access the '", b"' key"),
            Reason::Channel => (b"access the '", b"' channel"),
        };
        [b"User ", user, b" has no permissions to ", before, self.object(spec, request), after]
            .concat()
    }

    /// The reply for the client, which begins with `prefix`.
    pub fn error(self, prefix: &str, user: &[u8], spec: &Spec, request: Request<'_>) -> Error {
        let text = match self.reason {
            Reason::Database => b"No permissions to access database".to_vec(),
            Reason::Command => self.in_full(user, spec, request),
            Reason::Key => b"No permissions to access a key".to_vec(),
            Reason::Channel => b"No permissions to access a channel".to_vec(),
            Reason::Lookup => {
                let option = request.get(self.position).unwrap_or_default().to_ascii_uppercase();
                let rest = " option of SORT denied due to insufficient ACL permissions.";
                return Error::quoting("ERR ", &option, rest);
            }
        };
        [prefix.as_bytes(), &text].concat().into()
    }

    /// The reply of a command that was permitted when it was queued.
    pub fn error_in_transaction(self, spec: &Spec, request: Request<'_>) -> Error {
        let what = match self.reason {
            Reason::Database => "access the specified database",
            Reason::Command => "execute the command or subcommand",
            Reason::Key => "touch the specified keys",
            Reason::Channel => "access one of the channels used as arguments",
            Reason::Lookup => return self.error("", b"", spec, request),
        };
        Error::from(format!(
            "NOPERM ACLs rules changed between the moment the transaction was accumulated and the \
             EXEC call. This command is no longer allowed for the following reason: no permission \
             to {what}"
        ))
    }
}
