//! Runs a plan on the runtime, and moves from one plan to the next.

use std::{collections::HashMap, fmt};

use dsh_runtime::{Ctx, Fiber, Realm, RuntimeError, State};

use crate::{Origin, Plan, plan::RealmKey};

/// A plan that is running. It ends with the context that it was mounted on, or on `dispose`.
pub struct Mounted {
    ctx: Ctx,
    plan: Plan,
    fibers: HashMap<String, Fiber>,
    realms: HashMap<RealmKey, Realm>,
}

/// Why a plan is not running.
#[derive(Debug, thiserror::Error)]
pub enum MountError {
    /// These rows did not become active.
    #[error("{}", Inactive(.0))]
    Inactive(Vec<(String, Origin, State)>),
    /// The context has ended.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
}

impl Plan {
    /// Starts every row under `ctx`. Unless all become active, none is left running.
    pub async fn mount(self, ctx: &Ctx) -> Result<Mounted, MountError> {
        let mut mounted = Mounted {
            ctx: ctx.fork()?,
            plan: Plan::default(),
            fibers: HashMap::new(),
            realms: HashMap::new(),
        };
        match mounted.switch_to(self).await {
            Ok(()) => Ok(mounted),
            Err(error) => {
                mounted.dispose().await;
                Err(error)
            }
        }
    }
}

impl Mounted {
    /// What is running.
    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Restarts only the rows that differ in `plan`. On a failure the old plan is put back.
    pub async fn update(&mut self, plan: Plan) -> Result<(), MountError> {
        let old = self.plan.clone();
        let Err(error) = self.switch_to(plan).await else {
            return Ok(());
        };
        self.switch_to(old).await?;
        Err(error)
    }

    /// Whether stopping this row would take away one of `services`, by any chain of dependents.
    pub(crate) fn upholds(&self, id: &str, services: &[&str]) -> bool {
        let mut lost = self.fibers.get(id).map(Fiber::provides).unwrap_or_default();
        let mut standing = Vec::from_iter(self.fibers.values());
        while let Some(service) = lost.pop() {
            if services.contains(&&*service) {
                return true;
            }
            lost.extend(
                standing
                    .extract_if(.., |fiber| fiber.injects().contains(&service))
                    .flat_map(Fiber::provides),
            );
        }
        false
    }

    /// Stops every row.
    pub async fn dispose(self) {
        self.ctx.dispose().await;
    }

    async fn switch_to(&mut self, plan: Plan) -> Result<(), MountError> {
        let old = std::mem::replace(&mut self.plan, plan);
        let wanted = self.plan.by_id();
        // Old rows leave first, or a replacement could not provide the same service.
        for entry in old.entries.iter().rev() {
            let kept = match (wanted.get(entry.id.as_str()), self.fibers.get(&entry.id)) {
                (Some(&new), Some(fiber)) if new.differs_at_most_in_config(entry) => {
                    new == entry || fiber.update(new.config.clone()).is_ok()
                }
                _ => false,
            };
            if !kept && let Some(fiber) = self.fibers.remove(&entry.id) {
                fiber.dispose().await;
            }
        }
        for entry in &self.plan.entries {
            if !self.fibers.contains_key(&entry.id) {
                let ctx = entry.realms.iter().fold(self.ctx.clone(), |ctx, key| {
                    let realm = self
                        .realms
                        .entry(key.clone())
                        .or_insert_with(Realm::private);
                    ctx.isolate(key.service.clone(), realm.clone())
                });
                let fiber =
                    ctx.mount(entry.id.clone(), entry.plugin.clone(), entry.config.clone())?;
                self.fibers.insert(entry.id.clone(), fiber);
            }
        }
        self.ctx.settled().await;

        let states = self
            .plan
            .entries
            .iter()
            .map(|entry| (entry, self.fibers[&entry.id].state()));
        let inactive = states.filter(|(_, state)| *state != State::Active);
        let inactive: Vec<_> = inactive
            .map(|(entry, state)| (entry.id.clone(), entry.origin.clone(), state))
            .collect();
        if inactive.is_empty() {
            Ok(())
        } else {
            Err(MountError::Inactive(inactive))
        }
    }
}

/// One line for each row. After a failure the rows that merely wait share a line, so the cause stands out.
struct Inactive<'a>(&'a [(String, Origin, State)]);

