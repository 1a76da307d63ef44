//! One suite, run for real on each backend.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use dsh_support::{KEY, Reply, Signal, json, until};

use super::stage::{NONE, REPOSITORY, is_locked, on_each_backend};

/// A script that connects to the Unix socket that a Perl expression names.
fn connect(name: &str) -> String {
    format!("perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Peer => {name}) or die $!'")
}

#[test]
fn f16_ordinary_work_needs_no_prompt() {
    on_each_backend(|stage| {
        stage.sh(&format!(
            "{REPOSITORY}; mkdir -p a tools/hooks; git config core.hooksPath tools/hooks"
        ));
        let work = [
            "echo x > a/f; perl -e 'rename qw(a/f tools/f) or die $!'; ln tools/f a/g",
            "git add -A; git commit -qm Added; git checkout -qb topic; git gc -q",
            "rm $(mktemp) $(mktemp -p /dev/shm)",
            "script -qec 'test -t 0' /dev/null",
            "for dir in \"$CARGO_HOME\" \"$npm_config_cache\" \"$PIP_CACHE_DIR\" \"$UV_CACHE_DIR\" \"$GOCACHE\" \"$GOMODCACHE\"; do mkdir -p \"$dir/x\"; done",
            "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => q(127.0.0.1)); IO::Socket::INET->new(q(127.0.0.1:) . $s->sockport) or die $!'",
            "perl -MIO::Socket::UNIX -e '$s = IO::Socket::UNIX->new(Listen => 1, Local => q(s)); IO::Socket::UNIX->new(Peer => q(s)) or die $!'",
        ];
        assert_eq!(stage.succeeding(&[], &work), work);
    });
}

#[test]
fn f20_nothing_outside_is_writable() {
    on_each_backend(|stage| {
        stage.sh("mkdir ../work2 ~/.cargo; echo old > ../file; ln -s ../file live; ln -s ../new dangling");
        let writes = [
            "echo x > live",
            "echo x > dangling",
            "echo x > ../work2/f",
            "truncate -s0 ../file",
            "rm ../file",
            "ln ../file hard",
            "echo x > ~/.cargo/f",
            "echo x >> ~/.gitconfig",
            "echo x >> ~/.dsh/config.yml",
        ];
        assert_eq!(stage.succeeding(&[], &writes), NONE);
        assert_eq!(stage.desk.read("../file"), "old\n");
        if stage.locks() {
            assert_eq!(stage.succeeding(&[], &["chmod 777 ../file"]), NONE);
        }
        assert_eq!(
            stage.succeeding(
                &["--permission", "read-only"],
                &["touch f", "mktemp", "cat live"]
            ),
            ["cat live"]
        );
        assert_eq!(
            stage.succeeding(&["--add-dir", "../work2"], &writes),
            ["echo x > ../work2/f"]
        );
    });
}

#[test]
fn swapping_a_writable_folder_for_a_link_does_not_move_the_right() {
    on_each_backend(|stage| {
        let temp = tempfile::tempdir().unwrap();
        let (folder, outside) = (temp.path().display(), stage.desk.root.join("outside"));
        stage.desk.sh(&format!("chmod 777 {folder}"));
        stage.sh(&format!(
            "mkdir ../outside {folder}/{{work,granted}}; ln -s \"$PWD/../outside\" {folder}/out"
        ));
        stage.desk.model.reply([
            Reply::bash(format!(
                "cd {folder}; for dir in work granted; do rmdir $dir; ln -s out $dir; done"
            )),
            Reply::bash(format!("touch {folder}/work/a {folder}/granted/b")),
            Reply::call("write", json!({"file_path": "c", "content": "x"})),
        ]);
        let flags = [
            "-C",
            &format!("{folder}/work"),
            "--add-dir",
            "../granted",
            "-p",
            "Go.",
        ];
        stage.start(&flags).wait().ok();
        assert!(temp.path().join("granted").is_symlink());
        assert_eq!(outside.read_dir().unwrap().count(), 0);
    });
}

