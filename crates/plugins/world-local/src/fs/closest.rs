//! Finds the lines most like a text that an edit could not find, so that the next try succeeds.

use std::collections::HashMap;

use dsh_world::fs::Line;

const MAX_LINES: usize = 40;
const MAX_LINE_BYTES: usize = 500;

/// The run of lines that shares the most words with `wanted`, if it has at least half of them.
pub fn closest(text: &str, wanted: &str) -> Vec<Line> {
    // For each word, how many more the run needs; negative when it has spare ones.
    let mut lacking: HashMap<&str, i64> = HashMap::new();
    for word in words(wanted) {
        *lacking.entry(word).or_default() += 1;
    }
    let wanted = wanted.trim();
    let (height, top, bottom) = (
        wanted.lines().count().max(1),
        wanted.lines().next().unwrap_or_default(),
        wanted.lines().last().unwrap_or_default(),
    );
    let (mut shared, mut best) = (0, ((0, 0), 0));
    // From the first line of the run that ends at `line`.
    let mut run = text.lines().peekable();
    for (last, line) in text.lines().enumerate() {
        for word in words(line) {
            if let Some(lack) = lacking.get_mut(word) {
                shared += usize::from(*lack > 0);
                *lack -= 1;
            }
        }
        for word in words(run.next_if(|_| last >= height).unwrap_or_default()) {
            if let Some(lack) = lacking.get_mut(word) {
                *lack += 1;
                shared -= usize::from(*lack > 0);
            }
        }
        // Words have no order, so among equals take the run that starts and ends in the same way.
        let first = (last + 1).saturating_sub(height);
        let ends = [(*run.peek().unwrap_or(&line), top), (line, bottom)].into_iter();
        let score = (shared, ends.filter(|(a, b)| words(a).eq(words(b))).count());
        if score > best.0 {
            best = (score, first);
        }
    }
    let ((shared, _), first) = best;
    if shared == 0 || 2 * shared < words(wanted).count() {
        return Vec::new();
    }
    let run = (1..)
        .zip(text.lines())
        .skip(first)
        .take(height.min(MAX_LINES));
    run.map(|(number, text)| super::cut_line(number, text, MAX_LINE_BYTES))
        .collect()
}

/// Runs of letters and digits, and single marks. Spacing is what most often differs.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let marks = text.matches(|c: char| c.is_ascii_punctuation());
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .chain(marks)
}
