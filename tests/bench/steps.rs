//! The loop itself: start-up, steps as history grows, streams, and where commands run.

use std::process::Command;

use dsh_support::{KEY, Reply, json};

use crate::{
    LINE, desk,
    table::{across, median, peer},
    user::{User, starts},
};

pub fn start() {
    for skills in [0, 10, 100] {
        let desk = desk();
        desk.git_init();
        for n in 0..skills {
            let skill = format!("---\ndescription: Does job {n}.\n---\n{}", LINE.repeat(50));
            desk.put(format!(".dsh/skills/job-{n}/SKILL.md"), skill);
        }
        let floor = peer("`dsh --version`", &mut desk.command(&["--version"]));
        let what = format!("To the first request, with {skills} skills");
        across(&what, &floor, |via| starts(|| User::new(&desk, via)));
    }
}

pub fn long_run() {
    for count in [400, 4000] {
        let what = format!("Shell step {count}, with a line of output each");
        across(&what, &bare("echo 1"), |via| {
            let trace = User::new(&desk(), via).play(shell_steps("echo", count));
            [trace.late_step(), trace.memory]
        });
    }
    for megabytes in [10, 100] {
        let script = format!("yes | head -c {megabytes}000000; echo");
        let what = format!("A command that prints {megabytes} MB");
        across(&what, &bare(&script), |via| {
            let trace = User::new(&desk(), via).play(shell_steps(&script, 5));
            [trace.step(), trace.memory]
        });
    }
}

pub fn wires() {
    for (wire, model) in [
        ("Chat Completions", "deepseek-flash"),
        ("Messages", "anthropic/claude-opus-5-5"),
        ("Responses", "openai/any"),
    ] {
        let (mut desk, flags) = (desk(), ["--model", model]);
        desk.set_env("ANTHROPIC_API_KEY", KEY);
        desk.set_env("OPENAI_API_KEY", KEY);
        desk.config("- id: llm-openai\n  config: { defaults: { contextWindow: 1000000 } }");
        desk.put("log.txt", LINE.repeat(75));
        let user = |via| User::new(&desk, via).with_flags(&flags);
        across(&format!("{wire}: step 400, with 6 KB each"), "", |via| {
            let trace = user(via).play(shell_steps("cat log.txt; echo", 400));
            [trace.late_step(), trace.memory]
        });
        for deltas in [50_000, 500_000] {
            across(&format!("{wire}: a reply of {deltas} deltas"), "", |via| {
                let once = |_| {
                    desk.model.reply([long_stream(deltas)]);
                    user(via).ask("Go.", "The end.");
                    let request = desk.model.last();
                    request.answered.get().expect("it was answered").elapsed()
                };
                [median((0..3).map(once))]
            });
        }
    }
}

/// The remote end is on this machine behind a plain pipe, so a network's delay is left out.
pub fn worlds() {
    let desk = desk();
    desk.git_init();
    desk.put("file.txt", LINE.repeat(1000));
    let shell = |place: &str, flags: &[&str]| {
        let what = format!("A shell step, and the first one: {place}");
        across(&what, &bare("echo 1"), |via| {
            let user = User::new(&desk, via).with_flags(flags);
            let trace = user.play(shell_steps("echo", 101)).gave("100");
            [trace.step(), median([trace.steps[0]])]
        });
    };
    shell("unconfined", &["--permission", "danger-full-access"]);
    for backend in ["namespaces", "bubblewrap", "landlock"] {
        desk.config(&format!(
            "- id: world-local\n  config: {{ backends: [{backend}] }}"
        ));
        shell(backend, &[]);
    }
    let program = desk.program.display();
    desk.config(&format!(
        "- id: world-remote\n  config: {{ program: {program} }}"
    ));
    shell("remote", &["--remote", "env"]);
    for (place, flags) in [("local", &[][..]), ("remote", &["--remote", "env"])] {
        let read = |n| {
            Reply::call(
                "read",
                json!({"file_path": "file.txt", "offset": n, "limit": 50}),
            )
        };
        across(&format!("A `read` step: {place}"), "", |via| {
            let user = User::new(&desk, via).with_flags(flags);
            [user.play((1..=101).map(read)).gave("total").step()]
        });
    }
}

/// No two are alike, or the run would be stopped for repeating itself.
pub fn shell_steps(script: &str, count: usize) -> impl Iterator<Item = Reply> {
    (0..count).map(move |step| Reply::bash(format!("{script} {step}")))
}

fn bare(script: &str) -> String {
    peer(
        "the bare command",
        Command::new("bash").args(["-c", script]),
    )
}

/// Numbered, or it would be cut off as a loop.
fn long_stream(deltas: usize) -> Reply {
    let word = |n: usize| format!("{n:07}{}", if n % 10 == 9 { '\n' } else { ' ' });
    let text = String::from_iter((0..deltas / 2).map(word)) + "The end.";
    Reply {
        piece: 4,
        ..Reply::text(text)
    }
}
