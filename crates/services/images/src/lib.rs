//! The seam through which pictures reach a session.
//!
//! A log holds only an [`Attachment`]; the scaled bytes are stored by content beside it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use dsh_agent::Agent;
use dsh_interaction::Notice;
use dsh_llm::{Attachment, Block, Message, Role, SessionId, Source};
use dsh_runtime::{Result, Service, describe};

/// Scales pictures and keeps them.
#[async_trait]
pub trait Images: Send + Sync {
    /// Stores a PNG, JPEG, GIF or WebP picture for an agent's session.
    async fn store(&self, agent: &Arc<Agent>, bytes: Vec<u8>) -> Result<Attachment>;

    /// Stores the picture in a file. `None` if there is no such file.
    async fn import(
        &self,
        agent: &Arc<Agent>,
        path: &Path,
        place: Place,
    ) -> Result<Option<Attachment>>;

    /// The bytes to send. It blocks on the disk.
    fn load(&self, session: &SessionId, image: &Attachment) -> Option<Vec<u8>>;
}

/// Where a path is looked up. The two differ when the agent works on another machine.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// Among the files that the agent may read.
    World,
    /// On the machine where the user sits.
    Local,
}

impl Service for dyn Images {
    const NAME: &'static str = "images";
}

/// A human's message, with the pictures in `files` and those that its text points to: by
/// `@picture.png`, or by a whole path, as a terminal pastes it.
pub async fn human_message(
    agent: &Arc<Agent>,
    text: &str,
    files: &[PathBuf],
) -> Result<Arc<Message>> {
    let Some(images) = agent.ctx.get::<dyn Images>() else {
        return match files {
            [] => Ok(Message::human(text)),
            _ => Err("pictures are turned off; enable the `images` row".into()),
        };
    };
    let refusal = |path: &Path, why: &str| format!("cannot attach {}: {why}", path.display());
    let mut attached = Vec::new();
    for path in files {
        let found = images.import(agent, path, Place::Local).await;
        let found = found.map_err(|fault| refusal(path, &describe(&*fault)))?;
        attached.push(found.ok_or_else(|| refusal(path, "there is no such file"))?);
    }
    for path in mentions(text) {
        let is_whole = path.is_absolute() || path.starts_with("~");
        let found = match images.import(agent, &path, Place::World).await {
            Ok(None) if is_whole => images.import(agent, &path, Place::Local).await,
            found => found,
        };
        match found.map_err(|fault| refusal(&path, &describe(&*fault))) {
            Ok(found) => attached.extend(found),
            // The message may be about just that: a picture that is broken or too big.
            Err(why) if is_whole => Notice::warn(&agent.ctx, why),
            Err(why) => return Err(why.into()),
        }
    }
    let mut content = vec![Block::text(text)];
    for image in attached
        .into_iter()
        .map(|attachment| Block::Image { attachment })
    {
        if !content.contains(&image) {
            content.push(image);
        }
    }
    Ok(Message::new(Role::User, content, Source::User))
}

fn mentions(text: &str) -> Vec<PathBuf> {
    const MAX: usize = 16;
    let is_picture = |name: &str| {
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        ["png", "jpg", "jpeg", "gif", "webp"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    };
    // Terminals quote or escape the spaces in a pasted path, but prose has stray apostrophes.
    let words = |line: &str| {
        let plain = line.split_whitespace().map(String::from);
        Vec::from_iter(
            shlex::split(line)
                .into_iter()
                .flatten()
                .chain(plain)
                .chain([line.trim().into()]),
        )
    };
    let mut paths = Vec::new();
    for word in text.lines().flat_map(words) {
        let word = word
            .trim_end_matches(|c: char| !c.is_alphanumeric())
            .trim_start_matches(['(', '\'', '"']);
        let word = word.strip_prefix("file://").unwrap_or(word);
        let path = word
            .strip_prefix('@')
            .or((word.starts_with('/') || word.starts_with("~/")).then_some(word));
        if let Some(path) = path
            .filter(|path| is_picture(path) && path.len() < 1024)
            .map(PathBuf::from)
            && paths.len() < MAX
            && !paths.contains(&path)
        {
            paths.push(path);
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mention_or_a_whole_path_points_to_a_picture() {
        let check = |text, expected: &[&str]| {
            assert_eq!(
                mentions(text),
                Vec::from_iter(expected.iter().map(PathBuf::from))
            )
        };
        check("what's in @a.PNG, and (@b/c.jpg)?", &["a.PNG", "b/c.jpg"]);
        check(
            "see '/tmp/my shot.png' or ~/x\\ y.gif",
            &["/tmp/my shot.png", "~/x y.gif"],
        );
        check(
            "/tmp/Screen Shot 1.png\r\nfix it",
            &["/tmp/Screen Shot 1.png"],
        );
        check(
            "delete logo.png and @notes.txt, like https://example.com/a.png",
            &[],
        );
    }
}
