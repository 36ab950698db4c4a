//! The reply of every container's `HELP`.

use wire::Reply;

/// Lists `subcommands`, each a synopsis and one line about it, and then `HELP` itself.
pub fn help(out: &mut Reply<'_>, container: &str, subcommands: &[(&str, &str)]) {
    out.array(1 + 2 * (subcommands.len() + 1));
    let container = container.to_uppercase();
    out.status(format!("{container} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
    for (synopsis, about) in subcommands.iter().chain(&[("HELP", "Print this help.")]) {
        out.status(synopsis);
        out.status(format!("    {about}"));
    }
}
