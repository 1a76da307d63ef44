//! The goal bar, the rule that ends a round, and the closing report.

use dsh_goal::{Measure, Phase, Report, RoundEnded, Standing};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::item::{Item, Tone};
use super::status::fields;
use crate::text::{units, wrap};

pub fn bar(standing: &Standing, width: usize) -> Vec<Line<'static>> {
    let Standing {
        view,
        check,
        limits,
        used,
    } = standing;
    let of_limit = |measure: Measure, used: String| match limits.get(measure) {
        Some(limit) => format!("{used} of {}", measure.show(limit)),
        None => used,
    };
    let rounds = format!("{}/{}", view.rounds_started, view.goal.max_goal_rounds);
    let time = of_limit(Measure::Time, units::clock(used.duration_ms as i64));
    let tokens = used.show(Measure::Tokens).filter(|_| {
        limits.get(Measure::Tokens).is_some()
            || (used.cost.is_none() && used.usage.total_tokens() > 0)
    });
    let tokens = tokens.map(|tokens| format!("{} tokens", of_limit(Measure::Tokens, tokens)));
    let cost = used.show(Measure::Cost);
    let capped_cost = match (&cost, limits.get(Measure::Cost)) {
        (None, Some(limit)) => Some(format!("up to {}", Measure::Cost.show(limit))),
        _ => cost.clone().map(|cost| of_limit(Measure::Cost, cost)),
    };

    let running = view.is_armed();
    let name = if running {
        "GOAL running".green().bold()
    } else {
        "GOAL".yellow().bold()
    };
    let figures = [
        Some(format!("round {rounds}")),
        Some(time),
        capped_cost,
        tokens.clone(),
    ];
    let mut head = fields(
        [Some(name.clone())]
            .into_iter()
            .chain(figures.map(|figure| figure.map(Span::from))),
    );
    if head.width() > width {
        let spend = cost.or(tokens).unwrap_or_default();
        head = wrap::join(name.content("GOAL"), format!(" {rounds} {spend}"));
    }

    let mut rows = vec![head];
    if !running {
        let mut state = wrap::hanging("  ", standing.state().yellow(), width);
        // The way on comes last, so a long reason loses its middle.
        if state.len() > 4 {
            state.drain(2..state.len() - 2);
            state[1].push_span("…".dim());
        }
        rows.extend(state);
    }
    let check = check.as_ref().map(|check| {
        wrap::clip(
            format!("check: {}", dsh_text::one_line(check)).dim(),
            width / 2,
        )
    });
    let room = width.saturating_sub(2 + check.as_ref().map_or(0, |check| check.width() + 3));
    let objective = &view.goal.objective;
    let objective = wrap::clip(
        dsh_text::one_line(&objective[..objective.floor_char_boundary(1000)]),
        room,
    );
    rows.push(wrap::join("  ", fields([Some(objective), check])));
    rows
}

pub fn round(
    RoundEnded {
        round,
        used,
        changes,
    }: &RoundEnded,
) -> Item {
    let figures = [
        Some(format!("round {round}")),
        used.show(Measure::Time),
        changes.as_ref().map(ToString::to_string),
        used.show(Measure::Cost),
    ];
    Item::Rule(fields(figures).dim())
}

pub fn report(report: &Report) -> Item {
    let text = report.to_string();
    let (outcome, figures) = text.split_once('\n').unwrap_or((&text, ""));
    Item::note(
        if report.goal.phase == Phase::Complete {
            Tone::Good
        } else {
            Tone::Warning
        },
        format!("{outcome}\n{}", figures.replace(" | ", " · ")),
    )
}
