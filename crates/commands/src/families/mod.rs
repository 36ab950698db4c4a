//! The commands that work on data.

mod string;

use crate::{Categories, Command};

/// Every command that needs only a database to run.
pub fn data_commands() -> impl Iterator<Item = Command> {
    let families = [("string", Categories::STRING, string::COMMANDS)];
    families.into_iter().flat_map(|(group, category, list)| Command::family(group, category, list))
}