impl fmt::Display for Inactive<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut failed, mut waiting): (Vec<_>, Vec<_>) = self
            .0
            .iter()
            .partition(|(.., state)| matches!(state, State::Failed(_)));
        if failed.is_empty() {
            failed = std::mem::take(&mut waiting);
        }
        let mut lines: Vec<_> = failed
            .iter()
            .map(|(id, origin, state)| format!("row `{id}` ({origin}) {state}"))
            .collect();
        if !waiting.is_empty() {
            lines.push(format!(
                "also not started: {}",
                Vec::from_iter(waiting.iter().map(|(id, ..)| id.as_str())).join(", ")
            ));
        }
        f.write_str(&lines.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use dsh_runtime::{Catalog, Host, NoConfig, Plugin, Root, Service};

    use super::*;
    use crate::{Layer, Tree};

    #[derive(Default)]
    struct Starts(Mutex<Vec<String>>);

    impl Service for Starts {
        const NAME: &'static str = "starts";
    }

    #[derive(serde::Deserialize, schemars::JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct Word {
        word: String,
    }

    impl Service for Word {
        const NAME: &'static str = "word";
    }

    impl Plugin for Word {
        const NAME: &'static str = "speaker";
        type Config = Self;

        async fn apply(ctx: Ctx, config: Self) -> dsh_runtime::Result {
            if config.word == "bad" {
                return Err("no bad words".into());
            }
            ctx.provide(Arc::new(config))?;
            Ok(())
        }
    }

    struct Listener;

    impl Plugin for Listener {
        const NAME: &'static str = "listener";
        const INJECT: &'static [&'static str] = &["word", "starts"];
        type Config = NoConfig;

        async fn apply(ctx: Ctx, _: NoConfig) -> dsh_runtime::Result {
            ctx.require::<Starts>()?
                .0
                .lock()
                .unwrap()
                .push(ctx.require::<Word>()?.word.clone());
            Ok(())
        }
    }

    const ROWS: &str = "\
- insert:
    - id: listener
    - { id: speaker, config: { word: outer } }
    - id: room
      group: true
      isolate: { word: true }
      config:
        - { id: inner-speaker, name: speaker, config: { word: inner } }
        - { id: inner-listener, name: listener }
";

    fn plan(patches: &str) -> Result<Plan, String> {
        let mut catalog = Catalog::default();
        catalog.add::<Word>().add::<Listener>();
        let mut tree = Tree::default();
        tree.patch(&Layer::parse("base.yml", ROWS).unwrap())
            .unwrap();
        tree.patch(&Layer::parse("mine.yml", patches).unwrap())
            .unwrap();
        tree.plan(&catalog, &Host::default())
            .map_err(|error| error.to_string())
    }

    fn root() -> (Root, impl Fn() -> Vec<String>) {
        let (root, starts) = (Root::default(), Arc::new(Starts::default()));
        root.ctx().provide(starts.clone()).unwrap();
        (root, move || {
            let mut words = std::mem::take(&mut *starts.0.lock().unwrap());
            words.sort();
            words
        })
    }

    #[test]
    fn a_bad_setting_is_traced_to_its_line() {
        let faults = [
            "- id: speaker\n  config:\n    wrod: x",
            "- id: speaker\n  config:\n    word: [1]",
            "- insert:\n  - id: speeker",
        ];
        insta::assert_snapshot!(faults.map(|text| plan(text).err().unwrap()).join("\n"), @"
        mine.yml:3: in the config of `speaker`: unknown key `wrod`; did you mean `word`?
        mine.yml:3: in the config of `speaker`: `word`: invalid type: sequence, expected a string
        mine.yml:2: unknown plugin `speeker`; did you mean `speaker`?
        ");
    }

    #[tokio::test]
    async fn an_update_restarts_only_what_changed_and_a_bad_one_is_undone() {
        let (root, started) = root();
        let mut mounted = plan("").unwrap().mount(root.ctx()).await.unwrap();
        assert_eq!(started(), ["inner", "outer"]);

        mounted
            .update(plan("- {id: inner-speaker, config: {word: new}}").unwrap())
            .await
            .unwrap();
        assert_eq!(started(), ["new"]);

        let error = mounted
            .update(plan("- {id: inner-speaker, config: {word: bad}}").unwrap())
            .await
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "row `inner-speaker` (base.yml:8) failed: no bad words\nalso not started: inner-listener"
        );
        assert_eq!(started(), ["new"]);

        mounted
            .update(plan("- {id: room, disabled: true}").unwrap())
            .await
            .unwrap();
        assert_eq!((root.ctx().fibers().len(), started()), (2, vec![]));
    }

    #[tokio::test]
    async fn a_row_that_stays_inactive_fails_the_mount_and_nothing_is_left() {
        let (root, _) = root();
        let error = plan("- {id: speaker, disabled: true}")
            .unwrap()
            .mount(root.ctx())
            .await
            .err()
            .unwrap();
        assert_eq!(
            error.to_string(),
            "row `listener` (base.yml:2) waiting for word"
        );
        assert!(root.ctx().fibers().is_empty());
    }
}
