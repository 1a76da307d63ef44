//! `dsh sessions`: lists, shows, searches, exports, verifies and deletes logs.

mod delete;
mod list;
mod replies;
mod requests;
mod show;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use dsh_runtime::{Ctx, Host, Result};

use crate::{export, reader::Reader, shelf::Shelf};

/// List, inspect and delete stored sessions
#[derive(Debug, clap::Args)]
pub struct Sessions {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List this folder's sessions, the last used first
    List {
        #[command(flatten)]
        scope: Scope,
        /// Print a line of JSON for each
        #[arg(long)]
        json: bool,
    },
    /// Show a session's cost and cache hits by turn, and what broke the cache
    Show {
        #[command(flatten)]
        target: Target,
        /// Print what the model was sent in request N, counted from 1
        #[arg(long, value_name = "N")]
        request: Option<u64>,
        /// Print that request as the log has it, not in its provider's format
        #[arg(long, requires = "request")]
        neutral: bool,
    },
    /// Find text in messages, calls and results, in any case
    Search {
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        text: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Print a session as Markdown
    Export {
        #[command(flatten)]
        target: Target,
        /// Write it to this new file
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Rebuild every request from the log, and check it against its digest
    Verify(Target),
    /// Delete sessions, with their subagents, snapshots and saved output
    Delete {
        /// Ids, or the ends of ids
        #[arg(value_name = "ID", required_unless_present = "older_than", conflicts_with_all = ["older_than", "all"])]
        ids: Vec<String>,
        /// Those that were last used longer ago than this, as in 30d or 12h
        #[arg(long, value_name = "AGE", value_parser = delete::cutoff)]
        older_than: Option<i64>,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Debug, clap::Args)]
struct Scope {
    /// The sessions of all folders
    #[arg(long)]
    all: bool,
}

#[derive(Debug, clap::Args)]
struct Target {
    /// An id, the end of one, or a log's path [default: this folder's latest]
    id: Option<String>,
}

impl Sessions {
    /// Does what the arguments say, on a mounted host.
    pub async fn run(self, ctx: &Ctx, out: &mut impl Write) -> Result {
        let (host, vocabulary) =
            Option::zip(ctx.get::<Host>(), ctx.get()).ok_or("the host is not running")?;
        let shelf = Shelf::new(&host, vocabulary);
        let folder = |scope: Scope| (!scope.all).then_some(host.cwd.as_path());
        let open = |target: Target| {
            Result::<_>::Ok(Reader::open(
                &target.log(&shelf, &host.cwd)?,
                &shelf.vocabulary,
            )?)
        };
        match self.action {
            Action::List { scope, json: true } => list::json(&shelf, folder(scope), out),
            Action::List { scope, json: false } => list::table(&shelf, folder(scope), out),
            Action::Search { text, scope } => list::search(&shelf, folder(scope), &text, out),
            Action::Show {
                target,
                request: None,
                ..
            } => show::overview(open(target)?, out),
            Action::Show {
                target,
                request: Some(number),
                neutral,
            } => {
                let llm = ctx.get().filter(|_| !neutral);
                requests::print(open(target)?, number, llm, out).await
            }
            Action::Verify(target) => requests::verify(open(target)?, out),
            Action::Export { target, output } => {
                let log = target.log(&shelf, &host.cwd)?;
                match output {
                    Some(file) => export::save(&log, &shelf.vocabulary, &host.cwd.join(file)),
                    None => export::markdown(&log, &shelf.vocabulary, out),
                }
            }
            Action::Delete {
                ids,
                older_than,
                scope,
            } => {
                let mut ids = ids
                    .iter()
                    .map(|id| shelf.find(id))
                    .collect::<Result<Vec<_>, _>>()?;
                if let Some(cutoff) = older_than {
                    let old = shelf
                        .summaries(folder(scope))
                        .filter(|session| session.updated_at < cutoff);
                    ids.extend(old.map(|session| session.id));
                }
                delete::delete(&shelf, ids, ctx.get(), &host.cwd, out).await
            }
        }
    }
}

impl Target {
    fn log(self, shelf: &Shelf, cwd: &Path) -> Result<PathBuf> {
        let id = match self.id {
            Some(path) if path.contains(['/', '.']) => return Ok(cwd.join(path)),
            Some(id) => shelf.find(&id)?,
            None => {
                shelf
                    .summaries(Some(cwd))
                    .next()
                    .ok_or("this folder has no session; give an id")?
                    .id
            }
        };
        Ok(shelf.locate(&id)?)
    }
}

/// Writes times as the user's clock shows them.
fn clock() -> impl Fn(i64) -> String {
    let zone = jiff::tz::TimeZone::system();
    move |millis| {
        let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
        zone.to_datetime(time)
            .strftime("%Y-%m-%d %H:%M")
            .to_string()
    }
}

fn cost(dollars: Option<f64>) -> String {
    dollars.map_or_else(|| "-".into(), dsh_meter::dollars)
}
