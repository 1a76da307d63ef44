//! `glob` and `grep`: ripgrep's walker and searcher, in process and on every core.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dsh_world::fs::{Found, FsError, Grep, Line, LineMatch};
use dsh_world::{Access, Right};
use globset::{GlobBuilder, GlobSet};
use grep_matcher::LineTerminator;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use ignore::{WalkBuilder, WalkState};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::target::{At, open_unless_link};
use super::{Cancellable, cut_line};

const VCS_FOLDERS: [&str; 6] = ["/.git", "/.svn", "/.hg", "/.bzr", "/.jj", "/.sl"];
/// A file with a longer line counts as unreadable.
const MAX_LINE_BYTES: usize = 64 << 20;
/// Compiled, rules can take 200 times their size.
const MAX_RULES_BYTES: u64 = 256 << 10;

/// The newest `limit` files that match `pattern`.
pub fn glob(
    access: &Access,
    path: &Path,
    pattern: &str,
    limit: usize,
    cancel: &CancellationToken,
) -> Result<Found<String>, FsError> {
    access.read(path)?.metadata().at(path)?;
    // Starting below the pattern's fixed folders is faster, and reaches into ignored ones.
    let split_before = |marks: &[char]| {
        let fixed = &pattern[..pattern.find(marks).unwrap_or(pattern.len())];
        pattern.split_at(fixed.rfind('/').map_or(0, |at| at + 1))
    };
    // Web frameworks name folders like `[id]`, so brackets are a class only if there is none.
    let (mut folders, mut rest) = split_before(&['*', '?', '{', '\\']);
    if !access
        .read(&path.join(folders))
        .is_ok_and(|real| real.is_dir())
    {
        (folders, rest) = split_before(&['*', '?', '{', '\\', '[']);
    }
    let filter = Filter::new(rest, !pattern.contains('/'))?;
    let start: PathBuf = path.join(folders).components().collect();
    let walk = match Walk::new(access, &start, Some(filter), cancel) {
        Err(FsError::NotFound(_)) => {
            return Ok(Found {
                items: Vec::new(),
                total: 0,
                unreadable: 0,
            });
        }
        walk => walk?,
    };

    let (newest, total) = (Mutex::new(BinaryHeap::new()), AtomicU64::new(0));
    let unreadable = walk.run(Dotfiles::Visit, || {
        |entry: &ignore::DirEntry| {
            let metadata = entry
                .path()
                .metadata()
                .ok()
                .filter(|metadata| metadata.is_file());
            if let Some(modified) = metadata.and_then(|metadata| metadata.modified().ok()) {
                total.fetch_add(1, Relaxed);
                let item = (Reverse(modified), walk.shown(entry.path()));
                let mut newest = newest.lock();
                newest.push(item);
                if newest.len() > limit {
                    newest.pop();
                }
            }
            Ok(())
        }
    });
    let items = newest
        .into_inner()
        .into_sorted_vec()
        .into_iter()
        .map(|(_, path)| path)
        .collect();
    Ok(Found {
        items,
        total: total.into_inner(),
        unreadable,
    })
}

