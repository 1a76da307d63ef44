//! `/undo`, `/rewind`, `/redo` and `/diff`.

use std::sync::Arc;

use dsh_agent::{Agent, Maintenance};
use dsh_goal::Goals;
use dsh_interaction::{Answer, Choice, Command, Commands, Invocation};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Result};
use dsh_session::Durability;
use dsh_workspace::Workspace;
use dsh_world::snapshot::{Reverted, Work};

use crate::{
    conversation::Earlier,
    files::{self, Consent},
    timeline::{Redone, Timeline, Turn, Undone},
    watch::Watcher,
};

const SOURCE: &str = "checkpoint";
/// How much of one file's change `/diff` shows.
const HUNK_BYTES: usize = 256 << 10;

pub fn register(ctx: &Ctx, watcher: &Arc<Watcher>) -> Result {
    fn command<F>(
        watcher: &Arc<Watcher>,
        usage: &str,
        about: &str,
        run: fn(Arc<Watcher>, Invocation) -> F,
    ) -> Command
    where
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        let watcher = watcher.clone();
        Command::new(usage, about, move |call| run(watcher.clone(), call))
    }
    let commands = [
        (
            "undo",
            command(
                watcher,
                "[files|conversation]",
                "Take back the last turn",
                undo,
            ),
        ),
        (
            "rewind",
            command(
                watcher,
                "[TURN|round N] [files|conversation]",
                "Go back to before a turn or goal round",
                rewind,
            ),
        ),
        (
            "redo",
            command(watcher, "", "Bring back what was just taken back", redo),
        ),
        (
            "diff",
            command(
                watcher,
                "[TURN|round N]",
                "Show what changed in this session, or in one turn",
                diff,
            )
            .during_turn(),
        ),
    ];
    let registry = ctx.require::<Commands>()?;
    for (name, command) in commands {
        registry.register(ctx, name, command)?;
    }
    Ok(())
}

/// A command's arguments.
#[derive(Default)]
struct Wish {
    point: Option<Point>,
    part: Part,
    consent: Consent,
}

#[derive(Clone, Copy)]
enum Point {
    Turn(u32),
    Round(u64),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Both,
    Files,
    Conversation,
}

impl Wish {
    fn parse(args: &str) -> Result<Self> {
        let (args, mut wish) = (args.to_lowercase(), Self::default());
        let mut words = args.split_whitespace();
        while let Some(word) = words.next() {
            match (word, word.parse(), wish.point, wish.part) {
                (_, Ok(turn), None, _) => wish.point = Some(Point::Turn(turn)),
                ("round", _, None, _) => {
                    let round = words.next().and_then(|number| number.parse().ok());
                    wish.point = Some(Point::Round(round.ok_or("`round` needs a number")?));
                }
                ("turn" | "both", ..) => {}
                ("files", _, _, Part::Both) => wish.part = Part::Files,
                ("conversation", _, _, Part::Both) => wish.part = Part::Conversation,
                ("force" | "--force", ..) => wish.consent = Consent::Given,
                _ => return Err(format!("did not expect `{word}`; give a turn's number or `round N`, then `files` or `conversation` for only one of them").into()),
            }
        }
        Ok(wish)
    }

    fn hides(&self, turn: &Turn) -> bool {
        self.part != Part::Files && turn.is_shown()
    }

    fn reverts(&self, turn: &Turn) -> bool {
        self.part != Part::Conversation && turn.has_changes()
    }

    fn touches(&self, turn: &Turn) -> bool {
        self.hides(turn) || self.reverts(turn)
    }
}

impl Point {
    /// Of several goals' rounds with one number, the last.
    fn find(self, timeline: &Timeline) -> Result<&Turn> {
        let (found, name) = match self {
            Self::Turn(number) => (
                timeline.turns.iter().find(|turn| turn.number == number),
                format!("turn {number}"),
            ),
            Self::Round(round) => (
                timeline
                    .turns
                    .iter()
                    .rfind(|turn| turn.round == Some(round)),
                format!("goal round {round}"),
            ),
        };
        Ok(found.ok_or_else(|| format!("there is no {name}; /rewind lists them"))?)
    }
}

async fn undo(watcher: Arc<Watcher>, call: Invocation) -> Result<Answer> {
    let wish = Wish::parse(&call.args)?;
    if wish.point.is_some() {
        return Err("/undo takes back the last turn; /rewind goes to an earlier one".into());
    }
    let (_held, timeline) = hold(&watcher, &call.agent).await?;
    let last = timeline.turns.iter().rfind(|turn| wish.touches(turn));
    go_back(
        &watcher,
        &call,
        &wish,
        &timeline,
        last.ok_or("there is nothing to undo")?,
    )
    .await
}

async fn rewind(watcher: Arc<Watcher>, call: Invocation) -> Result<Answer> {
    let wish = Wish::parse(&call.args)?;
    let (_held, timeline) = hold(&watcher, &call.agent).await?;
    if let Some(point) = wish.point {
        return go_back(&watcher, &call, &wish, &timeline, point.find(&timeline)?).await;
    }
    let choice = |turn: &Turn| Choice {
        label: format!(
            "{}  {}",
            turn.number,
            dsh_text::one_line(turn.label.as_deref().unwrap_or_default())
        ),
        detail: if turn.has_changes() {
            "changed files"
        } else {
            ""
        }
        .into(),
        line: format!("/rewind {} {}", turn.number, call.args),
        current: false,
    };
    let choices = Vec::from_iter(
        timeline
            .turns
            .iter()
            .rev()
            .filter(|turn| wish.touches(turn))
            .map(choice),
    );
    if choices.is_empty() {
        return Err("there is nothing to rewind".into());
    }
    Ok(Answer::Choose {
        title: "Go back to before which turn?".into(),
        choices,
    })
}

