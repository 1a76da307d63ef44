//! Checks a tree against the catalog, so that every fault is found before anything starts.

use std::path::{Path, PathBuf};

use dsh_runtime::{Catalog, Definition, Host};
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
            let config = row
                .fields
                .get("config")
                .map_or(Ok(Json::Null), |node| node.evaluate(&env))?;
            (plugin.check)(&config).map_err(|fault| locate(row, &fault))?;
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
            .get(name)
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

/// Points at the deepest part of the fault's path that was written down.
fn locate(row: &Row, fault: &dsh_runtime::ConfigError) -> ConfigError {
    let mut origin = &row.origin;
    let mut node = row.fields.get("config");
    let mut steps = fault.path.iter();
    while let Some(here) = node {
        origin = &here.origin;
        node = steps.next().and_then(|step| here.child(step));
    }
    // serde words these as "unknown field `typo`, expected one of `a`, `b`".
    let mut quoted = fault.message.split('`').skip(1).step_by(2);
    let message = match (fault.message.split_once(" `"), quoted.next()) {
        (Some(("unknown field", _)), Some(key)) => unknown("key", key, quoted),
        (Some(("unknown variant", _)), Some(value)) => unknown("value", value, quoted),
        _ if fault.path.is_empty() => fault.message.clone(),
        _ => format!("`{}`: {}", fault.path.join("."), fault.message),
    };
    origin.error(format!("in the config of `{}`: {message}", row.id))
}
