use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use dsh_agent::event::{Created, Start};
use dsh_agent::{Agent, Agents};
use dsh_images::{Images, Place};
use dsh_interaction::Notice;
use dsh_llm::{Attachment, Llm, SessionId};
use dsh_runtime::{Ctx, Host, NoConfig, Plugin, Result};
use dsh_sandbox::Sandbox;
use dsh_world::{Fs, FsError, fs::Contents};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use crate::scale::{MAX_FILE_BYTES, Scaled, scale};

const FOLDER: &str = "images";

/// A decoded picture may take hundreds of megabytes, so only one is at a time.
static DECODER: Semaphore = Semaphore::const_new(1);

pub struct Store {
    agents: Arc<Agents>,
    host: Arc<Host>,
}

/// A picture that was just stored.
pub struct Stored {
    pub attachment: Attachment,
    pub bytes: usize,
    pub original_size: (u32, u32),
}

/// A picture's file, up to one byte more than may be used.
pub async fn read(agent: &Agent, path: &Path) -> Result<Contents> {
    let (files, sandbox) = agent
        .ctx
        .get::<dyn Fs>()
        .zip(agent.ctx.get::<Sandbox>())
        .ok_or("no file system is mounted")?;
    Ok(files
        .read(&sandbox.policy(agent), path, MAX_FILE_BYTES as u64 + 1)
        .await?)
}

async fn read_local(path: PathBuf) -> io::Result<Vec<u8>> {
    tokio::task::spawn_blocking(move || {
        let mut bytes = Vec::new();
        fs::File::open(path)?
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    })
    .await?
}

pub async fn save(agent: &Agent, bytes: Vec<u8>) -> Result<Stored> {
    let folder =
        folder(agent).ok_or("pictures are kept beside the log, and this session has none")?;
    let turn = DECODER.acquire().await?;
    let work = move || {
        let Scaled {
            bytes,
            media_type,
            size: (width, height),
            original_size,
        } = scale(bytes)?;
        drop(turn);
        let attachment = Attachment {
            id: hex::encode(Sha256::digest(&bytes)),
            media_type: media_type.into(),
            width,
            height,
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(&bytes)?;
        file.as_file().sync_all()?;
        file.persist(folder.join(file_name(&attachment)))?;
        Ok(Stored {
            attachment,
            bytes: bytes.len(),
            original_size,
        })
    };
    tokio::task::spawn_blocking(work).await?
}

fn folder(agent: &Agent) -> Option<PathBuf> {
    Some(agent.session.path()?.with_file_name(FOLDER))
}

/// An id comes from a log, so only its hex digits are trusted.
fn file_name(image: &Attachment) -> String {
    let extension = if image.media_type == "image/png" {
        "png"
    } else {
        "jpg"
    };
    format!(
        "{}.{extension}",
        String::from_iter(image.id.chars().filter(char::is_ascii_hexdigit))
    )
}

/// Gives a fork its own links to its parent's pictures, so that either can be deleted.
fn inherit(folder: &Path, parent: &SessionId) -> io::Result<()> {
    let Some(sessions) = folder.ancestors().nth(2) else {
        return Ok(());
    };
    let Ok(pictures) = fs::read_dir(sessions.join(&**parent).join(FOLDER)) else {
        return Ok(());
    };
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    for picture in pictures {
        let picture = picture?;
        fs::hard_link(picture.path(), folder.join(picture.file_name()))?;
    }
    Ok(())
}

#[async_trait]
impl Images for Store {
    async fn store(&self, agent: &Arc<Agent>, bytes: Vec<u8>) -> Result<Attachment> {
        Ok(save(agent, bytes).await?.attachment)
    }

    async fn import(
        &self,
        agent: &Arc<Agent>,
        path: &Path,
        place: Place,
    ) -> Result<Option<Attachment>> {
        let path = path
            .strip_prefix("~")
            .map_or(path.into(), |rest| self.host.user_home.join(rest));
        let bytes = match place {
            Place::World => match read(agent, &path).await {
                Err(fault) if matches!(fault.downcast_ref(), Some(FsError::NotFound(_))) => {
                    return Ok(None);
                }
                file => file?.bytes.into(),
            },
            Place::Local => match read_local(self.host.cwd.join(path)).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                bytes => bytes?,
            },
        };
        let attachment = self.store(agent, bytes).await?;
        let route = agent.route().await?;
        if let Some(llm) = agent.ctx.get::<Llm>()
            && !llm.model(Some(agent.scope()), &route).await.takes_images
        {
            let text = format!(
                "{} is not known to take images, so it gets a placeholder. \
                 If it does, set `images: true` for it.",
                route.model
            );
            Notice::warn(&agent.ctx, text);
        }
        Ok(Some(attachment))
    }

    fn load(&self, session: &SessionId, image: &Attachment) -> Option<Vec<u8>> {
        fs::read(folder(&*self.agents.get(session)?)?.join(file_name(image))).ok()
    }
}

impl Plugin for Store {
    const NAME: &'static str = "images";
    const INJECT: &'static [&'static str] = &["agents", "host"];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        ctx.provide::<dyn Images>(Arc::new(Self {
            agents: ctx.require()?,
            host: ctx.require()?,
        }))?;
        ctx.on_serial(|created: Arc<Created>| async move {
            let parent = created
                .agent
                .session
                .header
                .parent_session
                .clone()
                .filter(|_| created.start == Start::Fork);
            if let Some((folder, parent)) = folder(&created.agent).zip(parent) {
                tokio::task::spawn_blocking(move || inherit(&folder, &parent)).await??;
            }
            Ok(None)
        })?;
        Ok(())
    }
}
