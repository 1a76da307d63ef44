//! Named trees, shipped or the user's own, each of which may extend another.

use std::{fs, path::PathBuf};

use crate::{
    ConfigError, Layer, Origin, Tree,
    layer::Patch,
    node::{Node, Value},
    read_text,
    row::Row,
    unknown, yaml,
};

/// Where bundles of one kind are found. A shipped one hides a user's with the same id.
#[derive(Clone, Debug)]
pub struct Shelf {
    /// What messages call a bundle from here.
    pub kind: &'static str,
    /// Each shipped bundle's id and text.
    pub shipped: &'static [(&'static str, &'static str)],
    /// The folder of the user's `<id>.yml` files.
    pub folder: Option<PathBuf>,
}

/// A loaded bundle. Its file is a list of rows, or a mapping of `description`, `order`,
/// `extends`, `rows` and `patch`.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    /// One line for lists.
    pub description: String,
    /// Lists put lower numbers first.
    pub order: Option<u32>,
    /// Its rows, after those of the bundle that it extends.
    pub tree: Tree,
}

impl Shelf {
    /// Every id, the shipped ones first. Reads the folder anew each time.
    pub fn ids(&self) -> Vec<String> {
        let files = self
            .folder
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        let mut own: Vec<_> = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".yml")?.to_owned()))
            .filter(|id| is_id(id) && self.shipped_text(id).is_none())
            .collect();
        own.sort();
        self.shipped
            .iter()
            .map(|(id, _)| id.to_string())
            .chain(own)
            .collect()
    }

    /// Loads the bundle `id`, in any case, which was asked for at `asked`.
    pub fn load(&self, id: &str, asked: &Origin) -> Result<Bundle, ConfigError> {
        self.load_under(id, asked, &mut Vec::new())
    }

    /// The bundle that `text` would be, if it were saved as `id`.
    pub fn draft(&self, id: &str, text: &str) -> Result<Bundle, ConfigError> {
        self.build(
            &yaml::parse(&format!("{id}.yml"), text)?,
            &mut vec![id.to_owned()],
        )
    }

    fn load_under(
        &self,
        id: &str,
        asked: &Origin,
        extenders: &mut Vec<String>,
    ) -> Result<Bundle, ConfigError> {
        const MAX_CHAIN: usize = 16;
        let id = &id.to_ascii_lowercase();
        if extenders.iter().any(|extender| extender == id) {
            return Err(asked.error(format!(
                "`{id}` extends itself: {} -> {id}",
                extenders.join(" -> ")
            )));
        } else if extenders.len() == MAX_CHAIN {
            return Err(asked.error(format!(
                "`extends` goes deeper than the limit of {MAX_CHAIN} files"
            )));
        }
        extenders.push(id.to_owned());
        self.build(&self.parse(id, asked)?, extenders)
    }

    fn build(&self, root: &Node, extenders: &mut Vec<String>) -> Result<Bundle, ConfigError> {
        let mut bundle = Bundle::default();
        let (mut rows, mut patch) = (Some(root), None);
        if let Value::Map(_) = root.value {
            let map = root.fields(
                self.kind,
                &["description", "order", "extends", "rows", "patch"],
            )?;
            if let Some(base) = map.get("extends") {
                bundle.tree = self
                    .load_under(base.text("extends")?, &base.origin, extenders)?
                    .tree;
            }
            if let Some(description) = map.get("description").filter(|it| !it.is_null()) {
                bundle.description = description.text("description")?.trim().to_owned();
            }
            if let Some(order) = map.get("order") {
                let number = order.text("order")?.parse();
                bundle.order =
                    Some(number.map_err(|_| order.origin.error("`order` must be a whole number"))?);
            }
            (rows, patch) = (map.get("rows"), map.get("patch"));
        }
        if let Some(rows) = rows {
            bundle
                .tree
                .apply(&Patch::Append(Row::parse_list(rows, "`rows`")?))?;
        }
        if let Some(patch) = patch {
            bundle.tree.patch(&Layer::from_node(patch)?)?;
        }
        Ok(bundle)
    }

    fn parse(&self, id: &str, asked: &Origin) -> Result<Node, ConfigError> {
        let file = format!("{id}.yml");
        if let Some(text) = self.shipped_text(id) {
            return yaml::parse(&file, text);
        }
        if let Some(folder) = self.folder.as_ref().filter(|_| is_id(id))
            && let path = folder.join(file)
            && let Some(text) = read_text(&path)?
        {
            return yaml::parse(&path.to_string_lossy(), &text);
        }
        let ids = self.ids();
        Err(asked.error(unknown(self.kind, id, ids.iter().map(String::as_str))))
    }

    fn shipped_text(&self, id: &str) -> Option<&'static str> {
        self.shipped
            .iter()
            .find(|(shipped, _)| *shipped == id)
            .map(|(_, text)| *text)
    }
}

/// Lower-case letters, digits and inner dashes, so an id can never lead out of its folder.
pub fn is_id(id: &str) -> bool {
    !id.is_empty()
        && !id.starts_with('-')
        && id
            .bytes()
            .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
