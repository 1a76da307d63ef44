//! The command line.

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser, ValueHint, builder::NonEmptyStringValueParser};
use dsh_frontend::{Launch, Opening, Usage};

use crate::{commands::Command, flags::Flags};

const EXAMPLES: &str = "\
Examples:
  dsh                                   Open the terminal interface
  dsh -p \"fix the failing test\"         Do one task and print the answer
  git diff | dsh -p \"review this\"       Attach piped input to the task
  dsh -c -p \"now add a test\"            Go on with this folder's latest session
  dsh -p \"/goal make CI green\" --verify \"cargo test\" --max-cost 2

Environment:
  DEEPSEEK_API_KEY  The key for the default model; or run `dsh login`
  DSH_HOME          Where config and sessions live [default: ~/.dsh]
  DSH_LOG           Turns on a debug log, as in DSH_LOG=debug

Exit codes:
  0 done, 1 failed, 2 bad usage or config, 3 a goal stopped or a limit was hit,
  130 and 143 for SIGINT and SIGTERM";

/// A terminal coding agent that you can leave alone with a goal.
#[derive(Debug, Parser)]
#[command(name = "dsh", version, after_help = EXAMPLES, args_override_self = true)]
#[command(override_usage = "dsh [OPTIONS] [TASK]\n       dsh [OPTIONS] <COMMAND>")]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// What to do: a message or a slash command; `-` reads it from stdin
    pub task: Option<String>,

    /// Do the task, print the answer and exit
    #[arg(short, long)]
    pub print: bool,

    /// Like -p, but print every event as a line of JSON
    #[arg(long)]
    pub json: bool,

    /// Send a picture with the task; may be repeated
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,

    /// Work in this folder
    #[arg(short = 'C', long = "cd", value_name = "DIR", global = true, value_hint = ValueHint::DirPath)]
    pub directory: Option<PathBuf>,

    /// The agent preset: standard, code, minimal, cordis or one of your own
    #[arg(long, value_name = "ID", global = true)]
    pub preset: Option<String>,

    #[command(flatten)]
    session: SessionArgs,

    #[command(flatten)]
    pub flags: Flags,

    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Sessions")]
struct SessionArgs {
    /// Continue the latest session of this folder
    #[arg(short = 'c', long = "continue")]
    latest: bool,

    /// Continue a session; with no id, pick one from a list
    #[arg(short, long, visible_alias = "session-id", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    resume: Option<Option<String>>,

    /// Continue in a copy of a session
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    fork: Option<String>,

    /// Start in a fresh git worktree, on a branch of its own
    #[arg(long, conflicts_with = "remote")]
    worktree: bool,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Configuration")]
pub struct ConfigArgs {
    /// The host profile: tui, headless, acp, or a layer in $DSH_HOME/profiles
    #[arg(long, value_name = "NAME", global = true)]
    pub profile: Option<String>,

    /// Apply a file of patches; may be repeated
    #[arg(long = "patch", value_name = "FILE", global = true)]
    pub patches: Vec<PathBuf>,

    /// Print the rows that would run, and the layer behind each line
    #[arg(long, group = "dump", conflicts_with = "task")]
    pub dump_config: bool,

    /// Print the rows as shipped
    #[arg(long, group = "dump", conflicts_with_all = ["task", "patches"])]
    pub dump_default_config: bool,

    /// Print the JSON Schema of a config layer
    #[arg(long, group = "dump", conflicts_with = "task")]
    pub dump_config_schema: bool,
}

impl Args {
    /// The profile whose front end suits these arguments, unless they contradict each other.
    /// `attended` says whether both stdin and stdout are a terminal.
    pub fn front_end(&self, attended: bool) -> Result<&'static str, Usage> {
        let one_shot = self.print || self.json;
        let plays = matches!(
            self.command,
            None | Some(Command::Demo | Command::Replay { .. })
        );
        let stray =
            self.command.is_some() && (self.task.is_some() || self.dumps() || (one_shot && !plays));
        let fault = match self.config.profile.as_deref() {
            _ if stray => {
                "a command takes no task, -p, --json or --dump flag; to send its name as the task, put `--` before it".into()
            }
            Some(profile @ ("tui" | "acp")) if one_shot => format!("-p and --json cannot go with --profile {profile}"),
            Some("tui") if plays && !attended && !self.dumps() => "the terminal interface needs a terminal; use -p".into(),
            None if !one_shot && let Some(command) = self.mistyped_command() => {
                format!("did you mean `dsh {command}`? To send that word as a task, use -p")
            }
            _ if one_shot || !(attended || self.dumps()) => return Ok("headless"),
            _ => return Ok("tui"),
        };
        Err(Usage(fault))
    }

    /// Whether config is to be printed instead of run.
    pub fn dumps(&self) -> bool {
        self.config.dump_config || self.config.dump_default_config || self.config.dump_config_schema
    }

    /// A slip such as `dsh doctr` must not become a paid request.
    fn mistyped_command(&self) -> Option<String> {
        let word = self
            .task
            .as_deref()
            .filter(|task| (5..16).contains(&task.len()))?;
        let is_near = |name: &&str| strsim::damerau_levenshtein(name, word) == 1;
        Self::command()
            .get_subcommands()
            .map(clap::Command::get_name)
            .find(is_near)
            .map(String::from)
    }

    pub fn wants_worktree(&self) -> bool {
        self.session.worktree
    }

    /// The part of the command line that the front end reads.
    pub fn launch(&self, cwd: &Path) -> Launch {
        let opening = match &self.session {
            SessionArgs { latest: true, .. } => Opening::Latest,
            SessionArgs {
                resume: Some(id), ..
            } => id.clone().map_or(Opening::Pick, Opening::Resume),
            SessionArgs { fork: Some(id), .. } => Opening::Fork(id.clone()),
            SessionArgs { .. } => Opening::New,
        };
        let images = self.images.iter().map(|image| cwd.join(image)).collect();
        Launch {
            task: self.task.clone(),
            images,
            json: self.json,
            opening,
            preset: self.preset.clone(),
        }
    }
}