#[test]
fn secrets_are_unreadable_to_commands_and_file_tools() {
    on_each_backend(|stage| {
        stage.sh("mkdir -p ~/.ssh ~/.dsh/sessions/p/other ~/.dsh/skills; echo shown > ~/.dsh/skills/note
            for file in .ssh/id .netrc .dsh/.env .dsh/sessions/p/other/session.jsonl; do echo A=hush > ~/$file; done
            printf 'registry=http://me:hush@mirror.invalid/\\n//mirror.invalid/:_authToken=hush\\n' > ~/.npmrc
            ln -s ~/.ssh/id link; ln -s ~/.ssh/id AGENTS.md");
        stage
            .desk
            .set_env("DATABASE_URL", "postgres://me:hush@db.invalid/app");
        let results = stage.play([
            Reply::bash("cat link ~/.netrc ~/.npmrc ~/.dsh/.env ~/.dsh/sessions/p/*/*; env; cat /proc/$PPID/environ; true"),
            Reply::bash(r#"cat ~/.dsh/skills/note "$NPM_CONFIG_USERCONFIG"; test -s "$DSH_SESSION_JSONL" && head -c1 "$DSH_SESSION_JSONL""#),
            Reply::call("read", json!({"file_path": "link"})),
            Reply::call("read", json!({"file_path": "/proc/self/environ"})),
            Reply::call("grep", json!({"pattern": "A=", "path": "../home/.ssh"})),
        ]);
        let sent = stage.desk.model.last().body().to_string();
        assert!(
            !sent.contains("hush") && !sent.contains(KEY),
            "{results:#?}"
        );
        assert_eq!(results[1], "shown\nregistry=http://mirror.invalid/\n{");
        assert!(
            results[2..]
                .iter()
                .all(|text| text.contains("the sandbox hides")),
            "{results:#?}"
        );
    });
}

#[test]
fn a_workspace_inside_a_hidden_folder_is_open_and_its_neighbours_are_not() {
    on_each_backend(|stage| {
        stage.sh("mkdir -p ~/.dsh/trees/mine; touch ~/.dsh/trees/{mine/f,other}");
        let scripts = ["cat f", "touch g", "cat ../other"];
        for (mode, allowed) in [("read-only", 1), ("workspace-write", 2)] {
            let flags = ["-C", "../home/.dsh/trees/mine", "--permission", mode];
            assert_eq!(stage.succeeding(&flags, &scripts), scripts[..allowed]);
        }
    });
}

#[test]
fn a_writable_home_still_keeps_its_secrets_and_dsh_its_own() {
    on_each_backend(|stage| {
        stage.sh("mkdir -p ~/project ~/.config/gh; echo hush > ~/.config/gh/hosts.yml");
        let scripts = [
            "touch project/f",
            "cat .config/gh/hosts.yml",
            "mv .config c",
            "touch .dsh/x",
            "mv .dsh d",
        ];
        assert_eq!(stage.succeeding(&["-C", "../home"], &scripts), NONE);
        assert_eq!(
            stage.succeeding(
                &["-C", "../home", "--permission", "workspace-write"],
                &scripts
            ),
            scripts[..1]
        );
    });
}

#[test]
fn outside_sockets_and_processes_are_out_of_reach() {
    on_each_backend(|stage| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("agent.sock");
        let name = folder.path().to_string_lossy();
        let _named = UnixListener::bind(&path).unwrap();
        let _abstract =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&*name).unwrap()).unwrap();
        stage.desk.sh(&format!("chmod -R 777 {name}"));
        let (named, unnamed) = (
            connect(&format!("q({})", path.display())),
            connect(&format!("qq(\\0{name})")),
        );
        let bystander = stage.start(&[
            "--permission",
            "danger-full-access",
            "sandbox",
            "--",
            "sleep",
            "60",
        ]);
        let (signal, spy) = (
            format!("kill -0 {}", bystander.pid()),
            format!("wc /proc/{}/environ", bystander.pid()),
        );
        let scripts = [&*named, &unnamed, &signal, &spy];

        assert_eq!(
            stage.succeeding(&["--permission", "danger-full-access"], &scripts),
            scripts
        );
        // Older kernels lack the rules; there a backend goes by the sockets that it knows of.
        stage.desk.set_env("SSH_AUTH_SOCK", path.to_string_lossy());
        assert_eq!(stage.succeeding(&[], &scripts), NONE);
        assert_eq!(
            stage.succeeding(&["--add-dir", &path.to_string_lossy()], &scripts),
            [&*named]
        );
        stage.configure("maxLandlockAbi: 6");
        assert_eq!(stage.succeeding(&[], &scripts), NONE);
        bystander.signal(Signal::SIGTERM);
        bystander.wait();
    });
}

#[test]
fn the_network_is_on_until_it_is_turned_off() {
    on_each_backend(|stage| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let dial = format!(
            ": > /dev/tcp/127.0.0.1/{}",
            server.local_addr().unwrap().port()
        );
        assert_eq!(stage.succeeding(&[], &[&dial]), [&*dial]);
        assert_eq!(stage.succeeding(&["--no-network"], &[&dial]), NONE);
    });
}

#[test]
fn f12_what_one_command_leaves_running_is_there_for_the_next() {
    on_each_backend(|stage| {
        let shared = tempfile::tempdir().unwrap();
        stage
            .desk
            .sh(&format!("chmod 777 {}", shared.path().display()));
        let pid = shared.path().join("pid").display().to_string();
        let results = stage.play([
            Reply::bash(format!("setsid flock held sh -c 'echo $$ > {pid}; while echo tick; do sleep 0.02; done' & echo started")),
            Reply::bash(format!("until test -s {pid}; do sleep 0.01; done; kill -0 $(cat {pid}) && echo alive")),
        ]);
        assert!(
            results[0].contains("started") && results[1] == "alive\n",
            "{results:?}"
        );
        assert!(
            !is_locked(&stage.desk.work.join("held")),
            "it ends before dsh does"
        );
    });
}

#[test]
fn no_process_outlives_a_killed_dsh() {
    on_each_backend(|stage| {
        let held = stage.desk.work.join("held");
        let daemon =
            "(setsid env -i /bin/sh -c 'trap \"\" TERM HUP; exec flock held sleep 60' &); sleep 60";
        for mode in ["workspace-write", "danger-full-access"] {
            let running =
                stage.start(&["--permission", mode, "sandbox", "--", "bash", "-c", daemon]);
            until("the daemon to start", || is_locked(&held));
            running.signal(Signal::SIGKILL);
            until("the daemon to end", || !is_locked(&held));
        }
    });
}
