use dsh_support::{Desk, Reply, Request, json};

use super::{asks_for_a_summary, assert_strict, overflow, say};
use crate::desk;

const MARKER: &str = "\n\n[... tool result middle pruned ...]\n\n";

fn summaries(desk: &Desk) -> usize {
    desk.model
        .requests()
        .iter()
        .filter(|request| asks_for_a_summary(request))
        .count()
}

/// About 1,200 tokens of output, too little to prune.
fn chatter(number: usize) -> Reply {
    Reply::bash(format!("seq {number}000 {number}900"))
}

fn set_window(desk: &Desk, tokens: u64) {
    desk.config(&format!(
        "- id: llm-deepseek\n  config: {{ defaults: {{ contextWindow: {tokens} }} }}"
    ));
}

/// Answers requests for a summary with `summary`, and the others in turn.
fn script(
    desk: &Desk,
    steps: impl IntoIterator<Item = Reply>,
    mut summary: impl FnMut(&Request) -> Reply + Send + 'static,
) {
    let mut steps = Vec::from_iter(steps).into_iter();
    desk.model
        .script(move |request| match asks_for_a_summary(request) {
            true => summary(request),
            false => steps.next().unwrap_or_else(Reply::done),
        });
}

#[test]
fn pressure_prunes_what_was_read_and_points_to_the_full_text() {
    let desk = desk();
    let full = Reply {
        prompt_tokens: 800_000,
        ..Reply::bash("seq 20000 24000")
    };
    let results = desk.play([Reply::bash("seq 10000 16000"), full]);
    assert_eq!(summaries(&desk), 0);
    assert!(!results[1].contains(MARKER), "an unread result was pruned");

    let (head, rest) = results[0].split_once(MARKER).unwrap();
    let (pointer, tail) = rest.split_once(")\n\n").unwrap();
    assert_eq!((head.len(), tail.len()), (4096, 1024));
    let path = pointer.rsplit(' ').next().unwrap();
    assert_eq!(
        desk.play_with(&["-c"], [Reply::bash(format!("wc -l < {path}"))])[2],
        "6001\n"
    );
    desk.run(&["sessions", "verify"]).ok();
}

#[test]
fn a_summary_reuses_the_prefix_and_absorbs_the_one_before() {
    let desk = desk();
    let mut count = 0;
    script(
        &desk,
        [chatter(1), chatter(2), overflow(), chatter(3), overflow()],
        move |_| {
            count += 1;
            Reply::text(format!("summary-{count}"))
        },
    );
    desk.run(&["-p", "Keep these exact words."]).ok();
    let requests = desk.model.requests();
    requests.iter().for_each(|request| assert_strict(request));
    let (refused, summary, last) = (&requests[2], &requests[3], desk.model.last());
    let (instruction, prefix) = summary.messages().split_last().unwrap();
    assert!(
        refused.messages().starts_with(prefix)
            && summary.body()["tools"] == refused.body()["tools"]
    );
    insta::assert_snapshot!(format!(
        "{}\n---\n{}",
        instruction["content"].as_str().unwrap(),
        last.messages()[1]["content"].as_str().unwrap()
    ));
    assert!(requests[6].said().contains("summary-1") && !last.said().contains("summary-1"));
    assert!(
        desk.run(&["sessions", "show"])
            .ok()
            .out
            .contains("request 4 (turn 1): compaction summarised")
    );
    desk.run(&["sessions", "verify"]).ok();
}

#[test]
fn f27_the_goal_its_check_instructions_and_to_dos_survive_word_for_word() {
    let desk = desk();
    desk.put("AGENTS.md", "Indent with three spaces.");
    let todos = Reply::call(
        "todo_write",
        json!({ "todos": [{ "content": "Port the lexer", "status": "pending" }] }),
    );
    script(&desk, [todos, chatter(1), chatter(2), overflow()], |_| {
        Reply::text("Counting.")
    });
    desk.run(&[
        "-p",
        "/goal make the parser exact",
        "--verify",
        "test -e proof",
        "--max-rounds",
        "1",
    ])
    .exits(3);
    let said = desk.model.requests()[5].said();
    for kept in [
        "Counting.",
        "make the parser exact",
        "test -e proof",
        "Indent with three spaces.",
        "Port the lexer",
    ] {
        assert!(said.contains(kept), "{kept:?} is not in {said}");
    }
}

#[test]
fn f25_a_window_that_instructions_fill_stops_after_two_attempts_and_says_why() {
    let desk = desk();
    set_window(&desk, 16_000);
    desk.put("AGENTS.md", "Be careful. ".repeat(3700));
    desk.model
        .script(|request| match asks_for_a_summary(request) {
            true => Reply::text("Counting."),
            false if request.results().len() > 2 => overflow(),
            false => chatter(1),
        });
    let outcome = desk
        .run(&["-p", "Go."])
        .exits(1)
        .warns("CONTEXT_WINDOW_EXCEEDED");
    assert!(
        outcome.err.contains("%): instructions and notes 11."),
        "{}",
        outcome.err
    );
    assert_eq!(desk.logged("compaction/start").len(), 2);
}

