//! The remote world, through a real `sshd` on loopback and through a plain pipe.
#![cfg(target_os = "linux")]

use std::fs;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use dsh_support::{Desk, Reply, Value, json, until};

use crate::desk;
use crate::sandbox::is_locked;

/// Another machine: a home and a workspace of its own, behind an `sshd` with throwaway keys.
struct Far {
    desk: Desk,
    target: String,
    connections: Arc<Mutex<Vec<TcpStream>>>,
}

impl Far {
    /// Starts the server, and tells `near` how to reach it.
    fn serve(near: &Desk) -> Self {
        let mut desk = desk();
        desk.work = desk.root.join("it's a $(touch oops) folder");
        fs::create_dir(&desk.work).unwrap();
        desk.sh("cd ~; for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done");
        let home = desk.home.display();
        let settings = format!(
            "HostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\nStrictModes no\nUsePAM no\n\
             PermitUserRC no\nPasswordAuthentication no\nSetEnv HOME={home}\n"
        );
        let settings = desk.put("../sshd_config", settings);
        desk.put("../home/.bashrc", "printf 'noise with no newline'");
        // As root, sshd needs this folder, which its service would have made.
        let _ = fs::create_dir("/run/sshd");

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let connections = Arc::new(Mutex::new(Vec::new()));
        let accepted = connections.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let end = || OwnedFd::from(connection.try_clone().unwrap());
                let mut sshd = Command::new("/usr/sbin/sshd");
                sshd.arg("-iqf").arg(&settings).stdin(end()).stdout(end());
                accepted.lock().unwrap().push(connection);
                thread::spawn(move || sshd.status().expect("the tests need openssh-server"));
            }
        });

        desk.put(
            "../home/known",
            format!("[127.0.0.1]:{port} {}", desk.read("../home/host.pub")),
        );
        near.config(&format!(
            "- id: world-remote\n  config:\n    program: {}\n    \
             ssh: [ssh, -F, none, -i, {home}/user, -oIdentitiesOnly=yes, -oUserKnownHostsFile={home}/known]\n",
            desk.program.display()
        ));
        Self {
            target: format!("ssh://127.0.0.1:{port}{}", desk.work.display()),
            desk,
            connections,
        }
    }

    fn cut_link(&self) {
        for connection in self.connections.lock().unwrap().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

/// Runs every kind of tool in `world`'s workspace, and returns the results without its paths.
fn tool_suite(near: &Desk, world: &Desk, flags: &[&str]) -> Vec<String> {
    world.git_init();
    world.sh("mkdir ~/.ssh; echo hush > ~/.ssh/id; echo 'Rule 4711.' > AGENTS.md");
    let patch = near.put(
        "../terminals.yml",
        "- id: tool-terminal\n  disabled: false\n",
    );
    let results = near.play_with(&[flags, &["--patch", &patch.to_string_lossy()]].concat(), [
        Reply::call("write", json!({"file_path": "src/a.txt", "content": "one\r\ntwo\r\n"})),
        Reply::call("edit", json!({"file_path": "src/a.txt", "old_string": "two", "new_string": "2"})),
        Reply::call("read", json!({"file_path": "src/a.txt"})),
        Reply::call("glob", json!({"pattern": "*.txt"})),
        Reply::call("grep", json!({"pattern": "^2"})),
        Reply::call("read", json!({"file_path": "../home/.ssh/id"})),
        Reply::call("write", json!({"file_path": ".git/hooks/pre-push", "content": "x"})),
        Reply::bash("pwd; echo \"key: $DEEPSEEK_API_KEY\"; git add .; git commit -qm Added; touch ../outside"),
        Reply::call("bash", json!({"command": "trap 'echo bye; exit' TERM; sleep 60 & wait", "timeoutMs": 700})),
        Reply::call("bash", json!({"command": "until test -e go; do sleep 0.01; done; echo late", "daemon": true})),
        Reply::call("terminal_open", json!({"type": "shell"})),
        Reply::call("terminal_send", json!({"sessionId": "pty-1", "text": "test -t 0 && echo $((6 * 7))"})),
        Reply::call("terminal_signal", json!({"sessionId": "pty-1", "signal": "SIGKILL"})),
        Reply::call("terminal_close", json!({"sessionId": "pty-1"})),
        Reply::call("job_kill", json!({"job_id": "bash-1"})),
    ]);
    assert!(near.model.last().body().to_string().contains("Rule 4711."));
    assert_eq!(world.sh("git show HEAD:src/a.txt"), "one\r\n2\r\n");
    let without =
        |text: &String, path: &std::path::Path, name| text.replace(&*path.to_string_lossy(), name);
    results
        .iter()
        .map(|text| without(&without(text, &world.work, "WORK"), &world.root, "ROOT"))
        .collect()
}

#[test]
fn every_tool_gives_the_same_results_in_both_worlds() {
    let (here, near) = (desk(), desk());
    let far = Far::serve(&near);
    let local = tool_suite(&here, &here, &[]);
    assert!(
        local[7].contains("[sandbox: file access denied") && local[11].contains("42"),
        "{local:#?}"
    );
    assert_eq!(
        tool_suite(&near, &far.desk, &["--remote", &far.target]),
        local
    );
    assert_eq!(near.sh("ls -A"), "");
    assert_eq!(far.desk.sh("find .. -name oops -o -name session.jsonl"), "");
}

#[test]
fn a_dropped_link_tells_outcome_unknown_from_not_started_and_leaves_no_process() {
    let near = desk();
    let far = Far::serve(&near);
    let (held, key) = (far.desk.work.join("held"), far.desk.home.join("user.pub"));
    let (lock, mut step) = (held.clone(), 0);
    near.model.script(move |_| {
        step += 1;
        match step {
            1 => return Reply::bash("setsid flock held sleep 60 & sleep 60"),
            2 => {
                until("the far processes to end", || !is_locked(&lock));
                fs::rename(&key, key.with_extension("off")).unwrap();
            }
            3 => fs::rename(key.with_extension("off"), &key).unwrap(),
            _ => return Reply::done(),
        }
        Reply::bash(format!("touch step-{step}"))
    });
    let running = near.start(&["--remote", &far.target, "-p", "Go."]);
    until("the command to start", || is_locked(&held));
    far.cut_link();
    running.wait().ok().warns("dropped");
    let results = near.model.last().results();
    assert!(
        results[0].contains("outcome is unknown") && results[1].contains("did not start"),
        "{results:#?}"
    );
    assert_eq!(far.desk.sh("ls"), "held\nstep-3\n");
}

#[test]
fn any_command_that_gives_a_pipe_will_do_and_a_flood_spills_over_there() {
    let (near, far) = (desk(), desk());
    near.config(&format!(
        "- id: world-remote\n  config: {{ program: {} }}\n",
        far.program.display()
    ));
    let target = format!("env -C {} HOME={}", far.work.display(), far.home.display());
    let results = near.play_with(
        &["--remote", &target],
        [
            Reply::bash("echo START; head -c 20000000 /dev/zero | tr '\\0' x; echo END"),
            Reply::bash("cat ~/.dsh/spill/*/* | wc -c"),
        ],
    );
    assert!(results[0].starts_with("START") && results[0].contains("xEND"));
    assert_eq!(results[1], "20000010\n");

    near.model.reply([Reply::bash("echo {} > .mcp.json")]);
    near.run(&["--remote", &target, "-p", "Go."])
        .warns(".mcp.json.dsh-rejected");
    let echoed = near
        .run(&[
            "--remote",
            &target,
            "sandbox",
            "--",
            "sh",
            "-c",
            "cat; ls -A; exit 4",
        ])
        .exits(4);
    assert_eq!(echoed.out, ".mcp.json.dsh-rejected\n");
    let report = near.run(&["--remote", &target, "doctor"]).out;
    assert!(report.contains(" enforcement"), "{report}");

    near.run(&["-p", "Go."]).ok();
    near.run(&["--remote", &target, "-c", "-p", "Go."])
        .warns("leave out --remote");
}

#[test]
fn a_missing_or_mismatched_far_end_is_named_before_any_request() {
    let desk = desk();
    let other = desk.put("../other-dsh", "echo dsh-world 0.0.1; cat");
    fs::set_permissions(&other, fs::Permissions::from_mode(0o755)).unwrap();
    for (settings, complaint) in [
        (
            "program: /no/such/dsh".to_owned(),
            "no dsh answered at env: env: ",
        ),
        (
            format!("program: {}", other.display()),
            "has dsh 0.0.1, and this is dsh",
        ),
        (
            format!("program: {}, workspace: /no/such", desk.program.display()),
            "cannot work on env: ",
        ),
    ] {
        desk.config(&format!("- id: world-remote\n  config: {{ {settings} }}\n"));
        assert_ne!(
            desk.run(&["--remote", "env", "-p", "Go."])
                .warns(complaint)
                .code,
            0
        );
    }
    assert!(desk.model.requests().is_empty());
}

#[test]
fn a_far_end_that_floods_the_link_with_noise_is_dropped_at_once() {
    let desk = desk();
    let script = format!("echo dsh-world {}; yes", env!("CARGO_PKG_VERSION"));
    let noisy = desk.put("../noisy", script);
    desk.run(&["--remote", &format!("sh {}", noisy.display()), "-p", "Go."])
        .warns("dropped (a message is larger than 64 MiB)");
}

#[test]
fn a_goals_check_and_language_servers_run_over_there() {
    let near = desk();
    let far = Far::serve(&near);
    far.desk.put(
        "main.c",
        "int area(int w);\nint main(void) { return area(2); }\n",
    );
    let servers = "- id: lsp\n  config: { servers: { clangd: { command: clangd, extensionToLanguage: { .c: c } } } }\n";
    let patch = near.put("../lsp.yml", servers);
    let mut step = 0;
    near.model.script(move |request| {
        step += 1;
        match step {
            1 => Reply::call("lsp", json!({"operation": "goToDefinition", "file_path": "main.c", "line": 2, "character": 26})),
            2 => Reply::call("get_goal", json!({})),
            3 => {
                let goal = &request.results()[1].parse::<Value>().unwrap()["goal"];
                Reply::call("update_goal", json!({"goal_id": goal["id"], "revision": goal["revision"], "action": "complete"}))
            }
            _ => Reply::done(),
        }
    });
    let flags = [
        "--remote",
        &far.target,
        "--patch",
        &patch.to_string_lossy(),
        "--verify",
        "mv main.c checked.c",
    ];
    near.run(&[&flags[..], &["-p", "/goal Find it"]].concat())
        .ok();
    assert!(near.model.last().results()[0].contains("main.c:1:5"));
    assert!(far.desk.work.join("checked.c").exists());
}

#[test]
fn undo_restores_the_files_over_there() {
    let near = desk();
    let far = Far::serve(&near);
    far.desk.put("kept.txt", "old\n");
    near.play_with(
        &["--remote", &far.target],
        [Reply::bash("echo new | tee kept.txt made.txt")],
    );
    assert_eq!(far.desk.sh("cat *"), "new\nnew\n");
    near.run(&["-c", "-p", "/undo"])
        .exits(1)
        .warns("pass --remote again");
    near.run(&["--remote", &far.target, "-c", "-p", "/undo"])
        .ok();
    assert_eq!(far.desk.sh("cat *"), "old\n");
}
