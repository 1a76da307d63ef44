//! From state to rows: the live region, and through [`Printer`] the scrollback.

mod printer;

use dsh_agent::Queue;
use ratatui::style::Stylize;
use ratatui::text::Line;

pub use self::printer::{Printer, Tail};
use crate::state::{Dialog, Prompt, State};
use crate::terminal::Frame;
use crate::text::{units, wrap};
use crate::widgets::status::fields;
use crate::widgets::{card, goal, spinner};

const THOUGHT_ROWS: usize = 3;
const SUBAGENT_ROWS: usize = 8;
const WAITING_ROWS: usize = 4;

/// The live region. Nothing here depends on the length of the transcript.
pub fn live(state: &State, tail: &Tail, now: i64) -> Frame {
    let (width, height) = (state.width, state.height);
    let mut frame = Frame::default();
    let bottom = match (&state.dialog, state.prompts.front()) {
        (Some(Dialog::Picker(picker)), _) => picker.draw(width, height.saturating_sub(1)),
        (Some(Dialog::Key(prompt)), _) => prompt.draw(width),
        (None, Some((_, prompt))) => prompted(state, prompt, now),
        (None, None) => {
            frame.rows = work(state, tail, now);
            frame.crop(height);
            composing(state, now)
        }
    };
    frame.rows.push(Line::default());
    frame.rows.extend(waiting(state));
    frame.rows.extend(
        state
            .facts
            .goal
            .iter()
            .flat_map(|standing| goal::bar(standing, width)),
    );
    frame.append(bottom);
    frame
}

/// What a terminal that cannot redraw is shown: only what asks for input.
pub fn plain(state: &State) -> Frame {
    let mut rows = match (&state.dialog, state.prompts.front()) {
        (Some(Dialog::Picker(picker)), _) => picker.draw(state.width, state.height).rows,
        (_, Some((_, prompt))) => prompted(state, prompt, i64::MAX).rows,
        _ if state.facts.is_busy() => return Frame::default(),
        _ => vec![Line::default()],
    };
    rows.push("> ".into());
    rows.into()
}

/// The viewer's page, if it is open.
pub fn page(state: &mut State) -> Option<Vec<Line<'static>>> {
    let mut viewer = state.viewer.take()?;
    let notice = if state.prompts.is_empty() {
        ""
    } else {
        "dsh needs you: q closes this"
    };
    let items = [&state.transcript.items[..], &state.open_items()];
    let rows = viewer.draw(items, notice, state.width, state.height);
    state.viewer = Some(viewer);
    Some(rows)
}

/// The window's title.
pub fn title(state: &State) -> String {
    let goal = state.facts.goal.as_ref().map(|goal| &goal.view);
    let activity = match goal {
        _ if !state.prompts.is_empty() => "needs you".into(),
        Some(goal) if goal.is_armed() => format!(
            "round {}/{}",
            goal.rounds_started, goal.goal.max_goal_rounds
        ),
        _ if state.facts.is_busy() => "working".into(),
        Some(_) => "goal stopped".into(),
        None => "ready".into(),
    };
    let name = state
        .facts
        .title
        .as_ref()
        .map(|title| format!(" - {title}"))
        .unwrap_or_default();
    format!("dsh: {activity}{name}")
}

/// What is running or streaming.
fn work(state: &State, tail: &Tail, now: i64) -> Vec<Line<'static>> {
    let (transcript, width) = (&state.transcript, state.width);
    let mut steps = card::glances(&transcript.glances, width);
    if let Some((thought, _)) = &transcript.thought {
        // The start moves in large steps, so that rows seldom shift as the text grows.
        let start = thought.ceil_char_boundary(thought.len().saturating_sub(2000) / 1000 * 1000);
        let rows = wrap::paragraph(
            card::margin(width),
            dsh_text::clean(&thought[start..]).dim().italic(),
            width,
        );
        let rows: Vec<_> = rows
            .into_iter()
            .filter(|row| !wrap::text_of(row).trim().is_empty())
            .collect();
        steps.extend_from_slice(&rows[rows.len().saturating_sub(THOUGHT_ROWS)..]);
    }
    for card in &transcript.running {
        if !state.subagents.iter().any(|it| it.stands_for(card)) {
            steps.extend(card.draw_running(now, width));
        }
    }
    for subagent in state.subagents.iter().take(SUBAGENT_ROWS) {
        let name = Line::from(vec![
            "agent ".bold(),
            dsh_text::one_line(&subagent.label).into(),
            format!("  {}  ", units::clock(now - subagent.began)).dim(),
        ]);
        steps.push(wrap::join(
            card::lead(spinner(now).cyan(), width),
            wrap::join(name, subagent.doing.clone().dim()),
        ));
    }
    if let more @ 1.. = state.subagents.len().saturating_sub(SUBAGENT_ROWS) {
        steps.push(
            format!("{}and {more} more", card::margin(width))
                .dim()
                .into(),
        );
    }

    let mut rows = tail.preview.clone();
    let follows_closely = rows.is_empty() && tail.after_step;
    if !steps.is_empty() && !follows_closely {
        rows.push(Line::default());
    }
    rows.extend(steps);
    rows
}

