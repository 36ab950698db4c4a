//! Takes the secrets out of a request before it is shown to anyone.

/// A setting is secret if its name has one of these in it, so that unknown ones are covered too.
const SECRET_SETTINGS: [&str; 4] = ["pass", "auth", "secret", "user"];

/// It goes by the words alone, since a request may hold a secret and yet be refused.
pub(super) fn redact<'a>(
    words: impl Iterator<Item = &'a [u8]> + Clone,
) -> impl Iterator<Item = &'a [u8]> {
    let is = |word: &[u8], wanted: &str| word.eq_ignore_ascii_case(wanted.as_bytes());
    let wrapping = if words.clone().next().is_some_and(|name| is(name, "once")) { 2 } else { 0 };
    let mut head = words.clone().skip(wrapping);
    let (name, subcommand) = (head.next().unwrap_or_default(), head.next().unwrap_or_default());
    let is_about_user = ["setuser", "getuser", "deluser"].iter().any(|word| is(subcommand, word));
    let mut hidden = 0;
    words.enumerate().map(move |(position, word)| {
        let Some(position) = position.checked_sub(wrapping) else { return word };
        if hidden > 0 {
            hidden -= 1;
            return &b"(redacted)"[..];
        }
        hidden = match position {
            0 if is(name, "auth") || is(name, "mc.auth") => usize::MAX,
            1 if is(name, "acl") && is_about_user => usize::MAX,
            1.. if is(name, "hello") && is(word, "auth") => 2,
            6.. if is(name, "migrate") && is(word, "auth") => 1,
            6.. if is(name, "migrate") && is(word, "auth2") => 2,
            2.. if is(name, "config") && is(subcommand, "set") && position % 2 == 0 => {
                let setting = String::from_utf8_lossy(word).to_lowercase();
                SECRET_SETTINGS.iter().any(|part| setting.contains(part)).into()
            }
            _ => 0,
        };
        word
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_secrets_are_hidden() {
        for request in [
            "AUTH SECRET SECRET",
            "mc.auth SECRET SECRET SECRET SECRET",
            "hello 3 setname n AUTH SECRET SECRET setname m",
            "config SET maxclients 5 RequirePass SECRET peer-secret SECRET port 1",
            "config get requirepass port",
            "acl setuser SECRET SECRET SECRET",
            "migrate host 1 auth 0 5 AUTH SECRET COPY",
            "migrate host 1 key 0 5 AUTH2 SECRET SECRET KEYS k",
            "set auth pass",
            "ONCE auth auth SECRET",
        ] {
            let shown = Vec::from_iter(redact(request.split(' ').map(str::as_bytes))).join(&b' ');
            assert_eq!(shown, request.replace("SECRET", "(redacted)").as_bytes());
        }
    }
}
