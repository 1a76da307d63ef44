//! A layout as a Seatbelt profile, in which the last rule that matches wins.

use std::path::Path;

use dsh_world::{Layer, Right};

use super::Layout;

const OPENING: &str = r#"(version 1)
(allow default)
(deny file-write*)
(allow file-write* (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx")
  (literal "/dev/tty") (regex "^/dev/(fd/|ttys)[0-9]+$"))
(deny signal process-info*)
(allow signal process-info* (target same-sandbox))
(deny appleevent-send lsopen job-creation)
(deny network-outbound (remote unix-socket))
"#;
const NAME_SERVICE: &str = "/private/var/run/mDNSResponder";

pub fn profile(layout: &Layout) -> String {
    let mut profile = OPENING.to_owned();
    let mut rule = |verdict: &str, filter: &str, path: &Path| {
        let path = path
            .to_string_lossy()
            .replace('\\', "\\\\")
            .replace('"', "\\\"");
        profile += &format!("({verdict} ({filter} \"{path}\"))\n");
    };
    for Layer { path, right } in &layout.layers {
        match right {
            Right::Write => rule("allow file-read* file-write*", "subpath", path),
            Right::Read => {
                rule("allow file-read*", "subpath", path);
                rule("deny file-write*", "subpath", path);
            }
            // Metadata stays readable, or no path could lead through to what is shown inside.
            Right::Hidden => rule("deny file-read-data file-write*", "subpath", path),
        }
    }
    for pin in &layout.pins {
        rule("deny file-write-unlink", "literal", pin);
    }
    for socket in &layout.sockets {
        rule("allow network-outbound", "literal", socket);
    }
    if layout.network {
        rule("allow network-outbound", "literal", Path::new(NAME_SERVICE));
    } else {
        profile += "(deny network-outbound (remote ip))\n\
                    (allow network-outbound (remote ip \"localhost:*\"))\n";
    }
    profile
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_orders_its_rules_and_quotes_its_paths() {
        let mut layout = Layout::default();
        layout.cover(r#"/w "a\b"/.git/hooks"#.into(), Right::Read);
        layout.cover(r#"/w "a\b""#.into(), Right::Write);
        layout.cover("/Users/me/.ssh".into(), Right::Hidden);
        layout.pins.insert(r#"/w "a\b"/.git"#.into());
        layout.sockets.push("/run/db.sock".into());
        assert_eq!(
            profile(&layout).strip_prefix(OPENING).unwrap(),
            r#"(deny file-read-data file-write* (subpath "/Users/me/.ssh"))
(allow file-read* file-write* (subpath "/w \"a\\b\""))
(allow file-read* (subpath "/w \"a\\b\"/.git/hooks"))
(deny file-write* (subpath "/w \"a\\b\"/.git/hooks"))
(deny file-write-unlink (literal "/w \"a\\b\"/.git"))
(allow network-outbound (literal "/run/db.sock"))
(deny network-outbound (remote ip))
(allow network-outbound (remote ip "localhost:*"))
"#
        );
    }
}
