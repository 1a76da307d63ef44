//! Background jobs.

use dsh_support::{Desk, Reply, json, until};
use insta::assert_snapshot;

use super::{bash, is_gone, wait_for};
use crate::{desk, files::shown};

/// Ends once the file `go` exists.
const GATED: &str = "until [ -e go ]; do sleep 0.01; done";

fn background(command: &str) -> Reply {
    bash(command, json!({"run_in_background": true}))
}

/// A reply that starts job number `n`, which ends once the file `go<n>` exists.
fn job_number(n: usize) -> Reply {
    background(&GATED.replace("go", &format!("go{n}")))
}

fn turns_ended(desk: &Desk, count: usize) {
    until("the turn to end", || {
        desk.log_paths()
            .first()
            .is_some_and(|log| desk.read(log).matches("\"turn/end\"").count() == count)
    });
}

#[test]
fn a_job_is_read_waited_for_and_killed_with_no_notice() {
    let desk = desk();
    let results = desk.play([
        Reply::call("job_list", "{}"),
        background(&format!("{GATED}; echo done; exit 4")),
        Reply::call(
            "job_output",
            json!({"job_id": "bash-1", "wait": true, "timeout_ms": 1}),
        ),
        Reply::bash("touch go").and_call("job_output", json!({"job_id": "bash-1", "wait": true})),
        wait_for("bash-1"),
        bash("sleep 300", json!({"daemon": true})),
        Reply::call("job_list", "{}"),
        Reply::call("job_kill", json!({"job_id": "bash-2"})),
        wait_for("bash-2"),
        Reply::call("job_kill", json!({"job_id": "bash-1"})),
        wait_for("bash-9"),
    ]);
    assert_snapshot!(shown(&desk, &results), @r#"
    (no background jobs)
    ---
    started background job bash-1
    ---
    (no new output)
    [status: running]
    ---
    (no output)
    ---
    done
    [status: completed, exit code: 4]
    ---
    (no new output)
    [status: completed, exit code: 4]
    ---
    started background job bash-2
    ---
    bash-1 [bash] completed — until [ -e go ]; do sleep 0.01; done; echo done; exit 4
    bash-2 [bash] running — sleep 300
    ---
    bash-2: cancellation-requested
    [status: stopping]
    ---
    (no new output)
    [status: killed, signal: SIGTERM]
    ---
    bash-1: already-finished
    [status: completed, exit code: 4]
    ---
    Error: there is no job "bash-9" (known: bash-1, bash-2)
    "#);
    assert!(!desk.model.last().said().contains("Job bash-"));
}

#[test]
fn a_slow_command_becomes_a_job_and_its_end_is_announced() {
    let desk = desk();
    desk.config("- id: tool-bash\n  config: { timeoutMs: 50 }\n");
    let mut steps = [Reply::bash(format!("echo early; {GATED}; echo late"))].into_iter();
    let mut read = false;
    desk.model.script(move |request| match steps.next() {
        Some(reply) => reply,
        None if !request
            .said()
            .contains("Job bash-1 ended (completed, exit code: 0)") =>
        {
            bash("touch go; sleep 0.02", json!({"timeoutMs": 60_000}))
        }
        None if !std::mem::replace(&mut read, true) => {
            Reply::call("job_output", json!({"job_id": "bash-1"}))
        }
        None => Reply::done(),
    });
    desk.run(&["-p", "Go."]).ok();
    let results = desk.model.last().results();
    let note = "[still running after 50ms, now as background job bash-1]";
    assert!(results[0].ends_with(note), "{results:?}");
    assert_eq!(
        results[0].replace(note, "") + results.last().unwrap(),
        "early\nlate\n[status: completed, exit code: 0]"
    );
}

#[test]
fn the_eleventh_job_is_refused_and_none_outlives_dsh() {
    let desk = desk();
    let calls = (0..11).map(|_| background("flock -s lock sleep 300"));
    let results =
        desk.play(calls.chain([bash("until [ -e lock ]; do sleep 0.01; done", json!({}))]));
    assert_eq!(results[9], "started background job bash-10");
    assert!(
        results[10].starts_with("Error: 10 jobs are already running"),
        "{results:?}"
    );
    until("the jobs to end", || is_gone(&desk));
}

#[test]
fn a_job_that_cannot_start_says_why_and_the_oldest_of_many_is_forgotten() {
    let nowhere = || json!({"run_in_background": true, "workdir": "nowhere"});
    let calls = (1..=51).map(|n| {
        let wait = json!({"job_id": format!("bash-{n}"), "wait": true});
        bash(&format!("echo {n}"), nowhere()).and_call("job_output", wait)
    });
    let results = desk().play(calls.chain([wait_for("bash-1")]));
    assert!(
        results[1].ends_with("nowhere does not exist\n[status: failed]"),
        "{}",
        results[1]
    );
    assert!(
        results[102].contains("(known: bash-2, bash-3, "),
        "{}",
        results[102]
    );
}

#[test]
fn without_the_job_tools_a_slow_command_is_killed() {
    let desk = desk();
    desk.config(
        "- id: tool-bash\n  config: { timeoutMs: 50 }\n- id: tool-jobs\n  disabled: true\n",
    );
    let results = desk.play([Reply::bash("sleep 300"), background("true")]);
    assert!(
        results[0].contains("[timed out after 50ms]") && results[1].contains("not available"),
        "{results:?}"
    );
}

#[test]
fn a_finished_job_wakes_an_idle_agent_three_times_and_then_waits_for_a_human() {
    let desk = desk();
    desk.model
        .reply((1..=4).flat_map(|n| [job_number(n), Reply::done()]));
    let window = desk.window((100, 30), &["Go."]);
    for n in 1..=4 {
        window
            .shows(&format!("background job bash-{n}"))
            .shows("1 job");
        turns_ended(&desk, n);
        desk.put(format!("go{n}"), "");
    }
    window.hides("1 job");
    window.submit("/jobs");
    window.shows("bash-4 [bash] completed");
    window.submit("Anything new?");
    let said = desk.model.wait_for(9).said();
    assert!(
        said.contains("Job bash-4 ended") && said.contains("Anything new?"),
        "{said}"
    );
}

#[test]
fn the_user_can_watch_and_kill_a_job_and_the_agent_hears_of_it_later() {
    let desk = desk();
    desk.model
        .reply([background("echo port$((4000 + 1)); touch began; sleep 300")]);
    let window = desk.window((100, 30), &["Go."]);
    turns_ended(&desk, 1);
    until("the job to begin", || desk.work.join("began").exists());
    window.shows("1 job").submit("/jobs bash-1");
    window.shows("port4001").submit("/jobs kill bash-1");
    window.hides("1 job").submit("Well?");
    let said = desk.model.wait_for(3).said();
    assert!(
        said.contains("Job bash-1 ended (killed") && said.contains("Well?"),
        "{said}"
    );
}
