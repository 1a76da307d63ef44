//! Checks a tree against the catalog, so that every fault is found before anything starts.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use dsh_runtime::{Catalog, ConfigError as Rejected, Definition, Host};
use serde_json::Value as Json;

use crate::{ConfigError, Origin, Tree, row::Row, unknown};

/// The enabled rows of a tree, checked and ready to mount. Equal plans run the same.
#[derive(Clone, Default, PartialEq)]
pub struct Plan {
    pub(crate) entries: Vec<Entry>,
}

/// A plugin's row, with all that its groups add to it.
#[derive(Clone)]
pub(crate) struct Entry {
    pub id: String,
    pub origin: Origin,
    pub plugin: Definition,
    pub config: Json,
    pub realms: Vec<RealmKey>,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.differs_at_most_in_config(other) && self.config == other.config
    }
}

impl Entry {
    pub fn differs_at_most_in_config(&self, other: &Self) -> bool {
        let (a, b) = (&self.plugin, &other.plugin);
        self.id == other.id
            && a.name == b.name
            && a.inject == b.inject
            && self.realms == other.realms
    }
}

/// A realm within one mounted tree.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct RealmKey {
    pub service: String,
    holder: Holder,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Holder {
    Row(String),
    Label(String),
}

/// What a row takes from the groups around it.
#[derive(Clone, Default)]
struct Inherited {
    inject: Vec<String>,
    realms: Vec<RealmKey>,
}

impl Tree {
    /// Finds each enabled row's plugin, replaces variables and validates the config.
    pub fn plan(&self, catalog: &Catalog, host: &Host) -> Result<Plan, ConfigError> {
        let mut plan = Plan::default();
        plan.add(&self.rows, &Inherited::default(), catalog, host)?;
        Ok(plan)
    }
}

impl Plan {
    /// The config that a row runs with.
    pub fn config(&self, id: &str) -> Option<&Json> {
        self.entries
            .iter()
            .find(|entry| entry.id == id)
            .map(|entry| &entry.config)
    }

    /// The ids of the rows that `next` adds, changes or removes.
    pub(crate) fn changes<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = &'a str> {
        let (before, after) = (self.by_id(), next.by_id());
        let ids = next.entries.iter().chain(&self.entries).map(|it| &*it.id);
        ids.filter(move |id| before.get(id) != after.get(id))
    }

    pub(crate) fn by_id(&self) -> HashMap<&str, &Entry> {
        self.entries.iter().map(|it| (&*it.id, it)).collect()
    }

    fn add(
        &mut self,
        rows: &[Row],
        outer: &Inherited,
        catalog: &Catalog,
        host: &Host,
    ) -> Result<(), ConfigError> {
        for row in rows {
            if row.fields.disabled()? {
                continue;
            }
            let mut own = outer.clone();
            own.inject.extend(row.fields.inject()?);
            let realm = |(service, label): (String, Option<String>)| RealmKey {
                service,
                holder: label.map_or_else(|| Holder::Row(row.id.clone()), Holder::Label),
            };
            own.realms
                .extend(row.fields.isolate()?.into_iter().map(realm));
            if let Some(children) = &row.children {
                self.add(children, &own, catalog, host)?;
                continue;
            }
            let mut plugin = find_plugin(row, catalog, host)?;
            plugin.inject.extend(own.inject.into_iter().map(Into::into));
            let env = |name: &str| host.var(name).map(str::to_owned);
            let mut config = row
                .fields
                .get("config")
                .map_or(Ok(Json::Null), |node| node.evaluate(&env))?;
            check(&plugin, &mut config).map_err(|fault| locate(row, &fault))?;
            self.entries.push(Entry {
                id: row.id.clone(),
                origin: row.origin.clone(),
                plugin,
                config,
                realms: own.realms,
            });
        }
        Ok(())
    }
}

/// A name with a slash or a dot is a file, relative to the layer that names it.
fn find_plugin(row: &Row, catalog: &Catalog, host: &Host) -> Result<Definition, ConfigError> {
    let (name, origin) = row.plugin();
    if !name.contains('/') && !name.contains('.') {
        return catalog
            .get(&name.to_ascii_lowercase())
            .ok_or_else(|| origin.error(unknown("plugin", name, catalog.names())));
    }
    let path = match name.strip_prefix("~/") {
        Some(rest) => host.user_home.join(rest),
        None => Path::new(&*origin.layer).with_file_name(name),
    };
    let path: PathBuf = path.components().collect();
    catalog.get(&path.to_string_lossy()).ok_or_else(|| {
        origin.error(format!(
            "`{name}` is not a kind of file that loads as a plugin"
        ))
    })
}

/// A choice among a few words, such as `Dark` for `dark`, may be written in any case.
fn check(plugin: &Definition, config: &mut Json) -> Result<(), Rejected> {
    // Each correction costs another check of the whole config.
    const MAX_CORRECTIONS: usize = 64;
    for _ in 0..MAX_CORRECTIONS {
        let Err(fault) = (plugin.check)(config) else {
            return Ok(());
        };
        let pointer = String::from_iter(fault.path.iter().map(|step| format!("/{step}")));
        match (config.pointer_mut(&pointer), unknown_name(&fault)) {
            (Some(Json::String(word)), Some(("value", _, ref known)))
                if let Some(meant) = known.iter().find(|it| it.eq_ignore_ascii_case(word)) =>
            {
                *word = meant.to_string()
            }
            _ => return Err(fault),
        }
    }
    (plugin.check)(config)
}

/// The kind, the name and the known names in serde's "unknown field `typo`, expected `a` or `b`".
fn unknown_name(fault: &Rejected) -> Option<(&'static str, &str, Vec<&str>)> {
    let kind = match fault.message.split_once(" `")?.0 {
        "unknown field" => "key",
        "unknown variant" => "value",
        _ => return None,
    };
    let mut quoted = fault.message.split('`').skip(1).step_by(2);
    Some((kind, quoted.next()?, quoted.collect()))
}

/// Points at the deepest part of the fault's path that was written down.
fn locate(row: &Row, fault: &Rejected) -> ConfigError {
    let mut origin = &row.origin;
    let mut node = row.fields.get("config");
    let mut steps = fault.path.iter();
    while let Some(here) = node {
        origin = &here.origin;
        node = steps.next().and_then(|step| here.child(step));
    }
    let message = match unknown_name(fault) {
        Some((kind, name, known)) => unknown(kind, name, known),
        None if fault.path.is_empty() => fault.message.clone(),
        None => format!("`{}`: {}", fault.path.join("."), fault.message),
    };
    origin.error(format!("in the config of `{}`: {message}", row.id))
}