/// The first `query.limit` matching lines, in order of path and line.
pub fn grep(
    access: &Access,
    path: &Path,
    query: &Grep,
    cancel: &CancellationToken,
) -> Result<Found<LineMatch>, FsError> {
    let matcher = RegexMatcherBuilder::new()
        .multi_line(true)
        .crlf(true)
        .build(&query.pattern);
    let matcher = matcher.map_err(|error| FsError::Pattern(error.to_string()))?;
    let filter = query.include.as_deref().map(|glob| {
        // The glob may start where `path` does, or below it.
        let whole = Path::new(glob.trim_start_matches("./"));
        let below = whole
            .strip_prefix(path.strip_prefix(".").unwrap_or(path))
            .ok();
        let below = below.filter(|_| glob.contains('/')).unwrap_or(whole);
        Filter::new(&below.to_string_lossy(), !glob.contains('/'))
    });
    let walk = Walk::new(access, path, filter.transpose()?, cancel)?;

    let names_dotfile = |part: &str| part.starts_with('.') && part != ".";
    let dotfiles = match &query.include {
        Some(glob) if glob.split('/').any(names_dotfile) => Dotfiles::Visit,
        _ => Dotfiles::Skip,
    };
    // A file that is asked for by name is searched whatever it holds: a log may have NUL bytes.
    let binary = if walk.real.is_file() {
        BinaryDetection::none()
    } else {
        BinaryDetection::quit(0)
    };

    let matches = Mutex::new(Matches::default());
    let unreadable = walk.run(dotfiles, || {
        let (matcher, matches, walk) = (matcher.clone(), &matches, &walk);
        let mut searcher = SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            .binary_detection(binary.clone())
            .heap_limit(Some(MAX_LINE_BYTES))
            .build();
        move |entry: &ignore::DirEntry| {
            if !entry.file_type().is_some_and(|kind| kind.is_file()) {
                return Ok(());
            }
            let (mut lines, mut count) = (Vec::new(), 0);
            let sink = sinks::Lossy(|number, text| {
                count += 1;
                if lines.len() < query.limit {
                    lines.push(cut_line(
                        number,
                        text.trim_end_matches(['\r', '\n']),
                        query.max_line_bytes,
                    ));
                }
                Ok(true)
            });
            let file = open_unless_link(entry.path())?;
            let searched = searcher.search_reader(&matcher, Cancellable(&file, cancel), sink);
            if count > 0 {
                let path = walk.shown(entry.path());
                matches.lock().add(path, lines, count, query.limit);
            }
            searched
        }
    });
    let Matches { files, total, .. } = matches.into_inner();
    let items = files.into_iter().flat_map(|(path, lines)| {
        lines.into_iter().map(move |line| LineMatch {
            path: path.clone(),
            line,
        })
    });
    Ok(Found {
        items: items.take(query.limit).collect(),
        total,
        unreadable,
    })
}

/// Keeps the files that sort first, so that the result does not depend on thread timing.
#[derive(Default)]
struct Matches {
    files: BTreeMap<String, Vec<Line>>,
    kept: usize,
    total: u64,
}

impl Matches {
    fn add(&mut self, path: String, lines: Vec<Line>, count: u64, limit: usize) {
        self.total += count;
        self.kept += lines.len();
        self.files.insert(path, lines);
        while let Some(last) = self.files.last_entry()
            && self.kept - last.get().len() >= limit
        {
            self.kept -= last.remove().len();
        }
    }
}

/// A glob, for either a file's name or its path below the start of the walk.
#[derive(Clone)]
struct Filter {
    /// A set of one, because a set matches patterns such as `*.rs` without a regex.
    glob: GlobSet,
    name_only: bool,
}

impl Filter {
    fn new(pattern: &str, name_only: bool) -> Result<Self, FsError> {
        let build = |pattern: &str| {
            GlobBuilder::new(pattern)
                .literal_separator(true)
                .empty_alternates(true)
                .build()
        };
        let glob = build(pattern).and_then(|plain| {
            // Every name fits the prefix, and with it the set sees that only the extension counts.
            let is_extension = name_only && pattern.starts_with("*.");
            GlobSet::new([if is_extension {
                build(&format!("**/{pattern}"))?
            } else {
                plain
            }])
        });
        let glob = glob.map_err(|error| FsError::Pattern(error.to_string()))?;
        Ok(Self { glob, name_only })
    }

    fn matches(&self, start: &Path, entry: &ignore::DirEntry) -> bool {
        if self.name_only || entry.depth() == 0 {
            return self.glob.is_match(entry.file_name());
        }
        let below = entry.path().strip_prefix(start);
        below.is_ok_and(|below| self.glob.is_match(below))
    }
}

fn is_folder(entry: &ignore::DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

#[derive(PartialEq)]
enum Dotfiles {
    Visit,
    Skip,
}

struct Walk<'a> {
    asked: &'a Path,
    real: PathBuf,
    /// Asked about every entry, if it may hide any. Nearly always it cannot.
    access: Option<&'a Access>,
    filter: Option<Filter>,
    cancel: &'a CancellationToken,
}