/// Takes back `first` and every turn after it.
async fn go_back(
    watcher: &Watcher,
    call: &Invocation,
    wish: &Wish,
    timeline: &Timeline,
    first: &Turn,
) -> Result<Answer> {
    let (agent, turns) = (&call.agent, &timeline.turns[first.number as usize - 1..]);
    let hidden = Vec::from_iter(turns.iter().filter(|turn| wish.hides(turn)));
    let reverted = Vec::from_iter(turns.iter().filter(|turn| wish.reverts(turn)));
    if hidden.is_empty() && reverted.is_empty() {
        return Err(format!(
            "from turn {} on there is nothing left to take back",
            first.number
        )
        .into());
    }
    // All that can fail without harm comes before the first change.
    let earlier = match hidden.first() {
        Some(turn) => Some(Earlier::at(agent, turn.start).await?),
        None => None,
    };
    let (mut span, mut report) = (None, Reverted::default());
    if !reverted.is_empty() {
        let works = |present: &_| {
            reverted
                .iter()
                .filter_map(|turn| timeline.work(turn, present))
                .collect()
        };
        let (files, done) = files::revert(&watcher.snapshots, call, wish.consent, works).await?;
        (span, report) = (Some(files), done);
    }
    let numbers = |turns: &[&Turn]| Vec::from_iter(turns.iter().map(|turn| turn.number));
    agent.session.append(Undone {
        hidden: numbers(&hidden),
        reverted: numbers(&reverted),
        files: span,
    })?;
    match earlier {
        Some(earlier) => earlier.restore(agent, numbers(&hidden), Vec::new())?,
        None => tell_model(agent, "undid your changes to", &report)?,
    }

    let what = match wish.part {
        Part::Both => "Went back",
        Part::Files => "Took the files back",
        Part::Conversation => "Took the conversation back",
    };
    let mut text = format!("{what} to before turn {}. /redo returns.", first.number);
    if wish.part != Part::Conversation && report == Reverted::default() {
        text += "\nNo file was restored, since no snapshot records a change.";
    }
    if reverted.iter().any(|turn| turn.after.is_none()) {
        text += "\nA turn was cut off, so changes made soon after it counted as its own.";
    }
    finish(agent, text, &report).await
}

async fn redo(watcher: Arc<Watcher>, call: Invocation) -> Result<Answer> {
    let (wish, agent) = (Wish::parse(&call.args)?, &call.agent);
    if wish.point.is_some() || wish.part != Part::Both {
        return Err(
            "/redo brings back all of the last /undo or /rewind, and takes only `force`".into(),
        );
    }
    let (_held, mut timeline) = hold(&watcher, agent).await?;
    let (seq, Undone { hidden, files, .. }) =
        timeline.undone.pop().ok_or("there is nothing to redo")?;
    let earlier = match hidden.is_empty() {
        true => None,
        false => Some(Earlier::at(agent, seq).await?),
    };
    let report = match files {
        Some(span) => {
            files::revert(&watcher.snapshots, &call, wish.consent, |_| {
                vec![span.into()]
            })
            .await?
            .1
        }
        None => Reverted::default(),
    };
    agent.session.append(Redone {})?;
    match earlier {
        Some(earlier) => earlier.restore(agent, Vec::new(), hidden)?,
        None => tell_model(agent, "brought back your changes to", &report)?,
    }
    finish(agent, "Brought back what was undone.".into(), &report).await
}

async fn diff(watcher: Arc<Watcher>, Invocation { agent, args, .. }: Invocation) -> Result<Answer> {
    let point = Wish::parse(&args)?.point;
    watcher.settle(&agent).await;
    let timeline = agent.session.read(Timeline::clone);
    let turn = match point {
        Some(point) => Some(point.find(&timeline)?),
        None => timeline.turns.iter().find(|turn| turn.before.is_some()),
    };
    let present = watcher.snapshots.snapshot(&agent).await?;
    let mut files = Vec::new();
    if let Some(Work { mut span, .. }) = turn.and_then(|turn| timeline.work(turn, &present)) {
        if point.is_none() {
            span.after = present;
        }
        files = watcher.snapshots.diff(&agent, span, HUNK_BYTES).await?;
    }
    if files.is_empty() {
        return Ok("No file has changed.".into());
    }
    Ok(Answer::Diff(
        files.into_iter().map(|(_, diff)| diff).collect(),
    ))
}

/// Keeps the agent still, with its log whole and writable.
async fn hold(watcher: &Watcher, agent: &Arc<Agent>) -> Result<(Maintenance, Timeline)> {
    let held = agent.maintain()?;
    watcher.settle(agent).await;
    agent.session.flush(Durability::Written).await?;
    Ok((held, agent.session.read(Timeline::clone)))
}

/// The model still sees its edits, so it has to hear that the files say otherwise.
fn tell_model(agent: &Arc<Agent>, did: &str, report: &Reverted) -> Result {
    if !report.restored.is_empty() {
        agent.inject(Message::context(
            SOURCE,
            format!(
                "The user {did} these files: {}.",
                files::name(&report.restored)
            ),
        ))?;
    }
    Ok(())
}

async fn finish(agent: &Arc<Agent>, mut text: String, report: &Reverted) -> Result<Answer> {
    text += &files::describe(report);
    if let Some(goals) = agent.ctx.get::<Goals>()
        && goals.armed(agent).is_some()
    {
        goals.disarm(agent)?;
        text += "\nThe goal waits for /goal resume.";
    }
    agent.session.flush(Durability::Synced).await?;
    if report.failed.is_empty() {
        Ok(text.into())
    } else {
        Err(text.into())
    }
}
