//! One session in the terminal, through a seeded mix of faults, steering, cancels, kills,
//! compactions and reloads. The test plays both the user and the model.
//!
//! `DSH_SOAK_STEPS`, `DSH_SOAK_SEED` and `DSH_SOAK_BIN` set its length, its seed and the binary.
//! `--nocapture` shows its figures.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use dsh_support::{Delivery, Desk, Gate, PATIENCE, Reply, Request, Signal, Window, json, until};

use super::{asks_for_a_summary, assert_strict, overflow};

const SIZE: (u16, u16) = (80, 24);
/// What the composer shows between turns, and during one.
const IDLE: &str = "? keys";
const BUSY: &str = "enter steers";
/// How far memory may rise, in KB: however long the run: the viewer's 4 MiB, and what an allocator holds on to.
const SLACK_KB: u64 = 8000;

#[test]
fn a_long_rough_session_leaks_nothing_and_verifies() {
    let number = |name, default| env::var(name).map_or(default, |it| it.parse().unwrap());
    let steps = number("DSH_SOAK_STEPS", 200);
    let mut soak = Soak::start(number("DSH_SOAK_SEED", 1));

    // A kill would hide a leak, so one process runs the whole second half.
    while soak.steps < steps / 2 {
        soak.turn(&[
            Ending::Answer,
            Ending::Refusal,
            Ending::Cancel,
            Ending::Kill,
        ]);
    }
    soak.turn(&[Ending::Kill]);
    let survivable = [Ending::Answer, Ending::Refusal, Ending::Cancel];
    while soak.steps < steps * 6 / 10 {
        soak.turn(&survivable);
    }
    soak.calm_turn();
    let (warm, first) = (soak.steps, soak.footprint());
    while soak.steps < steps {
        soak.turn(&survivable);
    }
    soak.calm_turn();
    // Connections and commands that were cut off close in their own time.
    until(&format!("a footprint like {first:?}"), || {
        let now = soak.footprint();
        now.processes <= first.processes && now.descriptors <= first.descriptors + 4
    });
    let last = soak.footprint();
    println!("{:?}", soak.tally);
    println!("step {warm}: {first:?}\nstep {}: {last:?}", soak.steps);
    assert!(last.heap_kb <= first.heap_kb + SLACK_KB);

    soak.window.press("\x04");
    assert_eq!(soak.reap(), Some(0));
    let verify = soak.desk.start(&["sessions", "verify"]);
    println!("{}", verify.wait_up_to(10 * PATIENCE).ok().out);
}

/// How a turn ends.
#[derive(Clone, Copy, Debug)]
enum Ending {
    Answer,
    /// The provider fails in a way that is not retried.
    Refusal,
    Cancel,
    Kill,
}

/// What dsh and its helpers hold between turns.
#[derive(Debug)]
struct Footprint {
    processes: usize,
    descriptors: usize,
    heap_kb: u64,
}

struct Soak {
    window: Window,
    /// Signals that the model has a request, which waits for one of `replies`.
    asked: mpsc::Receiver<()>,
    replies: mpsc::Sender<Reply>,
    desk: Desk,
    random: fastrand::Rng,
    /// The size of the request that waits, in tokens.
    tokens: u64,
    /// The user's newest message. A request without it is left over from a turn that was cut off.
    said: String,
    steps: u64,
    tally: BTreeMap<String, u64>,
}

impl Soak {
    fn start(seed: u64) -> Self {
        let desk = env::var("DSH_SOAK_BIN").map_or_else(|_| crate::desk(), Desk::new);
        desk.git_init();
        desk.config(&config(0));
        let ((ask, asked), (replies, answers)) = (mpsc::channel(), mpsc::channel());
        desk.model.script(move |_| {
            ask.send(()).ok();
            answers.recv().unwrap_or_else(|_| Reply::done())
        });
        Self {
            window: desk.window(SIZE, &[]),
            asked,
            replies,
            desk,
            random: fastrand::Rng::with_seed(seed),
            tokens: 0,
            said: String::new(),
            steps: 0,
            tally: BTreeMap::new(),
        }
    }