/// The to-do in hand, and the user's messages that the agent has not taken up.
fn waiting(state: &State) -> Vec<Line<'static>> {
    let queues = [
        (Queue::NextStep, "  steer: "),
        (Queue::NextTurn, "  next: "),
    ];
    let messages = queues.into_iter().flat_map(|(queue, label)| {
        state
            .transcript
            .inbox
            .queue(queue)
            .iter()
            .filter(|message| message.is_human())
            .map(move |message| (label, message))
    });
    let hint = "  (alt+up edits)";
    let mut rows = Vec::new();
    for (label, message) in messages.clone().take(WAITING_ROWS) {
        let text = message.text();
        let text = dsh_text::one_line(&text[..text.floor_char_boundary(500)]);
        rows.push(wrap::clip(
            wrap::join(label.cyan(), text),
            state.width.saturating_sub(hint.len()),
        ));
    }
    if let more @ 1.. = messages.count() - rows.len() {
        rows.push(format!("  and {more} more").dim().into());
    }
    if let Some(row) = rows.last_mut() {
        row.push_span(hint.dim());
    }
    let todo = state.facts.todo.as_ref().filter(|_| state.facts.is_busy());
    rows.extend(todo.map(|todo| wrap::join("  to-do ".dim(), dsh_text::one_line(todo))));
    rows
}

fn prompted(state: &State, prompt: &Prompt, now: i64) -> Frame {
    let (width, height, listening) = (state.width, state.height, now >= state.listens_at);
    let mut frame = match prompt {
        Prompt::Approval(prompt) => prompt.draw(listening, width, height),
        Prompt::Questions(questions) => questions.draw(listening, width, height.saturating_sub(2)),
    };
    if !state.composer.editor.is_empty() {
        let mut draft = state.composer.draw("", width, 1);
        draft.caret.take_if(|_| listening);
        frame.append(draft);
    }
    frame
}

fn composing(state: &State, now: i64) -> Frame {
    let (width, height) = (state.width, state.height);
    let placeholder = match (state.facts.in_turn, width >= 50) {
        (true, true) => "enter steers · tab queues for the next turn",
        (true, false) => "enter steers · tab queues",
        (false, true) => "describe a task · / commands · @ files · ? keys",
        (false, false) => "/ commands · ? keys",
    };
    // A short row stands in for the rule while frames are frequent: only a long one is rewrapped
    // by a resize, and a frame that races with that could leave it behind.
    let mut frame = Frame::from(vec![if state.facts.is_busy() {
        activity(state, now)
    } else {
        wrap::rule("", width)
    }]);
    frame.append(
        state
            .composer
            .draw(placeholder, width, (height / 2).min(12)),
    );
    let menu = state
        .composer
        .draw_menu(width, height.saturating_sub(frame.rows.len() + 1));
    if menu.is_empty() {
        frame.rows.push(state.hint.map_or_else(
            || state.facts.status.draw(width),
            |hint| hint.yellow().into(),
        ));
    }
    frame.rows.extend(menu);
    frame
}

/// What is being waited for, and for how long.
fn activity(state: &State, now: i64) -> Line<'static> {
    let (transcript, facts) = (&state.transcript, &state.facts);
    let since = |began: i64| units::clock(now - began);
    let doing = if let Some(retry) = &transcript.retry {
        let countdown = match retry.due - now {
            left @ 1.. => format!(" in {}", units::clock(left + 999)),
            _ => String::new(),
        };
        let cause = dsh_text::one_line(&retry.failure);
        format!("{}{countdown} · {cause}", retry.attempt).yellow()
    } else if let Some((tool, size @ 1000..)) = &transcript.drafting {
        format!("preparing {} {} kB", dsh_text::one_line(tool), size / 1000).into()
    } else if let Some((_, began)) = &transcript.thought {
        format!("thinking {}", since(*began)).into()
    } else if facts.in_turn {
        format!("working {}", since(transcript.turn_began.unwrap_or(now))).into()
    } else if let Some((name, began)) = &facts.errand {
        format!("{name} {}", since(*began)).into()
    } else if facts.status.jobs > 0 {
        "waiting for a job".into()
    } else {
        "starting the next round".into()
    };
    let key = if facts.goal_runs() {
        "esc pauses"
    } else {
        "esc stops"
    };
    wrap::join(
        format!("{} ", spinner(now)).cyan(),
        fields([Some(doing), Some(key.dim())]),
    )
}
