//! All that a model is told before the first message, in the `standard` preset.

use std::fmt::Write;

use crate::desk;

/// Every request pays for these bytes.
const BUDGET: usize = 15_000;

/// After a change of wording, rewrite the snapshot with `INSTA_UPDATE=always` and read its diff.
#[test]
fn the_standard_prompt_is_as_reviewed_and_within_its_budget() {
    let desk = desk();
    desk.play([]);
    let request = desk.model.last();
    let (system, tools) = (
        request
            .system()
            .replace(&*desk.work.to_string_lossy(), "$WORK"),
        &request.body()["tools"],
    );

    let mut text = system.clone();
    for tool in tools
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["function"])
    {
        let (name, description) = (
            tool["name"].as_str().unwrap(),
            tool["description"].as_str().unwrap(),
        );
        let mut schema = tool["parameters"].clone();
        let arguments = schema
            .as_object_mut()
            .unwrap()
            .shift_remove("properties")
            .unwrap();
        write!(text, "\n\n## {name}\n{description}\n{schema}").unwrap();
        for (name, schema) in arguments.as_object().unwrap() {
            write!(text, "\n- {name}: {schema}").unwrap();
        }
    }
    insta::assert_snapshot!("standard", text);
    let size = system.len() + tools.to_string().len();
    assert!(
        size < BUDGET,
        "the prompt and its schemas take {size} bytes"
    );
}
