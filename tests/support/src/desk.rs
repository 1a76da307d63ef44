//! A scratch world for one test.

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::{fs::DirBuilderExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Model, Outcome, Reply, Running};

/// The API key that every desk gives dsh.
pub const KEY: &str = "sk-test-0123456789abcdef";

/// A home, a workspace and a model, all removed on drop.
pub struct Desk {
    /// The dsh binary.
    pub program: PathBuf,
    /// Holds `home` and `work`. It lies outside the temporary folder, which the sandbox leaves open.
    pub root: PathBuf,
    pub home: PathBuf,
    /// `$DSH_HOME`, which is `home/.dsh`.
    pub dsh_home: PathBuf,
    /// The working directory.
    pub work: PathBuf,
    /// The whole environment of each run.
    pub env: BTreeMap<String, String>,
    pub model: Model,
    _scratch: TempDir,
}

impl Desk {
    /// An empty desk for the binary at `program`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let real_home = env::home_dir().expect("tests need a home folder");
        let scratch =
            TempDir::with_prefix_in(".dsh-test-", real_home).expect("the home folder is writable");
        let root = scratch
            .path()
            .canonicalize()
            .expect("the folder was just made");
        let (home, work) = (root.join("home"), root.join("work"));
        let dsh_home = home.join(".dsh");
        for folder in [&dsh_home, &work] {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
                .expect("the scratch folder is writable");
        }
        let model = Model::start();
        let env = [
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("LANG", "C.UTF-8"),
            ("SHELL", "/bin/bash"),
            ("HOME", &home.to_string_lossy()),
            ("DSH_HOME", &dsh_home.to_string_lossy()),
            ("DEEPSEEK_API_KEY", KEY),
            // Every provider is this desk's model, so no test reaches a real server.
            ("DEEPSEEK_BASE_URL", &model.url()),
            ("ANTHROPIC_BASE_URL", &model.url()),
            ("OPENAI_BASE_URL", &model.url()),
            ("OPENROUTER_BASE_URL", &model.url()),
            ("OLLAMA_HOST", &model.url()),
            ("LLAMA_CPP_BASE_URL", &model.url()),
            ("LMSTUDIO_BASE_URL", &model.url()),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into();
        Self {
            program: program.into(),
            root,
            home,
            dsh_home,
            work,
            env,
            model,
            _scratch: scratch,
        }
    }

    /// Sets a variable for later runs.
    pub fn set_env(&mut self, name: &str, value: impl Into<String>) {
        self.env.insert(name.to_owned(), value.into());
    }

    /// Writes a file and its folders. A relative path is in the workspace.
    pub fn put(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().expect("a file has a folder"))
            .expect("the desk is writable");
        fs::write(&path, content).expect("the desk is writable");
        path
    }

    /// Reads a text file. A relative path is in the workspace.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.work.join(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Writes the user's `config.yml`.
    pub fn config(&self, patches: &str) {
        self.put(self.dsh_home.join("config.yml"), patches);
    }

    /// Runs an unconfined shell script in the workspace, to set up or inspect it. Returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Running::spawn(self.prepare("bash").args(["-ec", script]))
            .wait()
            .ok()
            .out
    }

    /// Makes the workspace a git repository with one empty commit.
    pub fn git_init(&self) {
        self.sh(
            "git init -q; git config user.name Test; git config user.email test@example.invalid
                 git commit -q --allow-empty -m Start",
        );
    }

    /// dsh with these arguments, in the workspace, with an empty stdin.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.prepare(&self.program);
        command.args(args);
        command
    }

    /// Starts dsh without waiting for it.
    pub fn start(&self, args: &[&str]) -> Running {
        Running::spawn(&mut self.command(args))
    }

    /// Runs dsh to its end.
    pub fn run(&self, args: &[&str]) -> Outcome {
        self.start(args).wait()
    }

    /// Runs a one-shot task that must succeed. Returns the tool results as the model last saw them.
    #[track_caller]
    pub fn play(&self, replies: impl IntoIterator<Item = Reply>) -> Vec<String> {
        self.play_with(&[], replies)
    }

    /// [`play`](Self::play) with more flags, such as `-c`.
    #[track_caller]
    pub fn play_with(
        &self,
        flags: &[&str],
        replies: impl IntoIterator<Item = Reply>,
    ) -> Vec<String> {
        self.model.reply(replies);
        self.run(&[flags, &["-p", "Go."]].concat()).ok();
        self.model.last().results()
    }

    /// The log file of every session, oldest first.
    pub fn log_paths(&self) -> Vec<PathBuf> {
        let entries = |folder: PathBuf| {
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        let sessions = entries(self.dsh_home.join("sessions")).flat_map(entries);
        let mut logs: Vec<_> = sessions
            .map(|folder| folder.join("session.jsonl"))
            .filter(|log| log.exists())
            .collect();
        logs.sort_by_key(|log| log.metadata().and_then(|about| about.created()).ok());
        logs
    }

    /// The log file of the first session.
    #[track_caller]
    pub fn log_path(&self) -> PathBuf {
        self.log_paths()
            .into_iter()
            .next()
            .expect("no session was logged")
    }

    /// The id of the first session.
    #[track_caller]
    pub fn session_id(&self) -> String {
        let log = self.log_path();
        let folder = log.parent().and_then(Path::file_name);
        folder.expect("a log has a folder").display().to_string()
    }

    /// Every line of the first session's log, the header first.
    #[track_caller]
    pub fn log(&self) -> Vec<Value> {
        self.read(self.log_path())
            .lines()
            .map(|line| serde_json::from_str(line).expect("each line is JSON"))
            .collect()
    }

    /// The `data` of each event of one type in the first session's log.
    #[track_caller]
    pub fn logged(&self, kind: &str) -> Vec<Value> {
        self.log()
            .into_iter()
            .filter(|event| event["type"] == kind)
            .map(|mut event| event["data"].take())
            .collect()
    }

    fn prepare(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(&self.work)
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null())
            .process_group(0);
        command
    }
}
