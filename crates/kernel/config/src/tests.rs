use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{ConfigError, Layer, Origin, Shelf, Stack, Tree, yaml};

const BASE: &str = "\
- id: model
  name: default-model
  config:
    provider: deepseek
    model: flash
    limits: { window: 100, output: 10 }
- id: planning
  group: true
  isolate: { planMode: true }
  config:
    - id: plan-mode
";

const SHELF: Shelf = Shelf {
    kind: "preset",
    shipped: &[
        ("base", BASE),
        ("other", "- id: tool-bash\n"),
        (
            "more",
            "extends: base\nrows: [{id: extra}]\npatch: [{id: plan-mode, disabled: true}]",
        ),
        ("ping", "extends: pong"),
        ("pong", "extends: ping"),
    ],
    folder: None,
};

fn load(id: &str) -> Result<Tree, ConfigError> {
    Ok(SHELF.load(id, &Origin::of("--preset"))?.tree)
}

fn stack(text: &str) -> Result<Stack, ConfigError> {
    let mut stack = Stack::default();
    stack.push(Layer::parse("mine.yml", text)?);
    Ok(stack)
}

fn compose(text: &str) -> Result<Tree, ConfigError> {
    stack(text)?.compose(load("base")?, || vec![load("other").unwrap()])
}

fn evaluate(text: &str) -> Result<Value, String> {
    let env = |name: &str| {
        [("N", "42"), ("TRICK", "${N}")]
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.to_string())
    };
    yaml::parse("f", text)
        .and_then(|node| node.evaluate(&env))
        .map_err(|error| error.to_string())
}

