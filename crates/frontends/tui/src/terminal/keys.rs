//! What each control byte and escape sequence means.

use super::Input;
use crate::theme::Shade;

const BEL: u8 = 0x07;
pub const ESC: u8 = 0x1b;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Ctrl(char),
    Alt(char),
    Enter,
    AltEnter,
    Tab,
    BackTab,
    Esc,
    Backspace,
    Delete,
    Up,
    AltUp,
    Down,
    Left,
    Right,
    Home,
    End,
    PageUp,
    PageDown,
}

pub fn plain_key(c: char) -> Key {
    match c {
        '\r' => Key::Enter,
        '\t' => Key::Tab,
        '\x1b' => Key::Esc,
        '\x08' | '\x7f' => Key::Backspace,
        '\0'..='\x1f' => Key::Ctrl(char::from(c as u8 + b'@').to_ascii_lowercase()),
        _ => Key::Char(c),
    }
}

/// A control key or escape sequence, if it means anything to us, and its length.
pub fn sequence(bytes: &[u8]) -> Option<(Option<Input>, usize)> {
    let key = |key| Some(Input::Key(key));
    Some(match *bytes {
        [] | [ESC] | [ESC, ESC] | [ESC, b'O'] => return None,
        [ESC, ESC, b'[', b'A', ..] => (key(Key::AltUp), 4),
        [ESC, ESC, ..] => (key(Key::Esc), 1),
        [ESC, b'O', last @ b'@'..=b'~', ..] => (csi("", last), 3),
        [ESC, b'[', ref rest @ ..] => {
            let end = rest.iter().position(|b| !(b' '..=b'?').contains(b))?;
            match rest[end] {
                last @ b'@'..=b'~' => (csi(&String::from_utf8_lossy(&rest[..end]), last), end + 3),
                // It was cut short, as by Alt+[, and this byte belongs to what follows.
                _ => (None, end + 2),
            }
        }
        [ESC, b']', ref rest @ ..] if rest.first().is_none_or(u8::is_ascii_digit) => {
            let end = rest.iter().position(u8::is_ascii_control)?;
            let terminator = match rest[end..] {
                [ESC] => return None,
                [ESC, b'\\', ..] => 2,
                [BEL, ..] => 1,
                _ => 0,
            };
            (
                background(&String::from_utf8_lossy(&rest[..end])),
                2 + end + terminator,
            )
        }
        [ESC, byte @ ..0x80, ..] => (key(modified(plain_key(byte.into()), ALT)), 2),
        [byte, ..] => (key(plain_key(byte.into())), 1),
    })
}

const SHIFT: u32 = 1;
const ALT: u32 = 2;
const CTRL: u32 = 4;

fn csi(parameters: &str, last: u8) -> Option<Input> {
    let number = |n| {
        parameters
            .split(';')
            .nth(n)?
            .split(':')
            .next()?
            .parse::<u32>()
            .ok()
    };
    let key = match (last, number(0)) {
        (b'I' | b'O', None) => return Some(Input::Focus(last == b'I')),
        (b'A', _) => Key::Up,
        (b'B', _) => Key::Down,
        (b'C', _) => Key::Right,
        (b'D', _) => Key::Left,
        (b'H', _) | (b'~', Some(1 | 7)) => Key::Home,
        (b'F', _) | (b'~', Some(4 | 8)) => Key::End,
        (b'Z', _) => Key::BackTab,
        (b'~', Some(3)) => Key::Delete,
        (b'~', Some(5)) => Key::PageUp,
        (b'~', Some(6)) => Key::PageDown,
        // xterm's and kitty's ways to report a key with any modifier.
        (b'~', Some(27)) => plain_key(char::from_u32(number(2)?)?),
        (b'u', Some(57414)) => Key::Enter,
        (b'u', Some(code @ ..57344)) => plain_key(char::from_u32(code)?),
        _ => return None,
    };
    let modifiers = number(1).unwrap_or(1).saturating_sub(1) & (SHIFT | ALT | CTRL);
    Some(Input::Key(modified(key, modifiers)))
}

/// Keys that mean the same are given one name here, so that widgets match only that one.
fn modified(key: Key, modifiers: u32) -> Key {
    match (key, modifiers) {
        (_, 0) => key,
        (Key::Enter, ALT) => Key::AltEnter,
        (Key::Enter, _) => Key::Ctrl('j'),
        (Key::Tab, SHIFT) => Key::BackTab,
        (Key::Up, ALT) => Key::AltUp,
        (Key::Left, ALT | CTRL) => Key::Alt('b'),
        (Key::Right, ALT | CTRL) => Key::Alt('f'),
        (Key::Backspace, ALT | CTRL) => Key::Ctrl('w'),
        (Key::Char('-' | '/'), CTRL..) => Key::Ctrl('_'),
        (Key::Char('['), CTRL) => Key::Esc,
        (Key::Char(c), CTRL..) => Key::Ctrl(c),
        (Key::Char(c), ALT..) => Key::Alt(c),
        _ => key,
    }
}

/// Reads a report such as `11;rgb:ffff/ffff/dddd`.
fn background(report: &str) -> Option<Input> {
    let channels = report
        .strip_prefix("11;rgb:")?
        .split('/')
        .zip([0.3, 0.59, 0.11]);
    let brightness = channels
        .map(|(hex, weight)| Some(f64::from(hex.chars().next()?.to_digit(16)?) * weight))
        .sum::<Option<f64>>()?;
    Some(Input::Background(if brightness < 8.0 {
        Shade::Dark
    } else {
        Shade::Light
    }))
}
