//! Finds the project's scripts that a config file names.
//!
//! Files that a command only writes, such as its log, are left out, or trust would lapse each time
//! that it ran.

use std::{
    collections::BTreeSet,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::Value;

const EXTENSIONS: &[&str] = &[
    "sh", "bash", "zsh", "fish", "py", "js", "mjs", "cjs", "ts", "mts", "tsx", "rb", "pl", "php",
    "lua", "go", "jar", "ps1", "awk", "mk",
];
/// Programs that run the file after them, whatever it is called.
const INTERPRETERS: &[&str] = &[
    "source", "sh", "bash", "dash", "zsh", "fish", "python", "node", "bun", "ruby", "perl", "php",
    "lua",
];

/// The scripts that any string in `value` names, relative to `root`. `file` is where `value` came from.
pub(crate) fn named_in(value: &Value, root: &Path, file: &Path) -> BTreeSet<String> {
    let mut words = Vec::new();
    collect_words(value, &mut words);
    // Commands start in the root, unless they move; plugin files are relative to their layer.
    let (layer, mut moved_to) = (root.join(file).with_file_name(""), root.to_owned());
    let mut scripts = BTreeSet::new();
    let (mut interpreted, mut previous) = (false, "");
    for word in &words {
        let name = without_variable(word);
        if previous == "cd" {
            // In `cd "$DIR"/ci`, the folder is the next word.
            if name.starts_with('$') {
                continue;
            }
            moved_to = root.join(name);
        }
        let names = match previous {
            "-m" if interpreted => module_files(name),
            _ => vec![name.to_owned()],
        };
        for base in [root, &layer, &moved_to] {
            for name in &names {
                let path: PathBuf = base.join(name).components().collect();
                if let Ok(relative) = path.strip_prefix(root)
                    && is_script(&path, interpreted)
                {
                    scripts.insert(relative.to_string_lossy().into_owned());
                }
            }
        }
        interpreted = is_interpreter(word) || (interpreted && word.starts_with('-'));
        previous = word;
    }
    scripts
}

/// What `python -m a.b` may run. Other interpreters have no such flag, so the name itself stays.
fn module_files(module: &str) -> Vec<String> {
    let path = module.replace('.', "/");
    let files = [".py", "/__main__.py", "/__init__.py"].map(|end| format!("{path}{end}"));
    files.into_iter().chain([module.to_owned()]).collect()
}

/// Each string whole, as shell words, and cut at every operator, which also opens up `sh -c '...'`.
fn collect_words(value: &Value, words: &mut Vec<String>) {
    match value {
        Value::String(text) => {
            words.extend(pieces(text));
            // `python3 "$(git rev-parse --show-toplevel)/check"`: bring the program next to its file.
            if let Some((before, (_, after))) = text
                .split_once("$(")
                .and_then(|(before, rest)| Some((before, rest.split_once(')')?)))
            {
                words.extend(
                    pieces(before)
                        .last()
                        .into_iter()
                        .chain(pieces(after).next()),
                );
            }
            if text.contains(' ') {
                words.push(text.clone());
                words.extend(
                    shlex::split(text)
                        .into_iter()
                        .flatten()
                        .filter(|word| word.contains(' ')),
                );
            }
        }
        Value::Array(items) => items.iter().for_each(|item| collect_words(item, words)),
        // The program comes before its arguments, however the file orders them.
        Value::Object(map) => {
            if let Some(Value::String(folder)) = map.get("cwd") {
                words.extend(["cd".into(), folder.clone()]);
            }
            let others = map
                .iter()
                .filter(|(key, _)| *key != "command")
                .map(|(_, value)| value);
            map.get("command")
                .into_iter()
                .chain(others)
                .for_each(|value| collect_words(value, words));
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn pieces(text: &str) -> impl Iterator<Item = String> {
    let pieces = text.split(|c: char| c.is_whitespace() || "\"'`;&|<>()=".contains(c));
    pieces.filter(|piece| !piece.is_empty()).map(str::to_owned)
}

/// `$PROJECT_DIR/run.sh` may well be the project's `run.sh`. After `"$DIR"` or `$(pwd)` has been cut
/// off, only `/run.sh` is left.
fn without_variable(word: &str) -> &str {
    match word.split_once('/') {
        Some((first, rest))
            if first.starts_with('$') || (first.is_empty() && !Path::new(word).exists()) =>
        {
            rest
        }
        _ => word,
    }
}

fn is_interpreter(word: &str) -> bool {
    let program = word.rsplit('/').next().unwrap_or(word);
    program == "."
        || INTERPRETERS
            .contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

fn is_script(path: &Path, interpreted: bool) -> bool {
    let known_kind = path.extension().is_some_and(|extension| {
        EXTENSIONS
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    });
    path.metadata().is_ok_and(|about| {
        about.is_file() && (interpreted || known_kind || about.permissions().mode() & 0o111 != 0)
    })
}