impl<'a> Walk<'a> {
    fn new(
        access: &'a Access,
        asked: &'a Path,
        filter: Option<Filter>,
        cancel: &'a CancellationToken,
    ) -> Result<Self, FsError> {
        let real = access.read(asked)?;
        real.metadata().at(asked)?;
        let hidden = access
            .layers()
            .iter()
            .filter(|layer| layer.right == Right::Hidden);
        let mut hidden = hidden
            .map(|layer| layer.path.as_path())
            .chain([Path::new("/proc")]);
        let access = hidden.any(|path| path.starts_with(&real)).then_some(access);
        Ok(Self {
            asked,
            real,
            access,
            filter,
            cancel,
        })
    }

    /// Gives every file to one of several visitors, and returns how many could not be read.
    fn run<V>(&self, dotfiles: Dotfiles, mut visitor: impl FnMut() -> V) -> u64
    where
        V: FnMut(&ignore::DirEntry) -> std::io::Result<()> + Send,
    {
        // Outside a repository `.gitignore` still counts; inside one, those above it must not.
        let in_repository = self
            .real
            .ancestors()
            .any(|folder| folder.join(".git").exists());
        let use_rules = !self.real.ancestors().any(has_endless_rules);
        let unreadable = &Arc::new(AtomicU64::new(0));
        let (skipped, filter, start) = (unreadable.clone(), self.filter.clone(), self.real.clone());
        let mut walker = WalkBuilder::new(&self.real);
        walker
            .hidden(dotfiles == Dotfiles::Skip)
            .require_git(in_repository)
            .ignore(use_rules)
            .git_ignore(use_rules)
            .git_exclude(use_rules)
            // What is dropped here is never queued for the threads.
            .filter_entry(move |entry| {
                if !is_folder(entry) {
                    return filter.as_ref().is_none_or(|it| it.matches(&start, entry));
                }
                let skip = has_endless_rules(entry.path());
                skipped.fetch_add(skip.into(), Relaxed);
                !skip
            });
        walker.build_parallel().run(|| {
            let mut visit = visitor();
            Box::new(move |entry| {
                let failed = match entry {
                    // Asking takes a lock that all threads share, so files do not.
                    Ok(entry) if is_folder(&entry) && self.cancel.is_cancelled() => {
                        return WalkState::Quit;
                    }
                    Ok(entry) if self.excludes(&entry) => return WalkState::Skip,
                    Ok(entry) => self.wants(&entry) && visit(&entry).is_err(),
                    Err(error) => error.is_io(),
                };
                if failed {
                    unreadable.fetch_add(1, Relaxed);
                }
                WalkState::Continue
            })
        });
        unreadable.load(Relaxed)
    }

    fn excludes(&self, entry: &ignore::DirEntry) -> bool {
        let path = entry.path().as_os_str().as_encoded_bytes();
        let vcs = entry.depth() > 0
            && VCS_FOLDERS
                .iter()
                .any(|name| path.ends_with(name.as_bytes()));
        vcs || self.access.is_some_and(|access| access.hides(entry.path()))
    }

    /// The walker filters all but the path that it starts at.
    fn wants(&self, entry: &ignore::DirEntry) -> bool {
        let filter = self.filter.as_ref().filter(|_| entry.depth() == 0);
        !is_folder(entry) && filter.is_none_or(|it| it.matches(&self.real, entry))
    }

    fn shown(&self, path: &Path) -> String {
        let mut shown = self.asked.to_owned();
        shown.extend(path.strip_prefix(&self.real).unwrap_or(path));
        shown.to_string_lossy().into_owned()
    }
}

/// The walker reads an ignore file to its end, and a clone's may be a link to `/dev/zero`.
fn has_endless_rules(folder: &Path) -> bool {
    [".gitignore", ".ignore", ".git/info/exclude"]
        .into_iter()
        .filter_map(|name| folder.join(name).metadata().ok())
        .any(|about| !about.is_dir() && (!about.is_file() || about.len() > MAX_RULES_BYTES))
}
