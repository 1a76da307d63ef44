//! The loop: it feeds the state with keys and events, carries out its actions, and draws.

mod actions;
mod commands;
mod facts;
mod history;
mod login;
mod mailbox;
mod scrollback;
mod sessions;
mod shell;
mod trust;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dsh_agent::{Agent, CancellationToken, Queue};
use dsh_frontend::{Activity, Launch, Opening};
use dsh_llm::{CallConfig, ModelInfo, SessionId};
use dsh_runtime::{Ctx, Host, Result, describe};
use dsh_session::record::RequestContext;
use dsh_session::{Entry, Seq, now};
use dsh_tools::Tools;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

pub use self::mailbox::Mailbox;
use self::mailbox::{Message, Request, Sender};
use self::scrollback::Scrollback;
use crate::Config;
use crate::state::{Action, Event, Prompt, PromptId, Reply, State};
use crate::terminal::{Terminal, until};
use crate::view;
use crate::widgets::SPINNER_MILLIS;
use crate::widgets::approval::{ApprovalPrompt, Proposal};
use crate::widgets::card::Card;
use crate::widgets::item::{Item, Tone};

/// The least time between two frames that no key asked for.
const FRAME: Duration = Duration::from_millis(34);
/// How many messages are taken in before keys get another look.
const BATCH: usize = 512;

pub struct App {
    ctx: Ctx,
    config: Config,
    host: Arc<Host>,
    launch: Arc<Launch>,
    tools: Arc<Tools>,
    agent: Arc<Agent>,
    terminal: Terminal,
    state: State,
    scrollback: Scrollback,
    sender: Sender,
    /// The first entry of the session's log that the state has not seen.
    next_seq: Seq,
    route: (CallConfig, ModelInfo),
    /// The pictures from the command line, until the first message takes them.
    pictures: Vec<PathBuf>,
    replies: HashMap<PromptId, oneshot::Sender<Reply>>,
    /// Work that must not hold up keys. It ends with the loop.
    tasks: JoinSet<Result>,
    /// The tasks that the user waits for, each with its name and when it began.
    errands: Vec<(tokio::task::Id, String, i64)>,
    /// Stops those tasks. Each Esc puts a new one in its place.
    cancel: CancellationToken,
    quit: CancellationToken,
}

impl App {
    pub async fn run(
        ctx: &Ctx,
        config: Config,
        mut mailbox: Mailbox,
        stop: CancellationToken,
    ) -> Result {
        let (host, launch) = (ctx.require::<Host>()?, ctx.require::<Launch>()?);

        let opening = if launch.opening == Opening::Pick {
            Opening::New
        } else {
            launch.opening.clone()
        };
        let agent = Launch {
            opening,
            ..Launch::clone(&launch)
        }
        .open(ctx)
        .await?;
        commands::register(ctx, &mailbox.sender)?;
        // Only now, or an early error would leave the terminal's answers to the shell.
        let terminal = Terminal::open(&host, config.theme)?;
        let mut app = Self {
            ctx: ctx.clone(),
            tools: ctx.require()?,
            pictures: launch.images.clone(),
            config,
            host,
            launch,
            agent,
            terminal,
            state: State::default(),
            scrollback: Scrollback::default(),
            sender: mailbox.sender.clone(),
            next_seq: 0,
            route: Default::default(),
            replies: HashMap::new(),
            tasks: JoinSet::new(),
            errands: Vec::new(),
            cancel: CancellationToken::new(),
            quit: stop.child_token(),
        };
        app.begin().await?;
        // The terminal fails only once it is gone, and then there is nobody to tell.
        if let Err(error) = app.work(&mut mailbox).await {
            tracing::debug!("the terminal is gone: {error}");
        }
        app.end(&mut mailbox).await;
        Ok(())
    }

    async fn work(&mut self, mailbox: &mut Mailbox) -> io::Result<()> {
        let (mut messages, mut drawn) = (Vec::new(), Instant::now());
        let mut due = Some(drawn);
        loop {
            if due.is_some_and(|due| due <= Instant::now()) {
                due = self.draw()?.map(|wait| Instant::now() + wait);
                drawn = Instant::now();
            }
            let mut soon = drawn + FRAME;
            tokio::select! {
                biased;
                () = self.quit.cancelled() => return Ok(()),
                inputs = self.terminal.read() => {
                    soon = drawn;
                    for input in inputs? {
                        self.gather_facts();
                        self.handle(Event::Input(input).into()).await;
                    }
                }
                _ = mailbox.receiver.recv_many(&mut messages, BATCH) => {
                    for message in messages.drain(..) {
                        self.handle(message).await;
                    }
                }
                Some(ended) = self.tasks.join_next_with_id() => {
                    let (id, outcome) = ended.unwrap_or_else(|panic| (panic.id(), Err(panic.into())));
                    self.errands.retain(|(errand, ..)| *errand != id);
                    self.report(outcome);
                }
                () = self.scrollback.returned() => {}
                () = until(due) => {}
            }
            due = Some(due.map_or(soon, |due| due.min(soon)));
        }
    }