#[test]
fn f26_a_history_too_large_for_one_request_is_summarised_in_pieces() {
    let desk = desk();
    let huge = Reply::call(
        "write",
        json!({ "file_path": "big", "content": "line\n".repeat(20_000) }),
    );
    desk.play([chatter(1), huge].into_iter().chain((2..9).map(chatter)));
    // The configured window is too hopeful, too: the server takes less.
    set_window(&desk, 20_000);
    let mut count = 0;
    script(&desk, [], move |request| {
        assert_strict(request);
        if request.bytes.len() > 40_000 {
            return overflow();
        }
        assert_eq!(
            request.said().contains(&format!("piece-{count}")),
            count > 0
        );
        count += 1;
        Reply::text(format!("piece-{count}"))
    });
    assert!(say(&desk, "/compact").ok().out.starts_with("Summarised "));
    assert!(
        summaries(&desk) > 3
            && desk
                .model
                .last()
                .results()
                .last()
                .unwrap()
                .starts_with("8000")
    );
    say(&desk, "More.").ok();
    assert!(desk.model.last().results().is_empty());
}

#[test]
fn a_failing_summary_changes_nothing_and_is_tried_less_and_less() {
    let desk = desk();
    let steps = (0..12).map(|_| Reply {
        prompt_tokens: 990_000,
        ..Reply::bash("date +%N")
    });
    script(
        &desk,
        [chatter(1), chatter(2)].into_iter().chain(steps),
        |_| Reply::error(500, "busy"),
    );
    desk.run(&["-p", "Go."]).ok().warns("could not summarise");
    assert_eq!(
        (summaries(&desk), desk.model.last().results().len()),
        (3, 14)
    );
}

#[test]
fn compact_refuses_a_summary_that_is_empty_cut_or_no_shorter() {
    let desk = desk();
    desk.play([chatter(1)]);
    let cut = Reply {
        truncated: true,
        ..Reply::text("Half a")
    };
    for (reply, reason) in [
        (Reply::bash("true"), "no summary"),
        (cut, "output limit"),
        (
            Reply::text((0..3000).map(|n| format!("{n} ")).collect::<String>()),
            "no shorter",
        ),
    ] {
        desk.model.reply([reply]);
        say(&desk, "/compact").exits(1).warns(reason);
    }
    assert_eq!(desk.play_with(&["-c"], []).len(), 1);
    assert_eq!(desk.logged("compaction/end").len(), 3);
}

#[test]
fn an_overflow_that_nothing_can_cure_ends_the_turn() {
    let desk = desk();
    desk.model.script(|_| overflow());
    desk.run(&["-p", "Go."])
        .exits(1)
        .warns("CONTEXT_WINDOW_EXCEEDED");
    assert_eq!(desk.model.requests().len(), 1);

    script(
        &desk,
        [chatter(1), chatter(2), overflow(), overflow()],
        |_| Reply::text("Counting."),
    );
    desk.run(&["-p", "Go."])
        .exits(1)
        .warns("CONTEXT_WINDOW_EXCEEDED");
    assert_eq!(summaries(&desk), 1);
}

#[test]
fn a_message_too_large_for_the_window_does_not_end_the_session() {
    let desk = desk();
    desk.model.script(|request| match request.bytes.len() {
        60_000.. => overflow(),
        _ => Reply::done(),
    });
    desk.run(&["-p", "Hello."]).ok();
    say(&desk, &"word ".repeat(20_000)).exits(1);
    say(&desk, "Never mind.").ok();
    assert_strict(&desk.model.last());
    assert!(desk.model.last().said().contains("Never mind."));
    desk.run(&["sessions", "verify"]).ok();
}

#[test]
fn f24_each_compaction_adds_about_as_much_to_the_log_as_the_last() {
    let desk = desk();
    script(
        &desk,
        (0..11).flat_map(|number| [chatter(number % 9 + 1), overflow()]),
        |_| Reply::text("Counting."),
    );
    desk.run(&["-p", &"Count. ".repeat(2000)]).ok();
    let log = desk.read(desk.log_path());
    let sizes = Vec::from_iter(log.split("compaction/start").map(str::len));
    assert_eq!(sizes.len(), 12);
    assert!(sizes[10] < sizes[2] + sizes[2] / 10, "{sizes:?}");
    assert_eq!(desk.play_with(&["-c"], []).len(), 1);
}

#[test]
fn context_names_the_largest_part_first() {
    let desk = desk();
    desk.play([Reply::bash("yes 汉字 | head -n 5000")]);
    let chart = say(&desk, "/context").ok().out;
    let largest = Vec::from_iter(chart.lines().nth(1).unwrap().split_whitespace().take(3));
    assert_eq!(largest, ["tool", "results", "8.8k"], "{chart}");
}
