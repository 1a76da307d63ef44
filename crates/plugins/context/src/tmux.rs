use std::{io, process::Stdio, sync::Arc, time::Duration};

use dsh_agent::event::PreStep;
use dsh_runtime::{Ctx, Host, NoConfig, Plugin, Result, Service};
use tokio::{process::Command, time::timeout};

const FORMAT: &str = "#{pane_tty}\nThe user is in tmux: session #{session_name}, \
    window #{window_index} (#{window_name}#{?window_active,; active,}), \
    pane #{pane_index} (#{pane_id}#{?pane_active,; active,}), layout #{window_layout}";

/// Tells the model which tmux pane dsh runs in, when that changes.
pub(crate) struct TmuxContext;

impl Plugin for TmuxContext {
    const NAME: &'static str = "tmux-context";
    const INJECT: &'static [&'static str] = &[Host::NAME];
    type Config = NoConfig;

    async fn apply(ctx: Ctx, _: NoConfig) -> Result {
        let host = ctx.require::<Host>()?;
        if host.var("TMUX_PANE").is_none() {
            return Ok(());
        }
        ctx.around(move |event: PreStep, next| {
            let (host, agent, is_first) = (host.clone(), event.agent.clone(), event.at.step == 1);
            async move {
                let admission = next.run(event).await?;
                let place = if is_first && agent.is_root() {
                    locate(host).await
                } else {
                    None
                };
                Ok(admission.with(place.and_then(|place| agent.news(Self::NAME, place))))
            }
        })?;
        Ok(())
    }
}

/// Asks the user's own tmux, so this does not go through the world, which may be another machine.
async fn locate(host: Arc<Host>) -> Option<String> {
    let terminal = nix::unistd::ttyname(io::stderr()).ok()?;
    let mut tmux = Command::new("tmux");
    tmux.args([
        "-u",
        "display-message",
        "-p",
        "-t",
        host.var("TMUX_PANE")?,
        FORMAT,
    ]);
    tmux.env_clear()
        .env("TMUX", host.var("TMUX")?)
        .env("PATH", host.var("PATH")?)
        .current_dir("/");
    let output = timeout(
        Duration::from_millis(500),
        tmux.stdin(Stdio::null()).kill_on_drop(true).output(),
    )
    .await
    .ok()?
    .ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let (pane_terminal, place) = text.trim_end().split_once('\n')?;
    // The variable is inherited by editors and other terminals that a pane starts.
    (terminal.as_os_str() == pane_terminal).then(|| place.into())
}
