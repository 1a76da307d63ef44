//! The diff that front ends draw for a change.

use std::time::Duration;

use similar::{DiffTag, TextDiff};

use crate::{FileDiff, Hunk};

const CONTEXT_LINES: usize = 3;
/// After this the diff is still right, but may not be the shortest.
const EFFORT: Duration = Duration::from_millis(50);

impl FileDiff {
    /// The change from `before` to `after`, with about `max_bytes` of it in hunks.
    pub fn between(path: String, before: &str, after: &str, max_bytes: usize) -> FileDiff {
        let lines = TextDiff::configure()
            .timeout(EFFORT)
            .diff_lines(before, after);
        let mut diff = FileDiff {
            path,
            ..FileDiff::default()
        };
        let (mut old_room, mut new_room) = (max_bytes / 2, max_bytes / 2);
        for ops in lines.grouped_ops(CONTEXT_LINES) {
            for op in ops.iter().filter(|op| op.tag() != DiffTag::Equal) {
                diff.removed += op.old_range().len() as u64;
                diff.added += op.new_range().len() as u64;
            }
            if let (Some(first), Some(last), 1.., 1..) =
                (ops.first(), ops.last(), old_room, new_room)
            {
                let (old, new) = (
                    first.old_range().start..last.old_range().end,
                    first.new_range().start..last.new_range().end,
                );
                diff.hunks.push(Hunk {
                    old_start: old.start as u64 + 1,
                    new_start: new.start as u64 + 1,
                    old: fit(
                        old.filter_map(|index| lines.old_slice(index)),
                        &mut old_room,
                    ),
                    new: fit(
                        new.filter_map(|index| lines.new_slice(index)),
                        &mut new_room,
                    ),
                });
            }
        }
        diff
    }
}

/// Joins lines until `room` is used up.
fn fit<'a>(lines: impl Iterator<Item = &'a str>, room: &mut usize) -> String {
    let mut text = String::new();
    for line in lines {
        text += &line[..line.floor_char_boundary(*room)];
        *room = room.saturating_sub(line.len());
        if *room == 0 {
            break;
        }
    }
    text
}
