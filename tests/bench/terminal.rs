//! The terminal interface: echo after launch, idle cost, and the cost of a frame in a long session.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use dsh_support::{Desk, Reply, Window, peak_mb};

use crate::{
    desk,
    table::{Figure, median, row},
    user::{IDLE, WINDOW},
};

pub fn run() {
    let desk = desk();
    let show = |what: &str, figure: Figure| row(what, ["", &figure.to_string(), ""], "");
    let launch = |_| {
        // The key is typed before dsh has started. It counts once the composer shows it.
        let window = desk.window(WINDOW, &[]);
        window.press("x");
        window.shows("› x").started.elapsed()
    };
    show("Launch to the echo of a key", median((0..21).map(launch)));

    let window = desk.window(WINDOW, &[]);
    window.shows(IDLE);
    thread::sleep(Duration::from_secs(1));
    let before = cpu(&window);
    thread::sleep(Duration::from_secs(3));
    show(
        "CPU in 3 idle seconds",
        median([cpu(&window).saturating_sub(before)]),
    );
    show(
        "A new session's memory",
        Figure(peak_mb(window.pid()), "MB"),
    );

    for lines in [50, 50_000] {
        let window = after(&desk, lines);
        let Figure(ms, _) = median((0..200).map(|_| echo(&window)));
        show(
            &format!("Key to echo after {lines} lines"),
            Figure(ms * 1e3, "µs"),
        );
    }

    let stop = |_| {
        desk.model.reply([Reply::bash("echo started; sleep 60")]);
        let window = desk.window(WINDOW, &["Go."]);
        window.shows("   started");
        let pressed = Instant::now();
        window.press("\x1b");
        window.shows("! stopped");
        pressed.elapsed()
    };
    show("Esc to a stopped command", median((0..5).map(stop)));
}

/// A window whose transcript has this many lines.
fn after(desk: &Desk, lines: usize) -> Window {
    let text = String::from_iter((1..=lines).map(|n| format!("This is line {n}.\n")));
    desk.model.reply([Reply {
        piece: 4000,
        ..Reply::text(text)
    }]);
    let window = desk.window(WINDOW, &["Go."]);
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
