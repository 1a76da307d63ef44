//! Reads git's config files, as far as is needed to see what they would run.

use std::collections::HashSet;
use std::path::Path;

use super::text;

/// Settings that cloning and everyday commands write. None of them names a program.
const INERT: &[&str] = &[
    "advice.detachedhead",
    "commit.gpgsign",
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.worktreeconfig",
    "fetch.prune",
    "gc.auto",
    "index.sparse",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "remote.fetch",
    "remote.partialclonefilter",
    "remote.promisor",
    "remote.tagopt",
    "remote.url",
    "submodule.active",
    "submodule.url",
    "user.email",
    "user.name",
];

/// These move the folder at which relative paths start, so they are inert only if all others are.
const MOVING: [&str; 2] = ["core.bare", "core.worktree"];

pub struct Setting<'a> {
    /// As `section.key`, in lower case and without any subsection.
    pub name: String,
    pub value: String,
    line: &'a str,
}

/// Whether a config file that held `old` has gained no setting that could make git run anything.
pub fn is_inert_change(old: &str, file: &Path) -> bool {
    text(file).is_some_and(|new| adds_only_inert(old, &new))
}

fn adds_only_inert(old: &str, new: &str) -> bool {
    let old_lines: HashSet<_> = old.lines().collect();
    let old_settings: HashSet<_> = settings(old).map(|it| (it.name, it.line)).collect();
    // Git could read these differently than we do: a continued line, a stray return, and an escape
    // in a section's header.
    let is_plain = |line: &str| {
        let is_odd = line.contains('\r') || line.contains('[') && line.contains('\\');
        !line.ends_with('\\') && (!is_odd || old_lines.contains(line))
    };
    let active = || settings(new).filter(|it| !is_inert(&it.name));
    new.lines().all(is_plain)
        && (active().all(|it| MOVING.contains(&&*it.name))
            || active().all(|it| old_settings.contains(&(it.name, it.line))))
}

fn is_inert(name: &str) -> bool {
    // Editors keep notes of their own on each branch.
    INERT.contains(&name) || name.starts_with("branch.") && name != "branch.mergeoptions"
}

pub fn settings(text: &str) -> impl Iterator<Item = Setting<'_>> {
    let mut section = String::new();
    text.split(['\n', '\r']).filter_map(move |line| {
        let mut rest = line.trim();
        while let Some(header) = rest.strip_prefix('[') {
            let (header, after) = split_unquoted(header, &[']']);
            section = header.split([' ', '\t', '.']).next()?.to_ascii_lowercase();
            rest = after.trim();
        }
        let (rest, _comment) = split_unquoted(rest, &['#', ';']);
        let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
        (!rest.is_empty()).then(|| Setting {
            name: format!("{section}.{}", key.trim().to_ascii_lowercase()),
            value: value.trim().replace('"', ""),
            line,
        })
    })
}

fn split_unquoted<'a>(line: &'a str, marks: &[char]) -> (&'a str, &'a str) {
    let mut quoted = false;
    let mark = |c| {
        quoted ^= c == '"';
        !quoted && marks.contains(&c)
    };
    line.split_once(mark).unwrap_or((line, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_inert_unless_it_adds_or_alters_what_could_name_a_program() {
        let old = "[alias]\n\tsay = !echo \\\"hi\\\"\n[core]\n\teditor = vim";
        for (added, is_inert) in [
            ("\n[branch \"a\"]\n\tremote = origin\n\tnote = x\n", true),
            ("\r\n[user] name = Ada # me\r\n", true),
            ("\n[branch \"a\"]\n\tmergeOptions = -s x\n", false),
            ("\n\tpager = x\n", false),
            ("\n[sequence]\n\teditor = vim\n", false),
            ("\n\tworktree = /elsewhere\n", false),
            ("\n[remote \"a\"]\n\turl = /my \\\"b\\\"\n", true),
            ("\n[branch \"a\\\"] x\"] mergeOptions = -s x\n", false),
            ("x\n", false),
            ("\r[user] name = x\n", false),
            ("\n[user] name = \\\n[user]\n", false),
        ] {
            let new = format!("{old}{added}");
            assert_eq!(adds_only_inert(old, &new), is_inert, "{added:?}");
        }
    }
}
