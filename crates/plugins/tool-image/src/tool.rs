use dsh_llm::{Attachment, Block};
use dsh_runtime::{Ctx, Fault, NoConfig, Plugin, Result, describe};
use dsh_tools::{Action, Call, Conduct, Output, Preview, Tool, ToolError, Tools};
use dsh_world::FsError;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::store::{self, Stored};

pub struct ReadImage;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    file_path: String,
}

impl Tool for ReadImage {
    type Args = Args;

    fn name(&self) -> &str {
        "read_image"
    }

    fn description(&self) -> String {
        "Look at a PNG, JPEG, GIF or WebP file.".into()
    }

    fn conduct(&self) -> Conduct {
        Conduct::Reads
    }

    fn preview(&self, args: &Args) -> Preview {
        Preview::new(Action::Read, &args.file_path)
    }

    async fn run(&self, Args { file_path }: Args, call: &Call) -> Result<Output, ToolError> {
        let failed = |fault: Fault| {
            let code = fault.downcast_ref().map_or("IMAGE_UNUSABLE", FsError::code);
            ToolError::new(
                code,
                format!("cannot show {file_path}: {}", describe(&*fault)),
            )
        };
        let file = store::read(&call.agent, file_path.as_ref())
            .await
            .map_err(failed)?;
        let Stored {
            attachment,
            bytes,
            original_size,
        } = store::save(&call.agent, file.bytes.into())
            .await
            .map_err(failed)?;
        let Attachment {
            media_type,
            width,
            height,
            ..
        } = &attachment;
        let mut about = format!("{media_type} image, {width}x{height} px, {bytes} bytes");
        if original_size.0.max(original_size.1) > *width.max(height) {
            about += &format!(
                " (scaled down from {}x{} px)",
                original_size.0, original_size.1
            );
        }
        let mut output = Output::text(format!(
            "<path>{}</path>\n<type>image</type>\n<content>\n{about}\n</content>",
            file.real.display()
        ));
        output.content.push(Block::Image { attachment });
        Ok(output)
    }
}

impl Plugin for ReadImage {
    const NAME: &'static str = "tool-read-image";
    const INJECT: &'static [&'static str] = &["tools", "images"];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        ctx.require::<Tools>()?.register(&ctx, Self)?;
        Ok(())
    }
}
