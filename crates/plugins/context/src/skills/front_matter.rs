//! A skill file: YAML front matter, then the instructions.

use dsh_runtime::Result;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use serde_saphyr::UserMessageFormatter;

const PROSE: [&str; 4] = ["description", "whenToUse", "when_to_use", "argument-hint"];

const MAX_NODES: usize = 2000;

/// What a skill says of itself.
#[derive(Debug, PartialEq)]
pub(super) struct FrontMatter {
    pub name: String,
    pub description: String,
    pub for_model: bool,
    pub for_user: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Fields {
    #[serde(alias = "Name")]
    name: Option<String>,
    #[serde(alias = "Description")]
    description: String,
    #[serde(rename = "whenToUse", alias = "when_to_use")]
    when_to_use: Option<String>,
    /// Other agents have keys of their own, so unknown ones pass.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Splits a file. Without a `name` in it, the skill is named `stem`, as in other agents.
pub(super) fn parse<'a>(stem: &str, text: &'a str) -> Result<(FrontMatter, &'a str)> {
    let unopened = "it must start with front matter between two `---` lines";
    let (yaml, rest) = text
        .strip_prefix("---")
        .and_then(|rest| rest.split_once("\n---"))
        .ok_or(unopened)?;
    let fields: Fields = from_yaml(yaml).or_else(|_| from_yaml(&quote_prose(yaml)))?;
    let name = fields
        .name
        .unwrap_or_else(|| stem.into())
        .to_ascii_lowercase();
    if !name
        .split('-')
        .all(|word| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    {
        return Err(
            format!("its name {name:?} must be letters and digits joined by hyphens").into(),
        );
    }
    let words = fields.description.split_whitespace().chain(
        fields
            .when_to_use
            .iter()
            .flat_map(|it| it.split_whitespace()),
    );
    let description = Vec::from_iter(words).join(" ").chars().take(500).collect();
    let for_model = !flag(
        &fields.rest,
        "disable-model-invocation",
        "disableModelInvocation",
    )?
    .unwrap_or(false);
    let for_user = flag(&fields.rest, "user-invocable", "userInvocable")?.unwrap_or(true);
    Ok((
        FrontMatter {
            name,
            description,
            for_model,
            for_user,
        },
        rest.trim(),
    ))
}

/// Other agents read a line such as `description: Use when: ...` as text, though it is not YAML.
fn quote_prose(yaml: &str) -> String {
    let is_broken = |line| from_yaml::<Value>(line).is_err();
    // Past this many lines the YAML is refused or is mostly one text, so each is not worth a parse.
    let lines = yaml
        .lines()
        .enumerate()
        .map(|(n, line)| match line.split_once(": ") {
            Some((key, text))
                if n < MAX_NODES
                    && PROSE.iter().any(|it| it.eq_ignore_ascii_case(key))
                    && !text.trim_start().starts_with(['"', '\''])
                    && is_broken(line) =>
            {
                format!("{key}: {}\n", Value::from(text))
            }
            _ => format!("{line}\n"),
        });
    lines.collect()
}

/// A cloned repository's skills are read on every turn, so their aliases may not multiply.
fn from_yaml<T: DeserializeOwned>(yaml: &str) -> Result<T> {
    let budget = serde_saphyr::budget! { max_nodes: MAX_NODES };
    let options = serde_saphyr::options! { budget: budget, with_snippet: false };
    serde_saphyr::from_str_with_options(yaml, options)
        .map_err(|error| error.render_with_formatter(&UserMessageFormatter).into())
}

/// These flags withhold a skill, so one that is misspelt or unclear must not pass for absent.
fn flag(fields: &Map<String, Value>, key: &str, misspelt: &str) -> Result<Option<bool>> {
    let get = |key| {
        fields
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(key))
    };
    if get(misspelt).is_some() {
        return Err(format!("write `{key}`, not `{misspelt}`").into());
    }
    let Some((_, value)) = get(key) else {
        return Ok(None);
    };
    match value
        .to_string()
        .trim_matches('"')
        .to_ascii_lowercase()
        .as_str()
    {
        "true" | "yes" | "on" | "1" => Ok(Some(true)),
        "false" | "no" | "off" | "0" => Ok(Some(false)),
        _ => Err(format!("`{key}` must be true or false").into()),
    }
}

#[test]
fn front_matter_is_read_as_people_write_it() {
    let check = |yaml: &str| {
        parse("stem", &format!("--- \n{yaml}\n---\n\nBody"))
            .map(|(it, body)| (it.name, it.description, it.for_model, body == "Body"))
            .map_err(|it| it.to_string())
    };
    assert_eq!(
        check("description: >\n  Déploie\n  vite\nlicense: MIT"),
        Ok(("stem".into(), "Déploie vite".into(), true, true))
    );
    assert_eq!(
        check("description: Use when: asked\nargument-hint: [pr] [priority]"),
        Ok(("stem".into(), "Use when: asked".into(), true, true))
    );
    assert_eq!(
        check("name: A-1\ndescription: d\ndisable-model-invocation: Yes"),
        Ok(("a-1".into(), "d".into(), false, true))
    );
    assert_eq!(
        check("Name: a\nDescription: d\nDisable-Model-Invocation: true"),
        Ok(("a".into(), "d".into(), false, true))
    );
    let twice = check("description: a\ndescription: b").unwrap_err();
    assert!(twice.contains("line 3") && !twice.contains('\n'), "{twice}");
    assert_eq!(
        check("description: d\nuser-invocable: maybe"),
        Err("`user-invocable` must be true or false".into())
    );
    assert_eq!(
        check("description: d\nuserInvocable: no"),
        Err("write `user-invocable`, not `userInvocable`".into())
    );
    assert_eq!(
        check("name: ../x\ndescription: d"),
        Err("its name \"../x\" must be letters and digits joined by hyphens".into())
    );
}

#[test]
fn front_matter_that_expands_past_the_limit_is_refused() {
    let list = |item: &str| format!("[{}]", [item; 20].join(", "));
    let yaml = format!(
        "a: &a {}\nb: &b {}\nc: {}",
        list("x"),
        list("*a"),
        list("*b")
    );
    assert!(parse("stem", &format!("---\ndescription: x\n{yaml}\n---")).is_err());
}
