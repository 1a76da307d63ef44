use std::{fs, path::PathBuf, sync::Arc};

use dsh_llm::{Block, Chunk, Message, Role, Source, ToolCall};
use dsh_runtime::Root;
use dsh_session::{record::*, *};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    codec::{Encoder, Line},
    error::StoreError,
    journal::FileJournal,
    recovery::{Recovered, recover},
};

const AT: Step = Step { turn: 1, step: 1 };

fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut encoder = Encoder::default();
    entries
        .iter()
        .for_each(|entry| encoder.push(entry).unwrap());
    encoder.end_run().unwrap();
    encoder.lines
}

fn entry(seq: usize, time: i64, data: Arc<dyn Payload>) -> Entry {
    Entry::new(seq as u64, time, data)
}

/// Few kinds, so that runs form.
fn payload((kind, index, text): (u8, u32, String)) -> Arc<dyn Payload> {
    let call = |id: &str, name: Option<&str>| Chunk::ToolCallDelta {
        index: 0,
        id: id.into(),
        name: name.map(Into::into),
        arguments_delta: text.clone(),
    };
    let chunk = match kind {
        0 => return Arc::new(UserMessage(Message::human(text))),
        1 => {
            let data = serde_json::value::to_raw_value(&[&text]).unwrap();
            return Arc::new(Foreign {
                kind: format!("script/{text}"),
                data,
            });
        }
        2 => call("other", None),
        3..6 => call("c1", Some("bash")),
        6..9 => Chunk::ReasoningDelta { index: 0, text },
        _ => Chunk::TextDelta { index, text },
    };
    Arc::new(AssistantChunk { at: AT, chunk })
}

/// Does one kind of harm at a place, with a second choice for what goes there.
fn mangle(
    mut log: Vec<u8>,
    (kind, at, with): (u8, prop::sample::Index, prop::sample::Index),
) -> Vec<u8> {
    const NUMBERS: [&str; 6] = ["0", "7", "-1", "4294967295", "18446744073709551615", "null"];
    let mut lines = Vec::from_iter(log.split_inclusive(|byte| *byte == b'\n'));
    let (line, other) = (at.index(lines.len()), with.index(lines.len()));
    match kind {
        0 => _ = lines.remove(line),
        1 => lines.insert(line, lines[other]),
        2 => lines.swap(line, other),
        3 => {
            *at.get_mut(&mut log) = with.index(256) as u8;
            return log;
        }
        _ => {
            let digits = Vec::from_iter((0..log.len()).filter(|&at| log[at].is_ascii_digit()));
            let digit = *at.get(&digits);
            log.splice(digit..=digit, with.get(&NUMBERS).bytes());
            return log;
        }
    }
    lines.concat()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn entries_come_back_as_they_were_whatever_the_clock_does(
        runs in prop::collection::vec(((0..12_u8, 0..2_u32, any::<String>()), prop::collection::vec(any::<i64>(), 1..6)), 0..20),
    ) {
        let timed = runs.into_iter().flat_map(|(data, times)| times.into_iter().map(move |time| (time, payload(data.clone()))));
        let entries = Vec::from_iter(timed.enumerate().map(|(seq, (time, data))| entry(seq, time, data)));
        let (vocabulary, mut decoded) = (Vocabulary::default(), Vec::new());
        for line in String::from_utf8(encode(&entries)).unwrap().lines() {
            serde_json::from_str::<Line>(line).unwrap().decode(&vocabulary, &mut decoded).unwrap().unwrap();
        }
        let unpacked = |entries: &[Entry]| Vec::from_iter(entries.chunks(1).map(encode));
        prop_assert_eq!(unpacked(&decoded), unpacked(&entries));
    }

    #[test]
    fn a_mangled_log_opens_or_is_refused_and_loses_no_byte(
        harms in prop::collection::vec((0..6_u8, any::<prop::sample::Index>(), any::<prop::sample::Index>()), 1..4),
    ) {
        let log = Log::new();
        let mangled = harms.into_iter().fold(log.whole.clone().into_bytes(), mangle);
        let opened = log.open_as(&mangled).map(|recovered| recovered.reader.history.next_seq());
        let left = fs::read(&log.path).unwrap();
        let lost = mangled.strip_prefix(&left[..]).expect("opening rewrote the log");
        let [kept, lost] = [&log.set_aside()[..], lost].map(|bytes| bytes.trim_ascii().escape_ascii().to_string());
        prop_assert!(kept.contains(&lost));
        prop_assert_eq!(opened.ok(), log.open().ok().map(|again| again.reader.history.next_seq()));
    }
}

