//! A desk for one backend and one user.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use dsh_support::{Desk, Outcome, Reply, Running};
use tempfile::TempDir;

pub const NONE: [&str; 0] = [];
pub const REPOSITORY: &str = "git init -q; git commit -q --allow-empty -m Start";
const NOBODY: u32 = 65534;

pub struct Stage {
    pub desk: Desk,
    pub backend: &'static str,
    uid: Option<u32>,
    _scratch: TempDir,
}

/// Runs `test` on each Linux backend. Root runs it as an ordinary user too.
pub fn on_each_backend(test: impl Fn(&mut Stage)) {
    let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
    for backend in ["namespaces", "bubblewrap", "landlock"] {
        for uid in [None].into_iter().chain(is_root.then_some(Some(NOBODY))) {
            println!("backend {backend}, user {uid:?}");
            test(&mut Stage::new(backend, uid));
        }
    }
}

/// Whether some process holds the lock that `flock` takes on `file`.
pub fn is_locked(file: &Path) -> bool {
    File::open(file).is_ok_and(|file| file.try_lock_shared().is_err())
}

impl Stage {
    /// It lies in `/var/tmp`, which any user can reach and the sandbox does not leave open.
    pub fn new(backend: &'static str, uid: Option<u32>) -> Self {
        let scratch = TempDir::with_prefix_in("dsh-test-", "/var/tmp").unwrap();
        fs::set_permissions(&scratch, fs::Permissions::from_mode(0o755)).unwrap();
        let mut desk = crate::desk();
        let program = scratch.path().join("dsh");
        fs::hard_link(&desk.program, &program)
            .or_else(|_| fs::copy(&desk.program, &program).map(drop))
            .unwrap();
        desk.program = program;
        desk.root = scratch
            .path()
            .canonicalize()
            .unwrap()
            .join("it's \"a\" desk");
        (desk.home, desk.work) = (desk.root.join("home"), desk.root.join("work"));
        desk.dsh_home = desk.home.join(".dsh");
        desk.set_env("HOME", desk.home.to_string_lossy().into_owned());
        desk.set_env("DSH_HOME", desk.dsh_home.to_string_lossy().into_owned());
        fs::create_dir_all(&desk.work).unwrap();
        desk.put(
            desk.home.join(".gitconfig"),
            "[user]\nname = Test\nemail = test@example.invalid\n",
        );
        let stage = Self {
            desk,
            backend,
            uid,
            _scratch: scratch,
        };
        stage.configure("");
        if let Some(uid) = uid {
            stage.desk.sh(&format!("chown -R {uid}:{uid} .."));
        }
        stage
    }

    /// Adds `settings` to the `world-local` row.
    pub fn configure(&self, settings: &str) {
        self.desk.config(&format!(
            "- id: world-local\n  config: {{ backends: [{}], {settings} }}\n",
            self.backend
        ));
    }

    /// Whether the backend locks protected files, and does not only put them back.
    pub fn locks(&self) -> bool {
        self.backend != "landlock"
    }

    /// Runs a script outside the sandbox.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut command = Command::new("bash");
        command
            .args(["-ec", script])
            .current_dir(&self.desk.work)
            .env_clear()
            .envs(&self.desk.env);
        self.spawn(command).wait().ok().out
    }

    pub fn start(&self, args: &[&str]) -> Running {
        self.spawn(self.desk.command(args))
    }

    /// Runs a script through `dsh sandbox`.
    pub fn confined(&self, script: &str) -> Outcome {
        self.start(&["sandbox", "--", "bash", "-c", script]).wait()
    }

    /// Those of `scripts` that succeed in the sandbox.
    pub fn succeeding(&self, flags: &[&str], scripts: &[&str]) -> Vec<String> {
        let each =
            r#"for script; do if bash -ec "$script" >&2; then echo "$script"; fi; done; echo end"#;
        let outcome = self
            .start(&[flags, &["sandbox", "--", "bash", "-c", each, "-"], scripts].concat())
            .wait();
        println!("{}", outcome.err);
        outcome
            .out
            .strip_suffix("end\n")
            .expect("the scripts ran")
            .lines()
            .map(String::from)
            .collect()
    }

    /// Runs a task that must succeed, and returns the tool results.
    #[track_caller]
    pub fn play(&self, replies: impl IntoIterator<Item = Reply>) -> Vec<String> {
        self.desk.model.reply(replies);
        self.start(&["-p", "Go."]).wait().ok();
        self.desk.model.last().results()
    }

    pub fn has(&self, path: &str) -> bool {
        self.desk.work.join(path).symlink_metadata().is_ok()
    }

    fn spawn(&self, mut command: Command) -> Running {
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        Running::spawn(&mut command)
    }
}