    /// Runs a turn to one of `endings`.
    fn turn(&mut self, endings: &[Ending]) {
        self.window.shows(IDLE);
        if self.random.u8(..8) == 0 {
            self.count("/compact");
            self.window.submit("/compact");
        }
        self.say();
        self.await_step();
        self.window.shows(BUSY);
        for _ in 0..self.random.u8(1..24) {
            self.step();
        }
        let reload = (self.random.u8(..3) == 0).then(|| self.edit_config());
        let ending = *self.random.choice(endings).unwrap();
        self.count(&format!("{ending:?}").to_lowercase());
        let stall = Gate::default();
        match ending {
            Ending::Answer => self.answer(Reply::text("All **done**.\n\n```sh\nmake test\n```")),
            Ending::Refusal => self.answer(Reply::error(400, "Refused.")),
            Ending::Cancel => {
                self.get_under_way(&stall);
                self.window.press("\x1b[27u");
            }
            Ending::Kill => {
                self.get_under_way(&stall);
                self.window.signal(Signal::SIGKILL);
                self.reap();
                self.window = self.desk.window(SIZE, &["-c"]);
            }
        }
        self.window.shows(IDLE);
        stall.open();
        if let Some(before) = reload.filter(|_| !matches!(ending, Ending::Kill)) {
            until("the reload", || self.reloads() > before);
        }
    }

    /// Leaves the helpers running that start on demand, as after a reload they may not be.
    fn calm_turn(&mut self) {
        self.say();
        self.await_step();
        self.answer(Reply::bash("true"));
        self.await_step();
        self.window.shows(BUSY);
        self.answer(Reply::done());
        self.window.shows(IDLE);
    }

    /// Answers the request that waits with some work, perhaps after a mishap, and waits for the next.
    fn step(&mut self) {
        match self.random.u8(..16) {
            0 | 1 => {
                self.count("fault");
                let fault = self.fault();
                self.answer(fault);
                self.await_step();
            }
            2 => {
                self.count("steer");
                self.say();
                self.window.shows(&format!("steer: {}", self.said));
            }
            _ => {}
        }
        let work = self.work();
        self.answer(work);
        self.await_step();
    }

