use serde::{Deserialize, Serialize};

/// How to draw a tool's result. Without one, the result is plain text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "view",
    rename_all = "lowercase",
    rename_all_fields = "camelCase"
)]
pub enum View {
    /// A command ran. Its output is the result's text.
    Command {
        exit_code: Option<i32>,
        /// A timeout, a signal or a denial by the sandbox, in a few words.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trouble: Option<String>,
        /// What was put around its output to tell the model the same, from the inside out.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notes: Vec<String>,
    },
    Diff(FileDiff),
    Search {
        matches: u64,
    },
}

/// What changed in one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileDiff {
    pub path: String,
    pub added: u64,
    pub removed: u64,
    /// May stop short of a very large change; the counts are always whole.
    pub hunks: Vec<Hunk>,
}

/// A changed stretch of lines with its context, before and after.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hunk {
    /// Line numbers, from 1.
    pub old_start: u64,
    pub new_start: u64,
    pub old: String,
    pub new: String,
}
