//! Access control lists, in Valkey's language of rules. Nothing here is stored or shared.
//!
//! - A [`User`] is built by applying rules in a [`Dialect`], and describes itself in rules again.
//! - [`User::check`] says whether it may make a request, or gives the [`Denial`]. What a request
//!   reaches follows from its command's declaration.
//! - [`parse_file`] reads the users of an ACL file.

mod denial;
mod dialect;
mod file;
mod password;
mod reach;
mod selector;
mod user;

pub use denial::{Denial, Reason};
pub use dialect::Dialect;
pub use file::{FileError, parse_file};
pub use password::PasswordHash;
pub use selector::Selector;
pub use user::{DEFAULT_USER, Fault, RuleError, User, check_name};
