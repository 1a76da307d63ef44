use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Ctx, Effect, RuntimeError, Scope, effect::next_id};

/// Named things that are registered by scope. The nearest scope wins, and restrictions intersect.
pub struct Registry<T: ?Sized> {
    layers: Arc<Mutex<Layers<T>>>,
}

/// Which inherited names a scope keeps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// Keep only these.
    pub allow: Option<Vec<String>>,
    /// Drop these.
    pub deny: Option<Vec<String>>,
}

impl Filter {
    /// Every name that it mentions.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.allow.iter().chain(&self.deny).flatten()
    }

    fn admits(&self, name: &str) -> bool {
        let has = |list: &Vec<String>| list.iter().any(|each| each == name);
        self.allow.as_ref().is_none_or(has) && !self.deny.as_ref().is_some_and(has)
    }
}

type Layers<T> = HashMap<Option<usize>, Layer<T>>;

struct Layer<T: ?Sized> {
    entries: BTreeMap<Arc<str>, Arc<T>>,
    filters: BTreeMap<u64, Filter>,
}

impl<T: ?Sized + Send + Sync + 'static> Registry<T> {
    /// Registers `value` in the scope of `ctx`, until that context ends.
    pub fn insert(&self, ctx: &Ctx, name: &str, value: Arc<T>) -> Result<Effect, RuntimeError> {
        if edit(&self.layers, ctx.scope(), |layer| {
            layer.entries.contains_key(name)
        }) {
            return Err(RuntimeError::Duplicate(name.into()));
        }
        let name = Arc::<str>::from(name);
        let (layers, scope, key) = (self.layers.clone(), ctx.scope.clone(), name.clone());
        let effect = ctx.effect(async move {
            edit(&layers, scope.as_ref(), |it| it.entries.remove(&key));
        })?;
        edit(&self.layers, ctx.scope(), |layer| {
            layer.entries.insert(name, value)
        });
        Ok(effect)
    }

    /// Filters what the scope of `ctx` inherits. Its own entries are exempt.
    pub fn restrict(&self, ctx: &Ctx, filter: Filter) -> Result<Effect, RuntimeError> {
        if ctx.scope.is_none() || filter == Filter::default() {
            return Err(RuntimeError::BadRestriction);
        }
        let exists = |name: &str| {
            let layers = self.layers.lock();
            chain(&layers, ctx.scope()).any(|layer| layer.entries.contains_key(name))
        };
        if let Some(unknown) = filter.names().find(|name| !exists(name)) {
            return Err(RuntimeError::UnknownName(unknown.clone()));
        }
        let (layers, scope, id) = (self.layers.clone(), ctx.scope.clone(), next_id());
        let effect = ctx.effect(async move {
            edit(&layers, scope.as_ref(), |it| it.filters.remove(&id));
        })?;
        edit(&self.layers, ctx.scope(), |layer| {
            layer.filters.insert(id, filter)
        });
        Ok(effect)
    }

    /// The entry that `scope` sees under this name.
    pub fn get(&self, scope: Option<&Scope>, name: &str) -> Option<Arc<T>> {
        let layers = self.layers.lock();
        for layer in chain(&layers, scope) {
            if let Some(value) = layer.entries.get(name) {
                return Some(value.clone());
            }
            if !layer.filters.values().all(|filter| filter.admits(name)) {
                break;
            }
        }
        None
    }

    /// Whether every restriction on `scope` and its ancestors lets this name through.
    pub fn admits(&self, scope: Option<&Scope>, name: &str) -> bool {
        let layers = self.layers.lock();
        chain(&layers, scope)
            .flat_map(|layer| layer.filters.values())
            .all(|filter| filter.admits(name))
    }

    /// All that `scope` sees, sorted by name.
    pub fn list(&self, scope: Option<&Scope>) -> BTreeMap<Arc<str>, Arc<T>> {
        let layers = self.layers.lock();
        let mut seen = BTreeMap::<Arc<str>, _>::new();
        for layer in chain(&layers, scope).collect::<Vec<_>>().into_iter().rev() {
            seen.retain(|name, _| layer.filters.values().all(|filter| filter.admits(name)));
            seen.extend(layer.entries.clone());
        }
        seen
    }

    /// Whether no scope has an entry or a restriction.
    pub fn is_empty(&self) -> bool {
        self.layers.lock().is_empty()
    }
}

impl<T: ?Sized> Default for Registry<T> {
    fn default() -> Self {
        Self {
            layers: Arc::default(),
        }
    }
}

/// The layers that `scope` sees, nearest first.
fn chain<'a, T: ?Sized>(
    layers: &'a Layers<T>,
    scope: Option<&Scope>,
) -> impl Iterator<Item = &'a Layer<T>> {
    let keys = scope
        .into_iter()
        .flat_map(Scope::chain)
        .map(|scope| Some(scope.key()));
    keys.chain([None]).filter_map(|key| layers.get(&key))
}

fn edit<T: ?Sized, R>(
    layers: &Mutex<Layers<T>>,
    scope: Option<&Scope>,
    change: impl FnOnce(&mut Layer<T>) -> R,
) -> R {
    let (mut layers, key) = (layers.lock(), scope.map(Scope::key));
    let layer = layers.entry(key).or_insert_with(|| Layer {
        entries: BTreeMap::new(),
        filters: BTreeMap::new(),
    });
    let outcome = change(layer);
    if layer.entries.is_empty() && layer.filters.is_empty() {
        layers.remove(&key);
    }
    outcome
}
