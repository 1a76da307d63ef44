//! A layer is a list of patches; a stack of layers turns a shipped tree into the one that runs.

use std::{cell::LazyCell, path::Path};

use serde_json::Value as Json;

use crate::{
    ConfigError, Origin, Tree,
    node::Node,
    row::{Fields, Row},
    text, unknown, yaml,
};

/// One file of patches, or one command-line flag.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    pub(crate) patches: Vec<Patch>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Patch {
    /// Adds rows at the top level.
    Append(Vec<Row>),
    /// Changes the row `id`, and adds rows to it if it is a group.
    Change {
        id: String,
        origin: Origin,
        fields: Fields,
        insert: Vec<Row>,
    },
}

impl Layer {
    /// Parses a list of patches; `label` names the layer in errors and dumps.
    pub fn parse(label: &str, text: &str) -> Result<Self, ConfigError> {
        Self::from_node(&yaml::parse(label, text)?)
    }

    /// Parses the bytes of the file at `path`.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        Self::parse(&path.to_string_lossy(), text::decode_text(path, bytes)?)
    }

    /// Reads a layer from a file, if there is one.
    pub fn read(path: &Path) -> Result<Option<Self>, ConfigError> {
        let parse = |bytes: Vec<u8>| Self::from_bytes(path, &bytes);
        text::read_bytes(path)?.map(parse).transpose()
    }

    /// Reads a layer that the user named for this run. It may be a pipe, which is waited for.
    pub fn read_named(path: &Path) -> Result<Self, ConfigError> {
        if !path.exists() {
            return Err(Origin::of(&path.to_string_lossy()).error("there is no such file"));
        }
        Self::from_bytes(path, &text::read_to_end(path)?)
    }

    /// A layer that merges `config` into the row `id`, with no variables replaced.
    pub fn setting(label: &str, id: &str, config: Json) -> Self {
        let origin = Origin::of(label);
        let fields = Fields(Node::literal(
            serde_json::json!({ "config": config }),
            &origin,
        ));
        Self {
            patches: vec![Patch::Change {
                id: id.to_owned(),
                origin,
                fields,
                insert: Vec::new(),
            }],
        }
    }

    pub(crate) fn from_node(node: &Node) -> Result<Self, ConfigError> {
        let patches = node.items("a layer of patches")?.iter().map(Patch::parse);
        Ok(Self {
            patches: patches.collect::<Result<_, _>>()?,
        })
    }
}

impl Patch {
    fn parse(node: &Node) -> Result<Self, ConfigError> {
        let keys = [
            "id", "insert", "name", "config", "disabled", "inject", "isolate",
        ];
        let mut map = node.fields("a patch", &keys)?.clone();
        let insert = map
            .shift_remove("insert")
            .map(|rows| Row::parse_list(&rows, "`insert`"))
            .transpose()?;
        match (map.shift_remove("id"), insert) {
            (Some(id), insert) => Ok(Self::Change {
                id: id.text("id")?.to_owned(),
                origin: id.origin,
                fields: Fields::new(map, &node.origin)?,
                insert: insert.unwrap_or_default(),
            }),
            (None, Some(rows)) if map.is_empty() => Ok(Self::Append(rows)),
            (None, _) => Err(node
                .origin
                .error("a patch needs the `id` of a row; to add a row, put it under `- insert:`")),
        }
    }
}

/// The user's layers, lowest first.
///
/// They serve several trees at once: a patch goes to every tree that has its row, and new
/// top-level rows go to the main tree.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stack {
    patches: Vec<Patch>,
}

impl Stack {
    /// Puts a layer on top.
    pub fn push(&mut self, layer: Layer) {
        self.patches.extend(layer.patches);
    }

    /// The names of the layers that hold any patch, lowest first.
    pub fn labels(&self) -> Vec<&str> {
        let origins = self.patches.iter().filter_map(|patch| match patch {
            Patch::Append(rows) => rows.first().map(|row| &row.origin),
            Patch::Change { origin, .. } => Some(origin),
        });
        let mut labels = Vec::from_iter(origins.map(|origin| &*origin.layer));
        labels.dedup();
        labels
    }

    /// Patches the main tree. An id that it lacks is an error unless one of the `others` has it;
    /// they are only loaded if there is such an id.
    pub fn compose(
        &self,
        mut main: Tree,
        others: impl FnOnce() -> Vec<Tree>,
    ) -> Result<Tree, ConfigError> {
        let mut others = LazyCell::new(others);
        for patch in &self.patches {
            if let Some((id, origin)) = main.apply(patch)? {
                let others = &mut *others;
                let mut found = false;
                for other in others.iter_mut() {
                    found |= other.apply(patch)?.is_none();
                }
                if !found {
                    let mut ids: Vec<_> =
                        others.iter().chain([&main]).flat_map(Tree::ids).collect();
                    ids.sort_unstable();
                    ids.dedup();
                    return Err(origin.error(unknown("row", id, ids)));
                }
            }
        }
        Ok(main)
    }

    /// Patches one of the other trees.
    pub fn overlay(&self, mut tree: Tree) -> Result<Tree, ConfigError> {
        for patch in self
            .patches
            .iter()
            .filter(|patch| matches!(patch, Patch::Change { .. }))
        {
            tree.apply(patch)?;
        }
        Ok(tree)
    }
}
