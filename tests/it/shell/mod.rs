//! The tools that run commands.

mod bash;
mod jobs;
mod persistent;
mod terminals;

use std::fs;

use dsh_support::{Desk, Reply, Value, json};

fn bash(command: &str, mut more: Value) -> Reply {
    (more["command"], more["description"]) = (command.into(), "Run it".into());
    Reply::call("bash", more)
}

fn wait_for(job: &str) -> Reply {
    Reply::call("job_output", json!({"job_id": job, "wait": true}))
}

fn is_gone(desk: &Desk) -> bool {
    fs::File::open(desk.work.join("lock"))
        .unwrap()
        .try_lock()
        .is_ok()
}
