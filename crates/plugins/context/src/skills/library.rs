//! Finds skills in the project's folders and the user's.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use dsh_agent::Agent;
use dsh_runtime::{Ctx, Result};

use super::{
    Config,
    front_matter::{self, FrontMatter},
};
use crate::files::{Files, Owner};

/// Files that are read in one trip. On a remote machine, trips are the whole cost of a scan.
const AT_ONCE: usize = 32;

/// The skills that an agent has, by name.
pub(super) type Shelf = BTreeMap<String, Skill>;

pub(super) struct Skill {
    pub about: FrontMatter,
    body: Body,
}

enum Body {
    Inline(String),
    /// Read at each use, so that an edit counts at once.
    File(Owner, PathBuf),
}

pub(super) struct Library {
    config: Config,
    files: Files,
}

impl Library {
    pub fn new(ctx: &Ctx, config: Config) -> Result<Self> {
        Ok(Self {
            config,
            files: Files::new(ctx)?,
        })
    }

    /// Looks through every root. The first skill of a name wins.
    pub async fn scan(&self, agent: &Agent) -> Shelf {
        let mut shelf = Shelf::new();
        for (owner, root) in self.roots(agent).await {
            let entries = self.files.list(agent, owner, &root).await.into_iter();
            let paths = Vec::from_iter(
                entries.filter_map(|(name, is_folder)| file_of(&root, &name, is_folder)),
            );
            for paths in paths.chunks(AT_ONCE) {
                let texts = self.files.read_each(agent, owner, paths).await;
                for (mut path, mut text) in paths.iter().cloned().zip(texts) {
                    if let Ok(None) = text {
                        let Some(other) = self.in_other_case(agent, owner, &path).await else {
                            continue;
                        };
                        (text, path) = (self.files.read(agent, owner, &other).await, other);
                    }
                    match parse(&path, text) {
                        Ok((about, _)) => {
                            let body = Body::File(owner, path);
                            shelf
                                .entry(about.name.clone())
                                .or_insert(Skill { about, body });
                        }
                        Err(why) => self.files.warnings.once(&format!(
                            "the skill in {} was not loaded: {why}",
                            path.display()
                        )),
                    }
                }
            }
        }
        for inline in &self.config.inline {
            let about = FrontMatter {
                name: inline.name.clone(),
                description: inline.description.clone(),
                for_model: true,
                for_user: true,
            };
            shelf.entry(inline.name.clone()).or_insert(Skill {
                about,
                body: Body::Inline(inline.body.clone()),
            });
        }
        shelf
    }

    /// A skill as the model gets it.
    pub async fn content(&self, agent: &Agent, skill: &Skill) -> Result<String> {
        let (resources, body) = match &skill.body {
            Body::Inline(body) => (String::new(), body.trim().into()),
            Body::File(owner, path) => {
                let folder = path.parent().unwrap_or(path).display();
                (
                    format!(
                        "<skill_resources>\nIts relative paths start at {folder}\n</skill_resources>\n"
                    ),
                    parse(path, self.files.read(agent, *owner, path).await)?.1,
                )
            }
        };
        Ok(format!(
            "<skill_content name=\"{}\">\n{resources}<skill_instructions>\n{body}\n</skill_instructions>\n</skill_content>",
            skill.about.name
        ))
    }

    async fn roots(&self, agent: &Agent) -> Vec<(Owner, PathBuf)> {
        let (host, project) = (&self.files.host, self.files.project_root(agent).await);
        let agents_home = host
            .var("DSH_AGENTS_HOME")
            .map_or_else(|| host.user_home.join(".agents"), PathBuf::from);
        let custom =
            self.config
                .custom_skill_dirs
                .iter()
                .map(|folder| match folder.strip_prefix("~") {
                    Ok(rest) => (Owner::User, host.user_home.join(rest)),
                    Err(_) => (Owner::Project, project.join(folder)),
                });
        let in_project = [".dsh", ".agents", ".claude"]
            .map(|folder| (Owner::Project, project.join(folder).join("skills")));
        let own = [&host.home, &agents_home, &host.user_home.join(".claude")]
            .map(|folder| (Owner::User, folder.join("skills")));
        let mut roots = Vec::from_iter(in_project.into_iter().chain(custom).chain(own));
        let in_world = roots.iter().filter(|(owner, _)| *owner == Owner::Project);
        let found = in_world.map(|(_, root)| root.clone()).collect();
        let found = self.files.existing(found).await;
        roots.retain(|(owner, root)| *owner == Owner::User || found.contains(root));
        roots
    }

    async fn in_other_case(&self, agent: &Agent, owner: Owner, path: &Path) -> Option<PathBuf> {
        let (folder, wanted) = path.parent().zip(path.file_name())?;
        let mut names = self.files.list(agent, owner, folder).await.into_iter();
        let (name, _) = names.find(|(name, _)| wanted.eq_ignore_ascii_case(name))?;
        Some(folder.join(name))
    }
}

/// `<name>/SKILL.md` or `<name>.md`.
fn file_of(root: &Path, name: &str, is_folder: bool) -> Option<PathBuf> {
    match &*name.to_ascii_lowercase() {
        hidden if hidden.starts_with('.') => None,
        _ if is_folder => Some(root.join(name).join("SKILL.md")),
        file => (file.ends_with(".md") && file != "readme.md").then(|| root.join(name)),
    }
}

fn parse(path: &Path, text: Result<Option<String>>) -> Result<(FrontMatter, String)> {
    let text = text?.ok_or("its file is gone")?;
    let stem = path
        .file_stem()
        .filter(|stem| !stem.eq_ignore_ascii_case("SKILL"))
        .or_else(|| path.parent()?.file_name());
    let (about, body) = front_matter::parse(&stem.unwrap_or_default().to_string_lossy(), &text)?;
    Ok((about, body.into()))
}
