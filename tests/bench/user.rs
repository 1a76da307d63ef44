//! One way to use dsh through any of its interfaces.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dsh_support::{Delivery, Desk, Editor, Gate, Reply, Request, Running, Window, json, peak_mb};

use crate::table::{Figure, median};

pub const WINDOW: (u16, u16) = (100, 30);
/// What the terminal shows when nothing runs.
pub const IDLE: &str = "? keys";

#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    OneShot,
    Terminal,
    Acp,
}

impl Interface {
    pub const ALL: [Self; 3] = [Self::OneShot, Self::Terminal, Self::Acp];
}

/// Someone in one session. dsh starts with their first line, and is killed when they leave.
pub struct User<'a> {
    desk: &'a Desk,
    interface: Interface,
    flags: &'a [&'a str],
    /// Whether the desk's first session is to go on.
    resumes: bool,
    live: Option<Live>,
}

enum Live {
    OneShot(Running),
    Terminal(Window),
    Acp(Editor, String),
}

/// What the model saw of one task.
pub struct Trace {
    /// From the line, and the start of dsh if it was not running, to the first request.
    pub first_request: Duration,
    /// From each reply to the request after it.
    pub steps: Vec<Duration>,
    pub last: Arc<Request>,
    /// The peak, when that request arrived.
    pub memory: Figure,
}

impl Trace {
    pub fn step(&self) -> Figure {
        median(self.steps.iter().copied())
    }

    /// The middle of the last twenty steps.
    pub fn late_step(&self) -> Figure {
        median(self.steps.iter().rev().take(20).copied())
    }

    /// Fails unless the last tool did its job, so that no error is timed.
    #[track_caller]
    pub fn gave(self, text: &str) -> Self {
        let result = self.last.results().pop().unwrap_or_default();
        assert!(result.contains(text), "no {text:?} in {result:.500}");
        self
    }
}

impl<'a> User<'a> {
    pub fn new(desk: &'a Desk, interface: Interface) -> Self {
        Self {
            desk,
            interface,
            flags: &[],
            resumes: false,
            live: None,
        }
    }

    pub fn with_flags(self, flags: &'a [&'a str]) -> Self {
        Self { flags, ..self }
    }

    pub fn resuming(self) -> Self {
        Self {
            resumes: true,
            ..self
        }
    }

    /// Gives a task, which the model answers with `replies`.
    pub fn play(mut self, replies: impl IntoIterator<Item = Reply>) -> Trace {
        self.follow("Go.", replies)
    }

    /// Sends a line, and follows the work up to the request that comes after `replies`. That one
    /// is answered once the memory has been read.
    pub fn follow(&mut self, line: &str, replies: impl IntoIterator<Item = Reply>) -> Trace {
        let (model, gate) = (&self.desk.model, Gate::default());
        let replies = Vec::from_iter(replies);
        let (count, held) = (replies.len(), Delivery::After(gate.clone()));
        model.take_requests();
        model.reply(replies.into_iter().chain([Reply::done().delivered(held)]));
        let began = self.send(line);
        let mut last = model.wait_for(1);
        let (first_request, mut steps) = (last.arrived - began, Vec::new());
        while steps.len() < count {
            model.wait_for(1);
            // Taken as they come, since a long run's bodies add up to gigabytes.
            for request in model.take_requests() {
                if !Arc::ptr_eq(&request, &last) {
                    let answered = last.answered.get().unwrap_or(&last.arrived);
                    steps.push(request.arrived - *answered);
                    last = request;
                }
            }
        }
        let memory = Figure(peak_mb(self.pid()), "MB");
        gate.open();
        Trace {
            first_request,
            steps,
            last,
            memory,
        }
    }

    /// Sends a line, and times it up to the end of an answer that holds `text`.
    pub fn ask(&mut self, line: &str, text: &str) -> Duration {
        let began = self.send(line);
        self.wait_for(text);
        began.elapsed()
    }

    /// Waits for the end of an answer that holds `text`.
    pub fn wait_for(&mut self, text: &str) {
        match self.live.as_mut().expect("a line was sent") {
            Live::OneShot(_) => {
                let Some(Live::OneShot(run)) = self.live.take() else {
                    unreachable!()
                };
                assert!(run.wait().ok().out.contains(text));
                self.resumes = true;
            }
            Live::Terminal(window) => {
                let asks = |screen: &str| screen.contains("enter answers");
                window.until(text, |screen| {
                    let screen = screen.contents();
                    screen.contains(text) || asks(&screen)
                });
                if asks(&window.screen().contents()) {
                    window.press("\r");
                }
                window.shows(text).shows(IDLE);
            }
            Live::Acp(editor, _) => {
                assert_eq!(editor.next_message()["result"]["stopReason"], "end_turn");
                assert!(editor.text("agent_message_chunk").contains(text));
                editor.updates.clear();
            }
        }
    }

    /// Says when the user acted.
    fn send(&mut self, line: &str) -> Instant {
        let resumed = (self.resumes && self.live.is_none()).then(|| self.desk.session_id());
        let began = Instant::now();
        match &mut self.live {
            None => self.live = Some(self.start(line, resumed)),
            Some(Live::OneShot(_)) => panic!("the last run has not been waited for"),
            Some(Live::Terminal(window)) => window.submit(line),
            Some(Live::Acp(editor, session)) => editor.begin(session, line),
        }
        began
    }

    fn start(&self, line: &str, resumed: Option<String>) -> Live {
        let desk = self.desk;
        let mut args = self.flags.to_vec();
        args.extend(resumed.iter().flat_map(|id| ["--resume", id]));
        match self.interface {
            Interface::OneShot => Live::OneShot(desk.start(&[&args[..], &["-p", line]].concat())),
            Interface::Terminal => {
                Live::Terminal(desk.window(WINDOW, &[&args[..], &[line]].concat()))
            }
            Interface::Acp => {
                let mut editor = Editor::start_with(desk, self.flags);
                if let Some(id) = &resumed {
                    let session = json!({ "sessionId": id, "cwd": desk.work, "mcpServers": [] });
                    editor.call("session/load", session);
                }
                let session = resumed.unwrap_or_else(|| editor.new_session(desk));
                editor.begin(&session, line);
                Live::Acp(editor, session)
            }
        }
    }

    fn pid(&self) -> u32 {
        match self.live.as_ref().expect("a line was sent") {
            Live::OneShot(run) => run.pid(),
            Live::Terminal(window) => window.pid(),
            Live::Acp(editor, _) => editor.process.pid(),
        }
    }
}

/// The time to a first request and the memory then, over several starts of dsh.
pub fn starts<'a>(user: impl Fn() -> User<'a>) -> [Figure; 2] {
    let traces = [(); 9].map(|()| user().play([]));
    [
        median(traces.iter().map(|it| it.first_request)),
        traces[8].memory,
    ]
}
