//! The file tools, and results that are too long to show.

mod change;
mod editor;
mod read;
mod search;
mod spill;

use std::fs;

use dsh_support::{Desk, Reply, json};

fn read(path: &str) -> Reply {
    Reply::call("read", json!({"file_path": path}))
}

pub fn write(path: &str, content: &str) -> Reply {
    Reply::call("write", json!({"file_path": path, "content": content}))
}

fn edit(path: &str, old: &str, new: &str) -> Reply {
    Reply::call(
        "edit",
        json!({"file_path": path, "old_string": old, "new_string": new}),
    )
}

/// The results, one under the other, with the workspace as `$WORK`.
pub fn shown(desk: &Desk, results: &[String]) -> String {
    results
        .join("\n---\n")
        .replace(&*desk.work.to_string_lossy(), "$WORK")
        .replace(&*desk.root.to_string_lossy(), "$ROOT")
}

/// The file that a result points to after `lead`.
pub fn saved(result: &str, lead: &str) -> String {
    let path = result
        .split_once(lead)
        .unwrap_or_else(|| panic!("no {lead:?} in {result}"))
        .1;
    fs::read_to_string(&path[..path.find(".txt").unwrap() + 4]).unwrap()
}
