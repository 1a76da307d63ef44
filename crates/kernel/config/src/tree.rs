//! Composed rows.

use std::collections::HashMap;

use crate::{ConfigError, Layer, Origin, layer::Patch, row::Row, unknown};

/// Each patch can add a level, so the limit on one file's nesting does not bound this.
const MAX_GROUP_DEPTH: usize = 16;

/// Rows in order, with ids that are unique across all groups.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree {
    pub(crate) rows: Vec<Row>,
    /// Each row's position: its index at every level.
    paths: HashMap<String, Vec<usize>>,
}

impl Tree {
    /// Applies a layer, every patch of which must find its row.
    pub fn patch(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        for patch in &layer.patches {
            if let Some((id, origin)) = self.apply(patch)? {
                return Err(origin.error(unknown("row", id, self.ids())));
            }
        }
        Ok(())
    }

    /// The id of every row, enabled or not.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.rows
            .iter()
            .flat_map(Row::walk)
            .map(|row| row.id.as_str())
    }

    /// Returns the patch's target if this tree has no such row.
    pub(crate) fn apply<'p>(
        &mut self,
        patch: &'p Patch,
    ) -> Result<Option<(&'p str, &'p Origin)>, ConfigError> {
        match patch {
            Patch::Append(rows) => self.insert(&[], rows)?,
            Patch::Change {
                id,
                origin,
                fields,
                insert,
            } => {
                let in_other_case = || self.paths.get(&id.to_ascii_lowercase());
                let Some(path) = self.paths.get(id).or_else(in_other_case).cloned() else {
                    return Ok(Some((id, origin)));
                };
                let row = self.row(&path);
                if row.children.is_none() && !insert.is_empty() {
                    return Err(origin.error(format!(
                        "`{id}` is not a group; leave out `id` to insert at the top level"
                    )));
                }
                row.change(fields)?;
                self.insert(&path, insert)?;
            }
        }
        Ok(None)
    }

    fn insert(&mut self, group: &[usize], rows: &[Row]) -> Result<(), ConfigError> {
        for row in rows {
            if let Some(path) = self.paths.get(&row.id).cloned() {
                let Row { id, origin, .. } = self.row(&path);
                return Err(row.origin.error(format!(
                    "{origin} already has a row `{id}`; patch that one, or pick another id"
                )));
            }
            if group.len() > MAX_GROUP_DEPTH {
                return Err(row.origin.error(format!(
                    "groups are nested deeper than the limit of {MAX_GROUP_DEPTH} levels"
                )));
            }
            let siblings = self.list(group);
            let path = [group, &[siblings.len()]].concat();
            siblings.push(Row {
                id: row.id.clone(),
                origin: row.origin.clone(),
                fields: row.fields.clone(),
                children: row.children.as_ref().map(|_| Vec::new()),
            });
            self.paths.insert(row.id.clone(), path.clone());
            self.insert(&path, row.children.as_deref().unwrap_or_default())?;
        }
        Ok(())
    }

    fn list(&mut self, group: &[usize]) -> &mut Vec<Row> {
        group.iter().fold(&mut self.rows, |rows, &index| {
            rows[index]
                .children
                .as_mut()
                .expect("paths lead through groups")
        })
    }

    fn row(&mut self, path: &[usize]) -> &mut Row {
        let (&index, group) = path.split_last().expect("a row's path is not empty");
        &mut self.list(group)[index]
    }
}
