//! The terminal interface: echo after launch, idle cost, and the cost of a frame in a long session.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use dsh_support::{Desk, Reply, Window};

use crate::{desk, median_ms, row};

const SIZE: (u16, u16) = (100, 30);
const IDLE: &str = "? keys";
const KEYS: u32 = 200;

pub fn run() {
    let desk = desk();
    let launch = |_| {
        // The key is typed before dsh has started. It counts once the composer shows it.
        let window = desk.window(SIZE, &[]);
        window.press("x");
        window.shows("› x").started.elapsed()
    };
    row(
        "launch to the echo of a key",
        median_ms((0..21).map(launch)),
        "ms",
    );

    let window = desk.window(SIZE, &[]);
    window.shows(IDLE);
    thread::sleep(Duration::from_secs(1));
    let before = cpu(&window);
    thread::sleep(Duration::from_secs(3));
    row(
        "CPU in 3 idle seconds",
        cpu(&window).saturating_sub(before).as_secs_f64() * 1e3,
        "ms",
    );
    row(
        "resident memory of a new session",
        resident_mb(&window),
        "MB",
    );

    for lines in [50, 50_000] {
        let window = after(&desk, lines);
        let before = cpu(&window);
        let echo = median_ms((0..KEYS).map(|_| echo(&window)));
        row(
            &format!("key to echo after {lines} lines"),
            echo * 1e3,
            "us",
        );
        row(
            "CPU for that frame",
            cpu(&window).saturating_sub(before).as_secs_f64() * 1e6 / f64::from(2 * KEYS),
            "us",
        );
    }

    let stop = |_| {
        desk.model.reply([Reply::bash("echo started; sleep 60")]);
        let window = desk.window(SIZE, &["Go."]);
        window.shows("   started");
        let pressed = Instant::now();
        window.press("\x1b");
        window.shows("! stopped");
        pressed.elapsed()
    };
    row(
        "Esc to a stopped command",
        median_ms((0..5).map(stop)),
        "ms",
    );
}

/// A window whose transcript has this many lines.
fn after(desk: &Desk, lines: usize) -> Window {
    let text = String::from_iter((1..=lines).map(|n| format!("This is line {n}.\n")));
    desk.model.reply([Reply {
        piece: 4000,
        ..Reply::text(text)
    }]);
    let window = desk.window(SIZE, &["Go."]);
    window.shows(&format!("line {lines}.")).shows(IDLE);
    window
}

/// Types a key and deletes it, which takes two frames.
fn echo(window: &Window) -> Duration {
    let pressed = Instant::now();
    window.press("x");
    // Reading the emulator's text would itself cost more in a long session.
    window.until("the key", |screen| screen.cursor_position().1 == 3);
    let elapsed = pressed.elapsed();
    window.press("\x7f");
    window.until("its deletion", |screen| screen.cursor_position().1 == 2);
    elapsed
}

fn cpu(window: &Window) -> Duration {
    let threads =
        fs::read_dir(format!("/proc/{}/task", window.pid())).expect("this benchmark needs Linux");
    let nanos = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    Duration::from_nanos(threads.flatten().filter_map(nanos).sum())
}

fn resident_mb(window: &Window) -> f64 {
    let status =
        fs::read_to_string(format!("/proc/{}/status", window.pid())).expect("dsh is running");
    let kb = status
        .split_once("VmRSS:")
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
    kb.expect("the status has a resident size") / 1024.0
}