    async fn handle(&mut self, message: Message) {
        let actions = match message {
            Message::Event(event) => self.state.apply(event, now()),
            Message::Do(action) => vec![action],
            Message::Notice(item) => {
                // It may tell of a reload, which may have changed the model.
                self.follow_route();
                self.state.apply(Event::Show(item), now())
            }
            Message::Submit(text) => self.state.submit(&text, Queue::NextTurn),
            Message::Logged(session, entry) => self.logged(&session, entry),
            Message::Ask(id, request, reply) => {
                self.replies.retain(|_, waiting| !waiting.is_closed());
                self.replies.insert(id, reply);
                let prompt = Box::new(self.prompt(request));
                self.state.apply(Event::Prompt(id, prompt), now())
            }
            Message::Route(config, info) => return self.route = (config, info),
            Message::Changed => return,
        };
        for action in actions {
            let outcome = self.act(action).await;
            self.report(outcome);
        }
    }

    fn logged(&mut self, session: &SessionId, entry: Entry) -> Vec<Action> {
        let call = match Activity::of(&entry) {
            Some(Activity::Called {
                name, arguments, ..
            }) => Some((name, self.tools.preview(&self.agent, name, &arguments))),
            _ => None,
        };
        if session == self.agent.id() && entry.seq >= self.next_seq {
            let preview = call.map(|(_, preview)| preview).unwrap_or_default();
            if entry.is::<RequestContext>() {
                self.follow_route();
            }
            return self.state.apply(Event::Logged(entry, preview), now());
        }
        let subagent = self
            .state
            .subagents
            .iter_mut()
            .find(|subagent| subagent.session.as_ref() == Some(session));
        if let Some((subagent, (name, preview))) = subagent.zip(call) {
            subagent.doing = Card::title(Some(name), &preview);
        }
        Vec::new()
    }

    fn prompt(&mut self, request: Request) -> Prompt {
        match request {
            Request::Questions(questions) => Prompt::Questions(*questions),
            Request::Approval {
                tool,
                call,
                mut parts,
            } => {
                let card = call.and_then(|call| self.state.transcript.card(&call));
                let preview = card.map(|card| card.preview.clone()).unwrap_or_default();
                parts.insert(0, ("In", self.short(&self.workspace())));
                Prompt::Approval(ApprovalPrompt::new(Proposal {
                    tool,
                    preview,
                    parts,
                }))
            }
        }
    }

    /// Draws, and says how soon the screen will change by itself. When idle, it never does.
    fn draw(&mut self) -> io::Result<Option<Duration>> {
        if !self.terminal.is_steady() {
            return Ok(None);
        }
        self.gather_facts();
        let tick = if self.config.spinner {
            SPINNER_MILLIS
        } else {
            1000
        };
        let now = now();
        self.terminal.set_title(&view::title(&self.state))?;
        if let Some(rows) = view::page(&mut self.state) {
            return self.terminal.draw_page(&rows).map(|()| None);
        }
        let finished = self
            .scrollback
            .advance(&self.state.transcript, self.state.width);
        let shown_time = if self.state.prompts.is_empty() {
            now - now % tick
        } else {
            now
        };
        let frame = if self.terminal.is_dumb() {
            view::plain(&self.state)
        } else {
            view::live(&self.state, &self.scrollback.tail, shown_time)
        };
        self.terminal.draw(&finished, frame)?;
        let wait = match self.state.prompts.front() {
            Some(_) => Some(self.state.listens_at - now).filter(|wait| *wait > 0),
            None => (self.state.facts.is_busy() || !self.state.subagents.is_empty())
                .then_some(tick - now % tick),
        };
        Ok(wait.map(|millis| Duration::from_millis(millis.unsigned_abs())))
    }

    /// Stops the work, and leaves the transcript, the cost and the way back on the screen.
    async fn end(&mut self, mailbox: &mut Mailbox) {
        self.stop_errands();
        self.agent.dispose().await;
        self.tasks.shutdown().await;
        while let Ok(message) = mailbox.receiver.try_recv() {
            if let Message::Logged(session, entry) = message {
                self.logged(&session, entry);
            }
        }
        _ = self.leave().await;
    }

    fn report(&mut self, outcome: Result) {
        if let Err(fault) = outcome {
            self.note(Tone::Error, describe(&*fault));
        }
    }

    fn note(&mut self, tone: Tone, text: impl Into<String>) {
        self.state.transcript.push(Item::note(tone, text));
    }

    /// Runs a task that the user waits for, and that Esc stops.
    fn errand(&mut self, name: &str, task: impl Future<Output = Result> + Send + 'static) {
        self.errands
            .push((self.tasks.spawn(task).id(), name.to_owned(), now()));
    }

    fn stop_errands(&mut self) {
        std::mem::take(&mut self.cancel).cancel();
    }

    /// A path with `~` for the user's home.
    fn short(&self, path: &Path) -> String {
        match path.strip_prefix(&self.host.user_home) {
            Ok(rest) => Path::new("~")
                .join(rest)
                .components()
                .as_path()
                .display()
                .to_string(),
            Err(_) => path.display().to_string(),
        }
    }
}
