use dsh_support::{Delivery, Desk, Gate, Reply, Request, Signal, json};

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
fn a_summary_that_is_interrupted_or_killed_changes_nothing_and_can_be_asked_for_again() {
    let desk = desk();
    desk.play([chatter(1)]);
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let (sent, never) = (
            desk.model.requests().len(),
            Delivery::After(Gate::default()),
        );
        desk.model.reply([Reply::text("Lost.").delivered(never)]);
        let running = desk.start(&["-c", "-p", "/compact"]);
        desk.model.wait_for(sent + 1);
        running.signal(signal);
        running.wait();
        assert_eq!(desk.play_with(&["-c"], []).len(), 1);
    }
    assert_eq!(
        desk.logged("compaction/end")[0]["error"],
        "it was cancelled"
    );

    desk.config("- id: compaction-basic\n  config: { summarizationModel: deepseek-v4-pro }");
    say(&desk, "/compact").ok();
    assert_eq!(desk.model.last().body()["model"], "deepseek-v4-pro");
    assert!(desk.play_with(&["-c"], []).is_empty());
    desk.run(&["sessions", "verify"]).ok();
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

#[cfg(target_os = "linux")]
#[test]
fn f24_after_200_compactions_the_log_has_grown_evenly_and_a_resume_is_small() {
    let desk = desk();
    desk.sh("truncate -s 3G huge");
    let peak_mb = |flags: &[&str]| {
        let (gate, sent) = (Gate::default(), desk.model.requests().len());
        desk.model
            .reply([Reply::done().delivered(Delivery::After(gate.clone()))]);
        let running = desk.start(&[flags, &["-p", "Go."]].concat());
        desk.model.wait_for(sent + 1);
        let peak = running.peak_mb();
        gate.open();
        running.wait().ok();
        peak
    };
    let when_new = peak_mb(&[]);

    let steps = (1000..1200).flat_map(|n| [Reply::bash(format!("echo {n}; seq 1500")), overflow()]);
    script(&desk, steps, |_| Reply::text("Counting."));
    say(&desk, &"Count. ".repeat(2000)).ok();
    let log = desk.read(desk.log_path());
    let sizes = Vec::from_iter(log.split("compaction/summary").map(str::len));
    assert_eq!(sizes.len(), 201);
    let (early, late) = (sizes[2], sizes[2..200].iter().max().unwrap());
    assert!(*late < early + early / 10, "{sizes:?}");

    let resumed = peak_mb(&["-c"]);
    assert!(
        resumed < when_new + 10.0,
        "{when_new} MB, and then {resumed}"
    );
    assert_eq!(desk.model.last().results().len(), 1);
    assert_eq!(desk.sh("du -sm $DSH_HOME/snapshots | cut -f1"), "1\n");
}

#[test]
fn settings_that_cannot_work_are_refused_and_auto_can_be_turned_off() {
    let desk = desk();
    let set = |config| desk.config(&format!("- id: compaction-basic\n  config: {{ {config} }}"));
    for (config, rule) in [
        ("thresholdRatio: 0", "above 0"),
        ("retainRatio: 2", "between 0 and 1"),
        ("headChars: 8000", "thresholdChars must be at least"),
        (
            "summarizationProvider: ollama",
            "needs a summarizationModel",
        ),
    ] {
        set(config);
        desk.run(&["-p", "Go."]).exits(2).warns(rule);
    }
    set("auto: false");
    assert!(
        desk.run(&["-p", "/compact"])
            .ok()
            .out
            .contains("nothing to compact")
    );
    script(&desk, [chatter(1), chatter(2), overflow()], |_| {
        Reply::text("Counting.")
    });
    desk.run(&["-p", "Go."])
        .exits(1)
        .warns("CONTEXT_WINDOW_EXCEEDED");
    assert_eq!(summaries(&desk), 0);
    say(&desk, "/compact").ok();
}

#[test]
fn a_goal_whose_words_outlive_a_prune_is_not_told_again() {
    let desk = desk();
    let full = Reply {
        prompt_tokens: 800_000,
        ..chatter(1)
    };
    desk.model.reply([Reply::bash("seq 10000 16000"), full]);
    desk.run(&["--max-rounds", "1", "-p", "/goal x"]).exits(3);
    let last = desk.model.last();
    assert!(last.results()[0].contains(MARKER) && !last.said().contains("<goal_reminder>"));
}

#[test]
fn context_names_the_largest_part_first() {
    let desk = desk();
    desk.play([Reply::bash("yes 汉字 | head -n 5000")]);
    let chart = say(&desk, "/context").ok().out;
    let largest = Vec::from_iter(chart.lines().nth(1).unwrap().split_whitespace().take(3));
    assert_eq!(largest, ["tool", "results", "8.8k"], "{chart}");
}
