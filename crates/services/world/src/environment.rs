//! Which of dsh's environment variables a child may see.

use std::ffi::OsString;

use dsh_runtime::Host;

const SECRET_WORDS: [&str; 7] = [
    "KEY",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "SECRET",
    "TOKEN",
    "CREDENTIAL",
];
/// Words that only look like those. Git fails outright without its `GIT_CONFIG_KEY_n`.
const HARMLESS_WORDS: [&str; 4] = ["TOKENIZER", "KEYBOARD", "KEYMAP", "GIT_CONFIG_KEY_"];
/// Proxies and package mirrors keep the password in their URL, or nothing could be fetched.
const FETCHING_WORDS: [&str; 3] = ["PROXY", "INDEX", "REGISTRY"];

/// The launch environment without its secrets, except those that `pass` names.
pub fn scrubbed<'a>(
    host: &'a Host,
    pass: &'a [String],
) -> impl Iterator<Item = (&'a OsString, &'a OsString)> {
    host.vars.iter().filter(|(name, value)| {
        let name = name.to_string_lossy();
        pass.iter().any(|it| *it == name) || !is_secret(&name, &value.to_string_lossy())
    })
}

fn is_secret(name: &str, value: &str) -> bool {
    let name = HARMLESS_WORDS
        .iter()
        .fold(name.to_uppercase(), |name, word| name.replace(word, " "));
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    name.starts_with("DSH_") || has(&SECRET_WORDS) || has_password(value) && !has(&FETCHING_WORDS)
}

fn has_password(url: &str) -> bool {
    let authority = url
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next());
    authority
        .and_then(|it| it.rsplit_once('@'))
        .is_some_and(|(user, _)| user.contains(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_by_name_or_by_the_password_in_their_url() {
        let cases = [
            ("DEEPSEEK_API_KEY", "x", true),
            ("npm_token", "x", true),
            ("GPG_PASSPHRASE", "x", true),
            ("dsh_home", "/x", true),
            ("DATABASE_URL", "postgres://me:pw@db/app", true),
            ("DATABASE_URL", "postgres://me@db:5432/app", false),
            ("https_proxy", "http://me:pw@proxy", false),
            ("TOKENIZERS_PARALLELISM", "1", false),
            ("TOKENIZER_KEY", "1", true),
            ("GIT_CONFIG_KEY_0", "user.name", false),
            ("PATH", "/bin", false),
        ];
        for (name, value, secret) in cases {
            assert_eq!(is_secret(name, value), secret, "{name}={value}");
        }
    }
}