/// A log on disk, of one turn with two calls.
struct Log {
    whole: String,
    path: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Log {
    fn new() -> Self {
        let call = |id: &str| ToolCall {
            id: id.into(),
            name: "bash".into(),
            arguments: "{}".into(),
        };
        let message = Message::new(
            Role::Assistant,
            ["a", "b"].map(|id| Block::ToolCall(call(id))).into(),
            Source::User,
        );
        let mut records: Vec<Arc<dyn Payload>> = vec![
            Arc::new(TurnStart { turn: 1 }),
            Arc::new(StepStart(AT)),
            Arc::new(UserMessage(Message::human("合计"))),
        ];
        records.extend(["x", "y", "z"].map(|text| {
            Arc::new(AssistantChunk {
                at: AT,
                chunk: Chunk::TextDelta {
                    index: 0,
                    text: text.into(),
                },
            }) as _
        }));
        records.push(Arc::new(AssistantMessage {
            at: AT,
            message,
            usage: None,
            interrupted: false,
        }));
        for ToolCall {
            id,
            name,
            arguments,
        } in ["a", "b"].map(call)
        {
            records.push(Arc::new(ToolCalled {
                at: AT,
                call_id: id.clone(),
                name,
                arguments,
            }));
            records.push(Arc::new(ToolResult::new(
                AT,
                id,
                vec![Block::text("ok")],
                None,
            )));
        }
        records.extend([
            Arc::new(StepEnd(AT)) as _,
            Arc::new(TurnEnd {
                turn: 1,
                reason: Ending::Completed,
            }) as _,
        ]);
        let entries = Vec::from_iter(
            records
                .into_iter()
                .enumerate()
                .map(|(seq, data)| entry(seq, 0, data)),
        );
        let header = serde_json::to_string(&SessionHeader::new("/work".into())).unwrap();
        // Thousands of syncs are quick only in memory.
        let scratch = tempfile::tempdir_in("/dev/shm")
            .or_else(|_| tempfile::tempdir())
            .unwrap();
        Self {
            whole: format!("{header}\n{}", String::from_utf8(encode(&entries)).unwrap()),
            path: scratch.path().join("session.jsonl"),
            _scratch: scratch,
        }
    }

    fn open(&self) -> Result<Recovered, StoreError> {
        recover(&"id".into(), &self.path, &Arc::default())
    }

    fn open_as(&self, bytes: impl AsRef<[u8]>) -> Result<Recovered, StoreError> {
        fs::write(&self.path, bytes).unwrap();
        self.open()
    }

    /// Goes on with it, as a resume does.
    async fn resume(
        &self,
        root: &Root,
        Recovered {
            reader,
            file,
            length,
            ..
        }: Recovered,
    ) {
        let journal = FileJournal::resume(
            root.ctx(),
            self.path.clone(),
            &reader.header,
            file,
            length,
            None,
        );
        let opened = Opened {
            header: reader.header,
            history: reader.history,
            journal: Some(Box::new(journal)),
        };
        Session::start(root.ctx(), opened)
            .unwrap()
            .flush(Durability::Written)
            .await
            .unwrap();
    }

    /// Takes away what was set aside.
    fn set_aside(&self) -> Vec<u8> {
        let files = fs::read_dir(self.path.parent().unwrap())
            .unwrap()
            .map(|file| file.unwrap().path());
        let copies = files.filter(|file| file.to_string_lossy().contains("set-aside"));
        copies
            .flat_map(|file| {
                fs::read(&file)
                    .inspect(|_| fs::remove_file(&file).unwrap())
                    .unwrap()
            })
            .collect()
    }

    fn with_line(&self, number: usize, change: impl Fn(&str) -> String) -> String {
        let lines = self.whole.split_inclusive('\n').enumerate();
        lines
            .map(|(index, line)| {
                if index + 1 == number {
                    change(line)
                } else {
                    line.into()
                }
            })
            .collect()
    }
}

#[tokio::test]
async fn a_log_cut_at_any_byte_loads_balanced_and_loses_nothing() {
    let (log, root) = (Log::new(), Root::default());
    let header = log.whole.find('\n').unwrap();
    for length in 0..=log.whole.len() {
        let cut = &log.whole.as_bytes()[..length];
        let first = match log.open_as(cut) {
            Err(StoreError::NoHeader(_)) if length < header => continue,
            first => first.unwrap(),
        };
        assert!(first.reader.damage.is_none());
        let kept = [&cut[..first.reader.end as usize], &log.set_aside()].concat();
        assert_eq!(kept, cut);
        log.resume(&root, first).await;
        let repaired = fs::read(&log.path).unwrap();

        let second = log.open().unwrap();
        let history = &second.reader.history;
        let messages = Vec::from_iter(history.fold::<Surface>().messages());
        let results = messages
            .iter()
            .filter(|message| matches!(message.source, Source::Tool { .. }));
        assert_eq!(
            results.count(),
            messages.iter().flat_map(|message| message.calls()).count(),
            "cut at {length}"
        );
        assert!(
            !history.fold::<Turns>().open && second.notes.is_empty(),
            "cut at {length}"
        );
        log.resume(&root, second).await;
        assert_eq!(
            fs::read(&log.path).unwrap(),
            repaired,
            "a second repair after a cut at {length}"
        );
    }
}

#[test]
fn a_run_of_deltas_shares_a_line() {
    let line = r#"{"type":"text-chunks","seq0":3,"time0":0,"data":{"turn":1,"step":1,"index":0,"dt":[0,0],"texts":["x","y","z"]}}"#;
    assert_eq!(Log::new().whole.lines().nth(4), Some(line));
}

#[test]
fn junk_that_cost_no_event_is_set_aside_and_reported_once() {
    let log = Log::new();
    let junked = log.with_line(4, |line| format!("{line}{line}not json\n"));
    let first = log.open_as(&junked).unwrap();
    assert_eq!(
        (first.reader.history.next_seq(), first.notes.len()),
        (13, 1)
    );
    drop(first);
    assert_eq!(log.open().unwrap().notes, [""; 0]);
    assert!(log.set_aside().ends_with(b"}\nnot json\n"));
    assert_eq!(fs::read_to_string(&log.path).unwrap(), junked);
}

#[test]
fn junk_with_blank_lines_in_it_is_set_aside_as_one_piece() {
    let log = Log::new();
    let junked = log.with_line(4, |line| line.to_owned() + &"junk\n\n".repeat(100));
    assert_eq!(log.open_as(junked).unwrap().notes.len(), 1);
}

#[test]
fn a_log_of_many_batches_reads_in_order_wherever_it_ends() {
    let log = Log::new();
    let said = |seq: usize| {
        let message = Message::human("é\n".repeat(seq * seq % 3001));
        entry(seq, 0, Arc::new(UserMessage(message)))
    };
    let whole = [
        log.whole.as_bytes(),
        &encode(&Vec::from_iter((13..200).map(said))),
    ]
    .concat();
    let first_batch = log.whole.find('\n').unwrap() + 1 + (64 << 10);
    let ends = (first_batch - 1..=first_batch + 1).chain((100_000..whole.len()).step_by(77_777));
    for end in ends.chain([whole.len()]) {
        let kept = whole[..end]
            .iter()
            .rposition(|byte| *byte == b'\n')
            .unwrap()
            + 1;
        let later_lines = whole[log.whole.len()..kept]
            .iter()
            .filter(|byte| **byte == b'\n');
        let Recovered { reader, length, .. } = log.open_as(&whole[..end]).unwrap();
        assert_eq!(
            (reader.history.next_seq(), length),
            (13 + later_lines.count() as u64, kept as u64)
        );
    }
}

#[test]
fn a_line_with_no_end_stops_the_load() {
    let log = Log::new();
    drop(log.open_as(&log.whole));
    let file = fs::File::options().write(true).open(&log.path).unwrap();
    file.set_len(4 << 30).unwrap();
    let damage = log.open().unwrap().reader.damage.unwrap();
    assert!(damage.to_string().contains("256 MiB"));
}

#[test]
fn a_log_that_an_editor_saved_reads_like_a_clean_one() {
    let log = Log::new();
    let saved = log
        .open_as(format!("\u{feff}{}", log.whole.replace('\n', "\r\n\r\n")))
        .unwrap();
    assert_eq!(
        (saved.reader.history.next_seq(), saved.notes.len()),
        (13, 0)
    );
}

#[test]
fn lost_events_stop_the_load_and_leave_the_file_alone() {
    let log = Log::new();
    let check = |text: String, reason: &str| {
        let damage = log
            .open_as(&text)
            .unwrap()
            .reader
            .damage
            .unwrap()
            .to_string();
        assert!(damage.contains(reason), "{damage}");
        assert_eq!(fs::read_to_string(&log.path).unwrap(), text);
    };
    check(
        log.with_line(5, |_| "junk\n".into()),
        "line 6 (events 3 to 5 are missing)",
    );
    check(
        log.with_line(3, |line| line.replace(r#""step":1"#, r#""step":"one""#)),
        "event 1 is malformed",
    );
    check(
        log.with_line(3, |line| line.replace(r#""step":1"#, r#""step":2"#)),
        "steps count from 1",
    );
}

#[test]
fn a_second_writer_is_refused_until_the_first_lets_go() {
    let log = Log::new();
    let first = log.open_as(&log.whole).unwrap();
    assert!(matches!(log.open(), Err(StoreError::Locked(_))));
    drop(first);
    assert!(log.open().is_ok());
}

#[tokio::test]
async fn what_a_failed_flush_held_is_stored_by_the_next() {
    let (log, root) = (Log::new(), Root::default());
    let (folder, header) = (
        log.path.with_file_name("id"),
        SessionHeader::new("/work".into()),
    );
    let journal = FileJournal::begin(root.ctx(), folder.join("session.jsonl"), &header);
    journal.write(&entry(0, 0, Arc::new(TurnStart { turn: 1 })));
    fs::write(&folder, "in the way").unwrap();
    assert!(journal.flush(Durability::Synced).await.is_err());
    fs::remove_file(&folder).unwrap();
    journal.flush(Durability::Synced).await.unwrap();
    assert_eq!(
        fs::read_to_string(journal.path()).unwrap().lines().count(),
        2
    );
}

#[tokio::test]
async fn an_event_too_deep_to_read_back_is_refused() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Nest(serde_json::Value);
    impl Record for Nest {
        const TYPE: &'static str = "test/nest";
        const IGNORABLE: bool = true;
    }
    let root = Root::default();
    let opened = Opened {
        header: SessionHeader::new("/work".into()),
        history: History::new(Arc::default()),
        journal: None,
    };
    let session = Session::start(root.ctx(), opened).unwrap();
    let nest =
        |depth| Nest((0..depth).fold(1.into(), |inner, _| serde_json::Value::Array(vec![inner])));
    assert!(session.append(nest(127)).is_ok());
    assert!(matches!(
        session.append(nest(128)),
        Err(LogError::TooDeep(_))
    ));
}
