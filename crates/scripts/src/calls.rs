//! How often scripts called each command, for the node's counts.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    pub ran: u64,
    /// Of those that ran.
    pub failed: u64,
    pub rejected: u64,
}

/// A script calls few different commands, so a search is quicker than a map.
#[derive(Default)]
pub(crate) struct CallLog(pub Vec<(&'static str, Calls)>);

impl CallLog {
    pub fn of(&mut self, name: &'static str) -> &mut Calls {
        let known = self.0.iter().position(|(known, _)| std::ptr::eq(*known, name));
        let index = known.unwrap_or_else(|| {
            self.0.push((name, Calls::default()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }
}