    fn work(&mut self) -> Reply {
        self.steps += 1;
        let (n, file) = (self.steps, format!("f{}.txt", self.random.u8(..20)));
        let reply = match self.random.u8(..10) {
            0 => Reply::bash(format!("seq {n} {}", n + 3000)),
            1 => Reply::bash(format!("echo {n} >&2; exit 3")),
            2 => Reply::bash(format!("sleep 0.05 & echo {n} > {file}")),
            3 => Reply::call(
                "write",
                json!({ "file_path": file, "content": format!("é{n}\n") }),
            ),
            4 => Reply::call("read", json!({ "file_path": file, "limit": n })),
            5 => Reply::call("grep", json!({ "pattern": n.to_string() }))
                .and_call("glob", json!({ "pattern": format!("*{n}*") })),
            6 => Reply::call(
                "write",
                format!(r#"{{"file_path": "{file}", "content": "{n}"#),
            ),
            7 => Reply::call(&format!("no_such_tool_{n}"), "{}"),
            _ => Reply::bash(format!("echo {n}")),
        };
        match self.random.bool() {
            true => reply.thinking(format!("Step {n} comes next.")),
            false => reply,
        }
    }

    /// A failure that is retried.
    fn fault(&mut self) -> Reply {
        match self.random.u8(..5) {
            0 => Reply::error(500, "Oops."),
            1 => Reply::error(429, "Slow down.").header("retry-after", "0"),
            2 => Reply::text(""),
            3 => Reply::raw(""),
            _ => Reply::bash("echo half").delivered(Delivery::Cut),
        }
    }

    /// Leaves dsh somewhere in a stream, a command, a retry or a compaction.
    fn get_under_way(&mut self, stall: &Gate) {
        let reply = match self.random.u8(..5) {
            0 => self.work().delivered(Delivery::PauseMidway(stall.clone())),
            1 => Reply::bash("sleep 300 | cat").and_call("glob", json!({ "pattern": "*" })),
            2 => Reply::error(429, "Slow down.").header("retry-after", "200"),
            3 if self.tokens > 12_000 => overflow(),
            _ => self.work(),
        };
        self.answer(reply);
        thread::sleep(Duration::from_millis(self.random.u64(..40)));
    }

    /// Returns how many reloads came before.
    fn edit_config(&mut self) -> usize {
        self.count("reload");
        let before = self.reloads();
        self.desk.config(&config(self.steps));
        before
    }

    fn reloads(&self) -> usize {
        self.window.received().matches("config reloaded").count()
    }

    fn say(&mut self) {
        self.said = format!("message-{}", self.random.u32(..));
        self.window.submit(&self.said);
    }

    fn answer(&self, reply: Reply) {
        let reply = Reply {
            prompt_tokens: self.tokens,
            ..reply
        };
        self.replies.send(reply).unwrap();
    }

    /// Waits for the request of the turn's next step, and answers any others.
    fn await_step(&mut self) {
        loop {
            let request = self.next_request();
            let is_current = request.said().contains(&self.said);
            if asks_for_a_summary(&request) {
                self.count("summary");
                let kept = if is_current { &self.said } else { "nothing" };
                self.answer(Reply::text(format!("The user asked for {kept}.")));
            } else if is_current {
                return;
            } else {
                self.answer(Reply::done());
            }
        }
    }

    fn next_request(&mut self) -> Arc<Request> {
        let asked = self.asked.recv_timeout(PATIENCE);
        assert!(
            asked.is_ok(),
            "no request:\n{}",
            self.window.screen().contents()
        );
        let request = self.desk.model.take_requests().remove(0);
        assert_strict(&request);
        self.count("request");
        self.tokens = request.bytes.len() as u64 / 4;
        request
    }

    /// Waits until dsh and all that it started have ended. Returns its exit code.
    fn reap(&mut self) -> Option<i32> {
        let code = self.window.wait();
        let shown = self.window.received();
        let panic = shown.find("panicked").map(|at| &shown[at..]);
        assert_eq!(panic, None);
        until("the end of its processes", || self.processes().is_empty());
        code
    }

    /// The `/proc` folder of each process that has this desk's home.
    fn processes(&self) -> Vec<PathBuf> {
        let home = format!("HOME={}\0", self.desk.home.display());
        let folders = fs::read_dir("/proc").unwrap().flatten().map(|it| it.path());
        Vec::from_iter(folders.filter(|folder| text(&folder.join("environ")).contains(&home)))
    }

    fn footprint(&self) -> Footprint {
        let processes = self.processes();
        let descriptors =
            |folder: &PathBuf| fs::read_dir(folder.join("fd")).map_or(0, Iterator::count);
        let status = text(format!("/proc/{}/status", self.window.pid()).as_ref());
        let (_, heap) = status.split_once("RssAnon:").unwrap();
        Footprint {
            processes: processes.len(),
            descriptors: processes.iter().map(descriptors).sum(),
            heap_kb: heap.split_whitespace().next().unwrap().parse().unwrap(),
        }
    }

    fn count(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }
}

/// A small window and quick retries. Each `version` restarts the provider, the retries and the shell.
fn config(version: u64) -> String {
    let n = 30_000 + version;
    format!(
        "- {{ id: llm-deepseek, config: {{ defaults: {{ contextWindow: 30000 }}, streamIdleTimeoutMs: {n}0 }} }}\n\
         - {{ id: llm-retry, config: {{ initialDelayMs: 1, maxDelayMs: {n} }} }}\n\
         - {{ id: tool-bash, config: {{ timeoutMs: {n}0 }} }}\n\
         - {{ id: world-local, config: {{ passEnv: [SOAK_{n}] }} }}\n"
    )
}

/// Empty if the process has ended.
fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
