//! The list of keys.

use super::item::Item;

const KEYS: [(&str, &str); 16] = [
    ("enter", "send; while it works, steer the next step"),
    ("tab, alt+enter", "while it works, queue for the next turn"),
    ("alt+up", "take waiting messages back to edit"),
    ("ctrl+j, \\ enter", "new line (also shift+enter)"),
    ("up, ctrl+r", "earlier messages; search them"),
    (
        "ctrl+a e w u k y",
        "edit as in a shell; also alt+b f d, and ctrl+_ to undo",
    ),
    ("ctrl+g", "edit the draft in $VISUAL or $EDITOR"),
    ("/  @", "commands; files"),
    ("!command", "run it, and show the model its output"),
    ("shift+tab", "plan mode on or off"),
    ("ctrl+t", "the whole transcript"),
    ("ctrl+l", "clear the screen"),
    ("esc", "stop the turn and pause the goal"),
    ("ctrl+c", "clear the draft, else stop; twice quits"),
    ("ctrl+d", "quit"),
    ("ctrl+z", "suspend"),
];

pub fn keys() -> Item {
    Item::Table(
        KEYS.map(|(key, meaning)| (key.to_owned(), meaning.to_owned()))
            .into(),
    )
}
