//! Workflows.

use dsh_support::{Delivery, Desk, Gate, Reply, json};
use insta::assert_snapshot;

use super::interrupt;
use crate::desk;

fn workflow(script: &str) -> Reply {
    Reply::call(
        "workflow",
        json!({ "script": script, "meta": { "name": "w", "description": "d" }, "args": { "words": ["ab", "cd"] } }),
    )
}

/// A child whose prompt has `<word>` answers with the word in capitals.
fn run(desk: &Desk, replies: impl IntoIterator<Item = Reply>) -> String {
    let mut replies = Vec::from_iter(replies).into_iter();
    desk.model.script(move |request| {
        let said = request.said();
        match said
            .split_once("say <")
            .and_then(|(_, rest)| rest.split_once('>'))
        {
            None => replies.next().unwrap_or_else(Reply::done),
            Some(("nothing", _)) => Reply::error(400, "refused"),
            Some((word, _)) if request.tools().contains(&"structured_output") => {
                Reply::call("structured_output", json!({ "word": word }))
            }
            Some((word, _)) => Reply::text(word.to_uppercase()),
        }
    });
    desk.run(&["-p", "Go."]).ok();
    desk.model.last().results().join("\n---\n")
}

#[test]
fn agents_give_text_objects_or_null_and_each_start_has_an_end() {
    let desk = desk();
    let script = "
        phase('Shout')
        const schema = { type: 'object', properties: { word: { type: 'string' } }, required: ['word'] }
        const piped = await pipeline(args.words, (word) => agent(`say <${word}>`), (loud, word, at) => at + word + loud)
        const mixed = await parallel([() => agent('say <x>', { schema }), () => agent('say <nothing>', { label: 'Mute' })])
        return JSON.stringify([piped, mixed, await parallel([() => { throw new Error('oops') }])]).replaceAll('\"', '')";
    assert_snapshot!(run(&desk, [workflow(script)]), @r#"
    workflow "w" completed (4 agents).
    Return value:
    "[[0abAB,1cdCD],[{word:x},null],[null]]"
    2 failed and gave null:
    - Mute: the subagent did not finish (error) Diagnostic: INVALID_REQUEST: refused (HTTP 400)
    - Error: oops at script:6
    "#);
    let ends = desk.logged("tool-workflow/agent-end");
    let failed = ends.iter().filter(|end| end["outcome"] == "failed").count();
    assert_eq!(
        (
            ends.len(),
            failed,
            &desk.logged("tool-workflow/agent-start")[3]["phase"]
        ),
        (4, 1, &json!("Shout"))
    );
}

#[test]
fn a_fault_in_the_script_ends_the_run_even_inside_parallel() {
    let desk = desk();
    desk.config("- id: tool-workflow\n  config: { maxAgents: 1 }");
    let scripts = [
        "return (",
        "return parallel([() => agent('say <a>', { retries: 3 })])",
        "try { await agent('say <a>', { schema: { type: 'string' } }) } catch {}",
        "return parallel([1])",
        "return pipeline(Array(4097))",
        "await agent('say <a>'); await agent('say <b>')",
        "return () => 1",
    ];
    let bad_meta = Reply::call("workflow", json!({ "script": "", "meta": { "name": "w" } }));
    assert_snapshot!(run(&desk, scripts.map(workflow).into_iter().chain([bad_meta])), @r#"
    Error: workflow "w" failed (SCRIPT_PARSE) after 0 agents: SyntaxError: unexpected token in expression: '}'
        at script:2
    Write plain JavaScript, with no types, import or export.
    ---
    Error: workflow "w" failed (UNSUPPORTED_OPTION) after 0 agents: agent(): retries: unknown field `retries`, expected one of `label`, `phase`, `schema`, `provider`, `model`
    ---
    Error: workflow "w" failed (UNSUPPORTED_SCHEMA) after 0 agents: agent() schema: its root must be {"type":"object","properties":{...}}
    ---
    Error: workflow "w" failed (INVALID_ARGUMENT) after 0 agents: parallel() takes functions, as in parallel([() => agent(...)])
    ---
    Error: workflow "w" failed (ITEM_CAP) after 0 agents: pipeline() takes at most 4096 items
    ---
    Error: workflow "w" failed (AGENT_CAP) after 1 agent: the limit on agents in one run is 1
    ---
    Error: workflow "w" failed (RESULT_UNSERIALIZABLE) after 0 agents: not JSON: it is a function
    ---
    Error: invalid meta: missing field `description`
    "#);
}

#[test]
fn agents_work_side_by_side_and_an_interrupt_ends_them_all() {
    let desk = desk();
    let stuck = || Reply::done().delivered(Delivery::After(Gate::default()));
    let replies = vec![
        workflow("await parallel([() => agent('a'), () => agent('b')])"),
        stuck(),
        stuck(),
    ];
    let result = interrupt(&desk, "standard", replies, || {
        desk.model.requests().len() == 3
    });
    assert_eq!(
        result,
        r#"Error: workflow "w" failed (CANCELLED) after 2 agents: interrupted"#
    );
    let outcomes = Vec::from_iter(
        desk.logged("tool-workflow/agent-end")
            .into_iter()
            .map(|end| end["outcome"].clone()),
    );
    assert_eq!(outcomes, ["cancelled", "cancelled"]);
}

#[test]
fn an_endless_loop_can_be_interrupted() {
    let desk = desk();
    let result = interrupt(
        &desk,
        "standard",
        vec![workflow("agent('a'); for (;;);")],
        || desk.model.requests().len() == 2,
    );
    assert_eq!(
        result,
        r#"Error: workflow "w" failed (CANCELLED) after 1 agent: interrupted"#
    );
}

#[test]
fn json_tells_of_each_agent() {
    let desk = desk();
    let script = "await agent('Look.', { label: 'Scout' }); await agent('Fail.'); return 1";
    desk.model.reply([
        workflow(script),
        Reply::text("Seen."),
        Reply::error(400, "no"),
    ]);
    let events = desk.run(&["--json", "-p", "Go."]).ok().events();
    let of = |kind| Vec::from_iter(events.iter().filter(|event| event["type"] == kind));
    let [start, end, _, failure] = of("subagent")[..] else {
        panic!("{events:?}");
    };
    assert_eq!(start["label"], "Scout");
    assert_eq!(start["callId"], of("tool_call")[0]["callId"]);
    assert_eq!(start["parentSessionId"], events[0]["sessionId"]);
    assert_eq!(
        *end,
        json!({ "type": "subagent", "event": "end", "id": start["id"], "reason": "completed" })
    );
    assert_eq!(failure["reason"], "error");
}
