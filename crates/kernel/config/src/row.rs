//! A row picks one plugin and configures it; a group holds rows.

use indexmap::IndexMap;

use crate::{
    ConfigError, Origin,
    node::{Node, Value},
};

const GROUP: &str = "cordis:group";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Row {
    pub id: String,
    pub origin: Origin,
    pub fields: Fields,
    /// Present in a group.
    pub children: Option<Vec<Row>>,
}

/// What a row says besides its id, and so what a patch can change.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fields(pub Node);

impl Row {
    pub fn parse_list(node: &Node, what: &str) -> Result<Vec<Self>, ConfigError> {
        node.items(what)?.iter().map(Self::parse).collect()
    }

    fn parse(node: &Node) -> Result<Self, ConfigError> {
        let keys = [
            "id", "name", "config", "disabled", "inject", "isolate", "group",
        ];
        let mut map = node.fields("a row", &keys)?.clone();
        let id = map.shift_remove("id").or_else(|| map.get("name").cloned());
        let id = id.ok_or_else(|| node.origin.error("a row needs an `id` or a `name`"))?;

        let named_group = map
            .get("name")
            .is_some_and(|name| name.text("name") == Ok(GROUP));
        let flagged_group = map
            .shift_remove("group")
            .map_or(Ok(false), |flag| flag.flag("group"))?;
        let mut children = None;
        if named_group || flagged_group {
            map.shift_remove("name");
            let rows = map
                .shift_remove("config")
                .map(|rows| Self::parse_list(&rows, "a group's `config`"));
            children = Some(rows.transpose()?.unwrap_or_default());
        }
        let fields = Fields::new(map, &node.origin)?;
        Ok(Self {
            id: id.text("id")?.to_owned(),
            origin: node.origin.clone(),
            fields,
            children,
        })
    }

    /// The plugin, which is the id unless `name` says otherwise, and where that was said.
    pub fn plugin(&self) -> (&str, &Origin) {
        self.fields.name().unwrap_or((&self.id, &self.origin))
    }

    pub fn change(&mut self, changes: &Fields) -> Result<(), ConfigError> {
        let plugin_field = changes.get("name").or(changes.get("config"));
        if let (Some(field), Some(_)) = (plugin_field, &self.children) {
            return Err(field.origin.error(format!(
                "`{}` is a group; patch its rows by their ids",
                self.id
            )));
        }
        // One plugin's settings mean nothing to another.
        let is_same = |name: &str| name.eq_ignore_ascii_case(self.plugin().0);
        if changes.name().is_some_and(|(name, _)| !is_same(name))
            && let Value::Map(map) = &mut self.fields.0.value
        {
            map.shift_remove("config");
        }
        self.fields.0.merge(&changes.0);
        Ok(())
    }

    /// This row, then every row inside it.
    pub fn walk(&self) -> Box<dyn Iterator<Item = &Row> + '_> {
        Box::new(std::iter::once(self).chain(self.children.iter().flatten().flat_map(Self::walk)))
    }
}

impl Fields {
    pub fn new(mut map: IndexMap<String, Node>, origin: &Origin) -> Result<Self, ConfigError> {
        // `config:` with every line under it commented out must not wipe the lower layers.
        map.retain(|_, node| node.value != Value::Plain(String::new()));
        let fields = Self(Node {
            value: Value::Map(map),
            origin: origin.clone(),
        });
        fields
            .get("name")
            .map(|name| name.text("name"))
            .transpose()?;
        fields.disabled()?;
        fields.inject()?;
        fields.isolate()?;
        Ok(fields)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.0.child(key).filter(|node| !node.is_null())
    }

    fn name(&self) -> Option<(&str, &Origin)> {
        let node = self.get("name")?;
        Some((node.text("name").ok()?, &node.origin))
    }

    pub fn disabled(&self) -> Result<bool, ConfigError> {
        self.get("disabled")
            .map_or(Ok(false), |node| node.flag("disabled"))
    }

    /// Services that the row waits for, besides those that its plugin names.
    pub fn inject(&self) -> Result<Vec<String>, ConfigError> {
        let items = self
            .get("inject")
            .map_or(Ok(&[][..]), |node| node.items("`inject`"))?;
        items
            .iter()
            .map(|item| Ok(item.text("inject")?.to_owned()))
            .collect()
    }

    /// Services that get a realm of their own; rows that give the same label share one.
    pub fn isolate(&self) -> Result<Vec<(String, Option<String>)>, ConfigError> {
        let Some(node) = self.get("isolate") else {
            return Ok(Vec::new());
        };
        let mut realms = Vec::new();
        for (service, realm) in node
            .entries("`isolate`")?
            .iter()
            .filter(|(_, realm)| !realm.is_null())
        {
            match realm.flag(service) {
                Ok(true) => realms.push((service.clone(), None)),
                Ok(false) => {}
                Err(_) => realms.push((service.clone(), Some(realm.text(service)?.to_owned()))),
            }
        }
        Ok(realms)
    }
}
