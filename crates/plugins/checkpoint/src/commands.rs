//! `/undo`, `/rewind`, `/redo`, `/recover` and `/diff`.

use std::sync::Arc;

use dsh_agent::{Agent, Maintenance};
use dsh_goal::Goals;
use dsh_interaction::{Answer, Choice, Command, Commands, Invocation};
use dsh_llm::Message;
use dsh_runtime::{Ctx, Plugin, Result};
use dsh_session::Durability;
use dsh_workspace::{SnapshotId, Workspace};
use dsh_world::snapshot::{Reverted, Span, Work};

use crate::{
    Checkpoint,
    conversation::Earlier,
    files,
    timeline::{Recovered, Redone, Replacing, Timeline, Turn, Undone},
    watch::Watcher,
    wish::{Part, Point, Wish},
};

/// How much of one file's change `/diff` shows.
const HUNK_BYTES: usize = 256 << 10;

pub fn register(ctx: &Ctx, watcher: &Arc<Watcher>) -> Result {
    let commands = ctx.require::<Commands>()?;
    let add = |name, command| commands.register(ctx, name, command).map(drop);

    let about = "Take back the last turn";
    add(
        "undo",
        command(watcher, "[files|conversation]", about, undo),
    )?;
    let about = "Go back to before a turn or goal round";
    let usage = "[TURN|round N] [files|conversation]";
    add("rewind", command(watcher, usage, about, rewind))?;
    let about = "Bring back what was just taken back";
    add("redo", command(watcher, "", about, redo))?;
    let about = "Bring back files that an earlier undo or redo replaced";
    add("recover", command(watcher, "[N]", about, recover))?;
    let about = "Show what changed in this session, or in one turn";
    let diff = command(watcher, "[TURN|round N]", about, diff);
    Ok(add("diff", diff.during_turn())?)
}

fn command<F: Future<Output = Result<Answer>> + Send + 'static>(
    watcher: &Arc<Watcher>,
    usage: &str,
    about: &str,
    run: fn(Arc<Watcher>, Invocation) -> F,
) -> Command {
    let watcher = watcher.clone();
    Command::new(usage, about, move |call| run(watcher.clone(), call))
}

async fn undo(watcher: Arc<Watcher>, call: Invocation) -> Result<Answer> {
    let wish = Wish::parse(&call.args)?;
    if wish.point.is_some() {
        return Err("/undo takes back the last turn; /rewind goes to an earlier one".into());
    }
    let (_held, timeline) = hold(&watcher, &call.agent).await?;
    let last = timeline.turns.iter().rfind(|turn| wish.touches(turn));
    let last = last.ok_or("there is nothing to undo")?;
    go_back(&watcher, &call, &wish, &timeline, last).await
}

async fn rewind(watcher: Arc<Watcher>, call: Invocation) -> Result<Answer> {
    let wish = Wish::parse(&call.args)?;
    let (_held, timeline) = hold(&watcher, &call.agent).await?;
    if let Some(point) = wish.point {
        return go_back(&watcher, &call, &wish, &timeline, point.find(&timeline)?).await;
    }
    let turns = timeline.turns.iter().filter(|turn| wish.touches(turn));
    let choices = Vec::from_iter(turns.rev().map(|turn| {
        let label = dsh_text::one_line(turn.label.as_deref().unwrap_or_default());
        let detail = if turn.has_changes() {
            "changed files"
        } else {
            ""
        };
        Choice {
            label: format!("{}  {label}", turn.number),
            detail: detail.into(),
            line: format!("/rewind {} {}", turn.number, call.args),
            current: false,
        }
    }));
    if choices.is_empty() {
        return Err("there is nothing to rewind".into());
    }
    let title = "Go back to before which turn?".into();
    Ok(Answer::Choose { title, choices })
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
        let from = first.number;
        return Err(format!("from turn {from} on there is nothing left to take back").into());
    }
    // All that can fail without harm comes before the first change.
    let earlier = match hidden.first() {
        Some(turn) => Some(Earlier::at(agent, turn.start).await?),
        None => None,
    };
    let (mut span, mut report) = (None, Reverted::default());
    if !reverted.is_empty() {
        let works = |present: &_| {
            let work = |turn: &&Turn| timeline.work(turn, present);
            reverted.iter().filter_map(work).collect()
        };
        let name = wish.point.map_or("undo", |_| "rewind");
        let (files, done) =
            files::revert(&watcher.snapshots, name, call, wish.consent, works).await?;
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
            "/redo brings back all of the last /undo or /rewind, and takes only `force` or `keep`"
                .into(),
        );
    }
    let (_held, mut timeline) = hold(&watcher, agent).await?;
    let nothing = match timeline.replaced.is_empty() {
        true => "there is nothing to redo",
        false => "there is nothing to redo; /recover brings back files that were replaced earlier",
    };
    let (seq, Undone { hidden, files, .. }) = timeline.undone.pop().ok_or(nothing)?;
    let earlier = match hidden.is_empty() {
        true => None,
        false => Some(Earlier::at(agent, seq).await?),
    };
    let mut report = Reverted::default();
    if let Some(span) = files {
        let works = |_: &_| vec![span.into()];
        (_, report) = files::revert(&watcher.snapshots, "redo", &call, wish.consent, works).await?;
    }
    agent.session.append(Redone {})?;
    match earlier {
        Some(earlier) => earlier.restore(agent, Vec::new(), hidden)?,
        None => tell_model(agent, "brought back your changes to", &report)?,
    }
    finish(agent, "Brought back what was undone.".into(), &report).await
}

/// Takes back what any one of these commands did to the files, however long ago.
async fn recover(watcher: Arc<Watcher>, call: Invocation) -> Result<Answer> {
    let (wish, agent) = (Wish::parse(&call.args)?, &call.agent);
    let (_held, timeline) = hold(&watcher, agent).await?;
    if timeline.replaced.is_empty() {
        return Err("no /undo, /rewind or /redo has replaced a file".into());
    }
    let mut numbered = (1..).zip(timeline.replaced);
    let Some(point) = wish.point else {
        let mut choices = Vec::from_iter(numbered.map(|(number, (start, end))| Choice {
            label: format!("{number}  {}", start.by),
            detail: end.map_or("cut off".into(), |end| end.named),
            line: format!("/recover {number} {}", call.args),
            current: false,
        }));
        choices.reverse();
        let title = "Bring back the files that which command replaced?".into();
        return Ok(Answer::Choose { title, choices });
    };
    let (_, (Replacing { by, before }, end)) = numbered
        .find(|(number, _)| point == Point::Number(*number))
        .ok_or("give a number from the list that /recover shows")?;
    let works = |present: &SnapshotId| {
        // With no end, any change since may be somebody else's.
        let edited = end.is_none().then(String::new).into_iter().collect();
        let after = end.map_or_else(|| present.clone(), |end| end.after);
        vec![Work {
            edited,
            ..Span {
                before: before.clone(),
                after,
            }
            .into()
        }]
    };
    let (_, report) =
        files::revert(&watcher.snapshots, "recover", &call, wish.consent, works).await?;
    agent.session.append(Recovered { before })?;
    tell_model(agent, "brought back earlier versions of", &report)?;
    let text = format!("Took the files back to before {by}.");
    finish(agent, text, &report).await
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
    let diffs = files.into_iter().map(|(_, diff)| diff);
    Ok(Answer::Diff(diffs.collect()))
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
    let names = files::name(&report.changed());
    if !names.is_empty() {
        let news = format!("The user {did} these files: {names}.");
        agent.inject(Message::context(Checkpoint::NAME, news))?;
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
