use std::fs;
use std::path::PathBuf;
use std::process::Command;

use dsh_world::snapshot::OnEdited;
use proptest::prelude::*;

use super::*;

struct Bench {
    machine: Machine,
    work: PathBuf,
    quota: Quota,
    _scratch: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        fs::create_dir(root.join("work")).unwrap();
        Self {
            machine: Machine::new(&root.join("home"), &root.join("dsh"), |_| None),
            work: root.join("work"),
            quota: Quota {
                file_bytes: 100_000,
                store_bytes: 1 << 30,
            },
            _scratch: scratch,
        }
    }

    /// Runs a script, whose commands may fail, and takes a snapshot.
    fn after(&self, script: &str) -> SnapshotId {
        Command::new("bash")
            .args(["-c", script])
            .current_dir(&self.work)
            .output()
            .unwrap();
        take(
            &self.machine,
            &self.work,
            "owner",
            self.quota,
            &CancellationToken::new(),
        )
        .unwrap()
    }

    fn revert(&self, before: &SnapshotId, after: &SnapshotId, edited: OnEdited) -> Reverted {
        let span = Span {
            before: before.clone(),
            after: after.clone(),
        };
        revert(
            &self.machine,
            &self.work,
            &Revert {
                works: vec![span.into()],
                present: self.after(""),
                edited,
            },
        )
        .unwrap()
    }

    fn stored_bytes(&self) -> u64 {
        let objects = fs::read_dir(self.machine.dsh_home.join("snapshots/objects")).unwrap();
        objects
            .map(|object| store::footprint(object.unwrap().metadata().unwrap().len()))
            .sum()
    }
}

fn script() -> impl Strategy<Value = String> {
    let command =
        ("[ab](/[ab]){0,2}", "[ab](/[ab])?", 0..7).prop_map(|(path, other, action)| match action {
            0 => format!("mkdir -p {path}"),
            1 => format!("rm -rf {path}"),
            2 => format!("rm -rf {path}; ln -sT {other} {path}"),
            3 => format!("chmod 700 {path}"),
            4 => format!("mv -T {path} {other}"),
            _ => format!("mkdir -p $(dirname {path}); echo {other} >> {path}"),
        });
    prop::collection::vec(command, 0..6).prop_map(|commands| commands.join("\n"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::fs::seeded() })]

    #[test]
    fn any_change_can_be_undone_and_redone(first in script(), second in script()) {
        let bench = Bench::new();
        let (before, after) = (bench.after(&first), bench.after(&second));
        for (wanted, last) in [(&before, &after), (&after, &before)] {
            prop_assert_eq!(bench.revert(wanted, last, OnEdited::Stop).failed, [""; 0]);
            prop_assert_eq!(&bench.after(""), wanted);
        }
    }
}

#[test]
fn a_write_in_the_same_tick_is_seen_and_a_touch_is_not() {
    let bench = Bench::new();
    let first = bench.after("echo one > file");
    assert_eq!(bench.after("touch file"), first);
    assert_ne!(bench.after("echo two > file"), first);
}

#[test]
fn nothing_is_written_through_a_folder_that_became_a_link() {
    let bench = Bench::new();
    let (before, after) = (
        bench.after("mkdir src ../outside; echo a > src/file"),
        bench.after("rm src/file"),
    );
    bench.after("rmdir src; ln -s ../outside src");
    let report = bench.revert(&before, &after, OnEdited::Stop);
    assert_eq!(
        report.failed,
        ["src/file: a folder on its path has become a link"]
    );
    assert!(!bench.work.join("../outside/file").exists());
}

#[test]
fn what_was_not_saved_is_named_and_left_alone() {
    let bench = Bench::new();
    let before = bench.after("printf 'dist\\ndata\\nlocal\\n' > .gitignore; echo small > grows");
    let after = bench.after(
        "truncate -s 1G huge grows; mkdir -p dist data local build cache
         touch dist/a local/a build/a cache/CACHEDIR.TAG data/{1..1001}",
    );
    let report = bench.revert(&before, &after, OnEdited::Stop);
    assert_eq!(report.uncovered, ["cache", "data", "dist", "grows", "huge"]);
    assert_eq!(report.removed, ["build/a", "local/a"]);
}

#[test]
fn ignore_files_count_only_up_to_a_size_that_they_share() {
    let bench = Bench::new();
    let before = bench.after(
        "mkdir inner; seq -f '%g*' 4000 | tee .gitignore inner/.gitignore
         echo out >> .gitignore; echo dist >> inner/.gitignore",
    );
    let after = bench.after("mkdir inner/{out,dist}; touch inner/{out,dist}/a");
    let report = bench.revert(&before, &after, OnEdited::Stop);
    assert_eq!(report.uncovered, ["inner/out"]);
    assert_eq!(report.removed, ["inner/dist/a"]);
}

#[test]
fn a_file_is_not_replaced_while_its_saved_copy_is_damaged() {
    let bench = Bench::new();
    let (before, after) = (bench.after("echo old > a"), bench.after("echo new > a"));
    bench.after("printf '\\0\\0\\0\\0' > $(grep -lx new ../dsh/snapshots/objects/*)");
    bench.revert(&before, &after, OnEdited::Stop);
    bench.revert(&after, &before, OnEdited::Stop);
    assert_eq!(fs::read(bench.work.join("a")).unwrap(), b"new\n");
}

#[test]
fn f24_the_store_keeps_to_its_quota_and_to_the_newest_snapshots() {
    let mut bench = Bench::new();
    bench.quota.store_bytes = 400_000;
    let ids = Vec::from_iter((0..12).map(|_| {
        let id = bench.after("head -c 60000 /dev/urandom > a; head -c 99000 /dev/urandom > b");
        assert!(bench.stored_bytes() <= 400_000);
        id
    }));
    let since = |before: &SnapshotId| {
        compare(
            &bench.machine,
            &Span {
                before: before.clone(),
                after: ids[11].clone(),
            },
        )
    };
    assert!(since(&ids[0]).unwrap_err().to_string().contains("is gone"));
    assert_eq!(
        bench.revert(&ids[10], &ids[11], OnEdited::Stop).restored,
        ["a"]
    );

    forget(&bench.machine, &["owner".into()]).unwrap();
    assert_eq!(bench.stored_bytes(), 0);
}