#[test]
fn patches_merge_by_key_and_the_dump_blames_each_changed_line() {
    let patches = "\
- id: model
  config:
    provider: deepseek
    model: ${MODEL:-pro}
    limits: { output: null }
- id: planning
  insert:
    - name: todo
- id: todo
  disabled: true
";
    insta::assert_snapshot!(compose(patches).unwrap().dump(), @"
    - id: model                                    # base.yml:1
      name: default-model
      config:
        provider: deepseek
        model: ${MODEL:-pro}                       # mine.yml:4
        limits:
          window: 100
    - id: planning                                 # base.yml:7
      isolate:
        planMode: true
      group: true
      config:
        - id: plan-mode                            # base.yml:11
        - id: todo                                 # mine.yml:8
          name: todo
          disabled: true
    ");
}

#[test]
fn another_plugin_does_not_inherit_the_old_ones_config() {
    let dump = compose("- id: model\n  name: other\n").unwrap().dump();
    assert!(
        dump.contains("name: other") && !dump.contains("flash"),
        "{dump}"
    );
}

#[test]
fn a_patch_reaches_the_tree_that_has_its_row_and_new_rows_go_to_the_main_one() {
    let patches = "- id: tool-bash\n  disabled: true\n- insert: [{id: new}]\n";
    assert_eq!(
        Vec::from_iter(compose(patches).unwrap().ids()),
        ["model", "planning", "plan-mode", "new"]
    );
    let other = stack(patches)
        .unwrap()
        .overlay(load("other").unwrap())
        .unwrap()
        .dump();
    assert!(
        other.contains("disabled: true") && !other.contains("new"),
        "{other}"
    );
}

#[test]
fn files_work_as_people_save_them() {
    let clean = "- id: model\n  config:\n    model: café\n    note: |\n      a\n      b\n";
    let saved = format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n"));
    assert_eq!(
        compose(&saved).unwrap().dump(),
        compose(clean).unwrap().dump()
    );
    for empty in [
        "",
        "\u{feff}",
        "\r\n",
        "# nothing yet\n",
        "---\n",
        "[]",
        "- insert:\n",
        "- id: model\n  config:\n",
    ] {
        assert_eq!(
            compose(empty).unwrap().dump(),
            load("base").unwrap().dump(),
            "{empty:?}"
        );
    }
}

#[test]
fn faults_name_the_file_the_line_and_the_way_out() {
    let faults = [
        "\n- id: modle\n  disabled: true",
        "- id: tool-bsh",
        "- id: model\n  confg: {}",
        "- id: model\n  disabled: ${OFF}",
        "- id: model\n  config:\n    model: !!js process.env.M",
        "- id: model\n  id: model",
        "- id: model\n  config: [unclosed",
        "model: pro",
        "- name: todo",
        "- insert: [{id: plan-mode}]",
        "- id: model\n  insert: [{id: x}]",
        "- id: planning\n  config: {}",
        "[]\n---\n[]",
        "- id: [model]",
        "- model",
        "- id:\u{a0}model\n  disabled: true",
    ];
    insta::assert_snapshot!(faults.map(|text| compose(text).unwrap_err().to_string()).join("\n"), @"
    mine.yml:2: unknown row `modle`; did you mean `model`?
    mine.yml:1: unknown row `tool-bsh`; did you mean `tool-bash`?
    mine.yml:2: unknown key `confg`; did you mean `config`?
    mine.yml:2: `disabled` must be true or false
    mine.yml:3: the tag `!!js` is not supported; use ${VAR} or ${VAR:-default}
    mine.yml:2: `id` appears twice; keep one
    mine.yml:2: invalid YAML: unclosed bracket '['
    mine.yml:1: a layer of patches must be a list, with `- ` before each item
    mine.yml:1: a patch needs the `id` of a row; to add a row, put it under `- insert:`
    mine.yml:1: base.yml:11 already has a row `plan-mode`; patch that one, or pick another id
    mine.yml:1: `model` is not a group; leave out `id` to insert at the top level
    mine.yml:2: `planning` is a group; patch its rows by their ids
    mine.yml:3: a second YAML document starts here; remove the `---`
    mine.yml:1: `id` must be text
    mine.yml:1: a patch must be a mapping of `key: value` lines
    mine.yml:2: invalid YAML: mapping values are not allowed in this context; line 1 has a no-break space, so retype it
    ");
}

#[test]
fn bundles_extend_each_other_but_not_in_a_circle() {
    assert_eq!(
        Vec::from_iter(load("more").unwrap().ids()),
        ["model", "planning", "plan-mode", "extra"]
    );
    assert_eq!(
        load("ping").unwrap_err().to_string(),
        "pong.yml:1: `ping` extends itself: ping -> pong -> ping"
    );
    assert_eq!(
        load("bsae").unwrap_err().to_string(),
        "--preset: unknown preset `bsae`; did you mean `base`?"
    );
}

#[test]
fn variables_are_replaced_once_and_typed_only_when_bare() {
    let text =
        "a: ${N}\nb: '${N}'\nc: ${NONE:-x}\nd: ${NONE:-}\ne: $${N} $N\nf: ${TRICK}\ng: no\nh: 007";
    let expected =
        json!({ "a": 42, "b": "42", "c": "x", "e": "${N} $N", "f": "${N}", "g": "no", "h": "007" });
    assert_eq!(evaluate(text), Ok(expected));
    for malformed in ["${N", "${}", "${N-1}", "${A:-${N}}"] {
        assert!(
            evaluate(malformed)
                .unwrap_err()
                .contains("write a variable as")
        );
    }
    assert_eq!(
        evaluate("\na: ${NONE}").unwrap_err(),
        "f:2: the variable NONE is empty or not set; set it, or write ${NONE:-default}"
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    bomb.extend((1..20).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(8))));
    assert!(evaluate(&bomb).unwrap_err().contains("16 MiB"));
    assert!(
        evaluate(&"- ".repeat(100_000))
            .unwrap_err()
            .contains("64 levels")
    );
    let nest = |n| {
        format!(
            "- {{ id: g{n}, insert: [{{ id: g{}, group: true }}] }}\n",
            n + 1
        )
    };
    let groups =
        "- insert: [{ id: g0, group: true }]\n".to_owned() + &String::from_iter((0..100).map(nest));
    assert!(
        compose(&groups)
            .unwrap_err()
            .to_string()
            .contains("16 levels")
    );
    assert_eq!(
        evaluate("a: &x [{c: 1}]\nb: *x"),
        Ok(json!({ "a": [{ "c": 1 }], "b": [{ "c": 1 }] }))
    );
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = "[a-c ${}:#'\"\\\\\n\té*&!-]{0,8}";
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// Few keys, so that patches meet.
fn any_config() -> impl Strategy<Value = Value> {
    let map = |inner| prop::collection::vec(("[a-c]", inner), 0..4).prop_map(Value::from_iter);
    let leaf = prop::sample::select(vec![
        json!(null),
        json!(1),
        json!("x"),
        json!([1]),
        json!([2, 3]),
    ]);
    map(leaf.prop_recursive(3, 16, 4, map).boxed())
}

/// JSON Merge Patch, as RFC 7386 gives it.
fn merged(target: Value, patch: &Value) -> Value {
    let Value::Object(changes) = patch else {
        return patch.clone();
    };
    let mut map = target.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        let old = map.remove(key).unwrap_or_default();
        if !change.is_null() {
            map.insert(key.clone(), merged(old, change));
        }
    }
    map.into()
}

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "- ", "id: ", "model", "planning", "insert: ", "config: ", "group: true", "name: ", "isolate: ",
    "\n", "\n  ", "\n    ", "[", "]", "{", "}", ", ", "&a ", "*a", "null", "? ", "'", "---", "|",
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_dump_loads_to_the_values_that_were_set(config in any_json()) {
        let mut tree = load("other").unwrap();
        tree.patch(&Layer::setting("--flag", "tool-bash", config.clone())).unwrap();
        let expected = json!([{ "id": "tool-bash", "config": config }]);
        prop_assert_eq!(evaluate(&tree.dump()), Ok(expected));
    }

    #[test]
    fn patches_merge_as_json_merge_patches_do(
        configs in prop::collection::vec(any_config(), 1..5),
    ) {
        let patch = |config| json!({ "id": "tool-bash", "config": config });
        let patches = stack(&Value::from_iter(configs.iter().map(patch)).to_string()).unwrap();
        let tree = patches.overlay(load("other").unwrap()).unwrap();
        let expected = configs.iter().fold(json!({}), merged);
        prop_assert_eq!(&evaluate(&tree.dump()).unwrap()[0]["config"], &expected);
    }

    #[test]
    fn no_layer_panics(
        words in prop::collection::vec(prop::sample::select(WORDS), 0..24),
    ) {
        if let Ok(tree) = compose(&words.concat()) {
            prop_assert!(yaml::parse("dump", &tree.dump()).is_ok());
        }
    }
}
