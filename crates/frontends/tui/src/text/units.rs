//! Numbers as people read them.

/// A length of time, such as `4.1s`, `2m10s` or `1h05m`.
pub fn duration(millis: i64) -> String {
    match millis.max(100) {
        millis @ ..9_950 => format!("{:.1}s", millis as f64 / 1000.0),
        millis => clock(millis),
    }
}

/// Like [`duration`], in whole seconds, for a number that is still running.
pub fn clock(millis: i64) -> String {
    match millis.max(0) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// How long ago something was, roughly.
pub fn age(millis: i64) -> String {
    match millis / 60_000 {
        ..1 => "just now".into(),
        minutes @ ..60 => format!("{minutes}m ago"),
        minutes @ ..2880 => format!("{}h ago", minutes / 60),
        minutes => format!("{}d ago", minutes / 1440),
    }
}

/// A number with its noun, such as `1 file` or `3 files`.
pub fn count<N: std::fmt::Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    let ending = if number == N::from(1) {
        ""
    } else if noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{number} {noun}{ending}")
}

#[test]
fn each_size_has_its_unit() {
    let durations = [0, 4_140, 9_900, 130_000, 3_900_000].map(duration);
    assert_eq!(durations, ["0.1s", "4.1s", "9.9s", "2m10s", "1h05m"]);
    let ages = [0, 5, 600, 3000].map(|minutes| age(minutes * 60_000));
    assert_eq!(ages, ["just now", "5m ago", "10h ago", "2d ago"]);
    assert_eq!(
        [count(1, "file"), count(2, "match")],
        ["1 file", "2 matches"]
    );
}
