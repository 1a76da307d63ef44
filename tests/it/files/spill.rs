//! A long result of any tool.

use dsh_support::Reply;

use super::{read, saved};
use crate::desk;

#[test]
fn a_result_over_the_cap_is_spilled_and_can_be_read_back() {
    let desk = desk();
    desk.config("- id: spill-policy\n  config: { maxInlineBytes: 1000 }\n");
    let print = |bytes: usize| Reply::bash(format!("printf 'A%0{}dZ' 0", bytes - 2));
    let results = desk.play([print(1000), print(1001)]);
    assert!(results[0].len() == 1000 && results[0].ends_with('Z'));
    assert!(
        results[1].len() <= 1000
            && results[1].starts_with('A')
            && results[1].contains("Z\n\n(Omitted "),
        "{}",
        results[1]
    );
    let whole = saved(&results[1], "stored at: ");
    assert_eq!(whole.len(), 1001);
    let path = results[1]
        .split("stored at: ")
        .nth(1)
        .unwrap()
        .split(". Page")
        .next()
        .unwrap();
    assert!(desk.play([read(path)])[0].contains(&whole));

    desk.sh("rm -r $DSH_HOME/spill; touch $DSH_HOME/spill");
    assert_eq!(
        desk.play([print(1001)]),
        [whole],
        "what cannot be saved stays inline"
    );
}

#[test]
fn saving_a_result_removes_those_of_two_weeks_ago() {
    let desk = desk();
    desk.sh("mkdir -p $DSH_HOME/spill/p; cd $_; touch new; touch -t 200001010000 old");
    desk.play([Reply::bash("seq 20000")]);
    assert_eq!(desk.sh("ls $DSH_HOME/spill/p"), "new\n");
}
