use dsh_support::{Desk, Reply, json};

use super::{CHAT, MESSAGES, desk, on_each_wire, sent};

/// Writes a GIF whose canvas has this size.
fn put_picture(desk: &Desk, name: &str, width: u16, height: u16) -> std::path::PathBuf {
    let frame = b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    desk.put(
        name,
        [
            b"GIF89a",
            &width.to_le_bytes()[..],
            &height.to_le_bytes(),
            frame,
        ]
        .concat(),
    )
}

fn look(name: &str) -> Reply {
    Reply::call("read_image", json!({"file_path": name}))
}

/// The PNGs in the last request, by their signature in base64.
fn pictures_sent(desk: &Desk) -> usize {
    sent(desk).matches("iVBORw0KGgo").count()
}

#[test]
fn pictures_from_parallel_calls_reach_the_model_after_both_results() {
    on_each_wire(|desk, model| {
        put_picture(desk, "a.gif", 3, 2);
        put_picture(desk, "b.gif", 4000, 4);
        let results = desk.play_with(
            &["--model", model],
            [look("a.gif").and_call("read_image", json!({"file_path": "b.gif"}))],
        );
        assert!(
            results[0].contains("<type>image</type>")
                && results[1].contains("2000x2 px")
                && results[1].contains("from 4000x4")
        );
        assert_eq!(pictures_sent(desk), 2);
        let last = desk.model.last();
        let tail = last.messages().last().unwrap();
        let picture = match model {
            CHAT => &tail["content"][3]["image_url"]["url"],
            MESSAGES => &tail["content"][1]["content"][1]["source"]["data"],
            _ => &tail["output"][1]["image_url"],
        };
        assert!(picture.is_string(), "{tail}");
        assert!(!desk.read(desk.log_path()).contains("iVBORw0KGgo"));
    });
}

#[test]
fn a_humans_pictures_outlive_their_files_and_follow_a_fork() {
    let desk = desk();
    put_picture(&desk, "flag.gif", 1, 1);
    put_picture(&desk, "mention.gif", 2, 1);
    let pasted = put_picture(&desk, "my shot.gif", 3, 1);
    desk.run(&[
        "--image",
        "flag.gif",
        "-p",
        &format!(
            "Compare @mention.gif, @absent.png and '{}'",
            pasted.display()
        ),
    ])
    .ok();
    assert_eq!(pictures_sent(&desk), 3);
    desk.sh("rm *.gif");
    desk.play_with(&["-c", "--model", "deepseek-v4-pro"], []);
    assert_eq!(
        (
            pictures_sent(&desk),
            sent(&desk).matches("this model takes no images").count()
        ),
        (0, 3)
    );
    desk.play_with(&["--fork", &desk.session_id()], []);
    assert_eq!(pictures_sent(&desk), 3);
}

#[test]
fn old_pictures_give_way_in_steps() {
    let desk = desk();
    put_picture(&desk, "a.gif", 1, 1);
    let many = |count| {
        (0..count).fold(Reply::text(""), |reply, _| {
            reply.and_call("read_image", json!({"file_path": "a.gif"}))
        })
    };
    desk.play([many(16)]);
    assert_eq!(pictures_sent(&desk), 16);
    desk.play_with(&["-c"], [many(1)]);
    assert_eq!(pictures_sent(&desk), 9);
}

#[test]
fn a_picture_that_cannot_be_used_is_refused_with_the_reason() {
    let desk = desk();
    put_picture(&desk, "huge.gif", 10_000, 10_000);
    desk.put("text.png", "not a picture");
    let results = desk.play([look("huge.gif"), look("text.png"), look("none.png")]);
    for (result, reason) in
        results
            .iter()
            .zip(["over 64 megapixels", "not a readable PNG", "does not exist"])
    {
        assert!(
            result.starts_with("Error") && result.contains(reason),
            "{result}"
        );
    }
    desk.run(&["--image", "huge.gif", "-p", "Go."])
        .exits(1)
        .warns("over 64 megapixels");
    desk.run(&["--image", "none.png", "-p", "Go."])
        .exits(1)
        .warns("no such file");
    assert_eq!(desk.model.requests().len(), 4);
}

#[test]
fn a_message_about_a_broken_picture_is_still_sent() {
    let desk = desk();
    let broken = desk.put("logo.png", "not a picture");
    desk.run(&["-p", &format!("Why is {} blank?", broken.display())])
        .ok()
        .warns("not a readable PNG");
    desk.run(&["-p", "Look at @logo.png"])
        .exits(1)
        .warns("not a readable PNG");
}

#[test]
fn a_picture_and_its_context_share_one_message_on_a_plain_chat_server() {
    let desk = desk();
    desk.config("- id: llm-lmstudio\n  config: { defaults: { images: true } }");
    put_picture(&desk, "a.gif", 1, 1);
    desk.play_with(&["--model", "lmstudio/m", "--image", "a.gif"], []);
    let last = desk.model.last();
    let [_system, user] = last.messages() else {
        panic!("{last:?}")
    };
    assert!(user["content"][0]["text"] == "Go." && user["content"][1]["type"] == "image_url");
    assert!(last.said().contains("\nTime: "));
}

#[cfg(target_os = "linux")]
#[test]
fn the_image_flag_names_a_file_on_this_machine_and_a_mention_one_in_the_world() {
    let (near, far) = (desk(), desk());
    put_picture(&near, "near.gif", 1, 1);
    put_picture(&far, "far.gif", 2, 1);
    near.config(&format!(
        "- id: world-remote\n  config: {{ program: {} }}",
        far.program.display()
    ));
    let target = format!("env -C {} HOME={}", far.work.display(), far.home.display());
    near.run(&[
        "--remote",
        &target,
        "--image",
        "near.gif",
        "-p",
        "Compare @far.gif",
    ])
    .ok();
    assert_eq!(pictures_sent(&near), 2);
}
