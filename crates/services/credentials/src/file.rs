//! `.credentials.yaml`: read only if private, never quoted, replaced atomically.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use crate::{CredentialsError, KeyName};

/// Stored keys by name.
pub type Refs = IndexMap<KeyName, String>;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Store {
    #[serde(deserialize_with = "quoted_or_not")]
    version: u32,
    #[serde(default)]
    refs: Option<Refs>,
    /// Kept for other programs that share the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    records: Option<serde_json::Value>,
}

fn quoted_or_not<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let written = serde_json::Value::deserialize(deserializer)?.to_string();
    written.trim_matches('"').parse().map_err(D::Error::custom)
}

/// The stored keys. A missing file holds none.
pub fn load(path: &Path) -> Result<Refs, CredentialsError> {
    Ok(parse(path, &read(path)?)?.refs.unwrap_or_default())
}

/// Stores or removes one key, keeping everything else in the file.
pub fn update(path: &Path, name: &KeyName, value: Option<&str>) -> Result<(), CredentialsError> {
    let io = |source| CredentialsError::Io {
        path: path.into(),
        source,
    };
    let folder = path.parent().expect("the file is inside the home folder");
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .map_err(io)?;
    let lock = File::create(path.with_extension("lock")).map_err(io)?;
    lock.lock().map_err(io)?;

    let before = read(path)?;
    let mut store = parse(path, &before)?;
    let refs = store.refs.get_or_insert_default();
    match value {
        Some(value) => refs.insert(name.clone(), value.to_owned()),
        None => refs.shift_remove(name),
    };
    store.refs.take_if(|refs| refs.is_empty());
    // Editing a line keeps the user's comments, but suits only the usual layout.
    let after = edit_line(&before, name, value)
        .filter(|text| parse(path, text).is_ok_and(|edited| edited == store))
        .unwrap_or_else(|| serde_saphyr::to_string(&store).expect("maps of strings serialise"));
    dsh_config::replace_text(path, &after).map_err(io)
}

fn read(path: &Path) -> Result<String, CredentialsError> {
    let text = dsh_config::read_text(path)?;
    let file = path.metadata().ok().filter(|about| about.is_file());
    match file.map(|about| about.permissions().mode() & 0o777) {
        None | Some(0o600) => Ok(text.unwrap_or_default()),
        Some(mode) => Err(CredentialsError::Mode {
            path: path.into(),
            mode,
        }),
    }
}

fn parse(path: &Path, text: &str) -> Result<Store, CredentialsError> {
    let empty = Store {
        version: 1,
        ..Store::default()
    };
    let invalid = |place| CredentialsError::Invalid {
        path: path.into(),
        place,
    };
    let store = match serde_saphyr::from_str::<Option<Store>>(text) {
        Ok(store) => store.unwrap_or(empty),
        // The first layout was a bare map of names to keys.
        Err(error) => match serde_saphyr::from_str::<Refs>(text) {
            Ok(refs) if !refs.contains_key("version") && !refs.contains_key("refs") => Store {
                refs: Some(refs),
                ..empty
            },
            // The parser's own message would quote the line, and so the key.
            _ => {
                let place = |at: serde_saphyr::Location| {
                    format!("line {}, column {}", at.line(), at.column())
                };
                return Err(invalid(
                    error.location().map_or("its top level".into(), place),
                ));
            }
        },
    };
    if store.version != 1 {
        return Err(invalid("`version`".into()));
    }
    match store
        .refs
        .iter()
        .flatten()
        .find(|(_, value)| value.is_empty())
    {
        Some((name, _)) => Err(invalid(format!("`{name}`, which is empty"))),
        None => Ok(store),
    }
}

fn edit_line(text: &str, name: &KeyName, value: Option<&str>) -> Option<String> {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    let first = lines.iter().position(|line| line.starts_with("refs:"))? + 1;
    let entry = lines[first..]
        .iter()
        .find(|line| line.trim_start().starts_with(|c| c != '#'));
    let indent = entry
        .map(|line| line.len() - line.trim_start().len())
        .filter(|&n| n > 0);
    let key = format!("{}{name}:", " ".repeat(indent.unwrap_or(2)));
    let place = match lines.iter().position(|line| line.starts_with(&key)) {
        Some(at) => at..at + 1,
        None => first..first,
    };
    lines.splice(
        place,
        value.map(|value| format!("{key} {}", serde_json::Value::from(value))),
    );
    Some(lines.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Applies one change to a private file holding `before`.
    fn updated(before: &str, name: &str, value: Option<&str>) -> Result<String, String> {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("keys.yaml");
        dsh_config::replace_text(&path, before).unwrap();
        let outcome = update(&path, &name.to_owned().try_into().unwrap(), value);
        let after = read(&path).unwrap();
        outcome.map(|()| after.clone()).map_err(|error| {
            assert_eq!(after, before);
            error.to_string()
        })
    }

    #[test]
    fn a_change_keeps_comments_and_other_keys() {
        let before = "# mine\nversion: 1\nrefs:\n    # work\n    A: one\n";
        let head = "# mine\nversion: 1\nrefs:\n";
        let check = |name, value, tail| {
            assert_eq!(updated(before, name, value), Ok(format!("{head}{tail}")))
        };
        check("A", Some("t\"wo"), "    # work\n    A: \"t\\\"wo\"\n");
        check("B", Some("two"), "    B: \"two\"\n    # work\n    A: one\n");
        check("A", None, "    # work\n");
    }

    #[test]
    fn other_layouts_are_rewritten_in_the_usual_one() {
        for before in ["A: one\n", "\u{feff}version: 1\r\nrefs: {A: one}\r\n"] {
            let after = updated(before, "B", Some("two"));
            assert_eq!(after.unwrap(), "version: 1\nrefs:\n  A: one\n  B: two\n");
        }
    }

    #[test]
    fn a_linked_store_with_a_quoted_version_is_changed_in_place() {
        let home = tempfile::tempdir().unwrap();
        let [link, real] = ["link", "real"].map(|name| home.path().join(name));
        dsh_config::replace_text(&real, "version: \"1\"\nrefs:\n  A: one\n").unwrap();
        std::os::unix::fs::symlink(&real, &link).unwrap();
        update(&link, &"B".to_owned().try_into().unwrap(), Some("two")).unwrap();
        assert!(link.is_symlink() && load(&real).unwrap().len() == 2);
    }

    #[test]
    fn a_broken_file_is_neither_quoted_nor_overwritten() {
        for refs in [
            "A: \"hush\" x: [",
            "A: hush\n  A: hush",
            "A: [hush]",
            "sk-hush: A",
            "A: ''",
        ] {
            let error =
                updated(&format!("version: 1\nrefs:\n  {refs}\n"), "B", Some("x")).unwrap_err();
            assert!(
                error.contains("is not valid at") && !error.contains("hush"),
                "{error}"
            );
        }
    }
}
