use std::sync::Arc;

use dsh_agent::Agents;
use dsh_llm::{Failure, Purpose, Request, code};
use dsh_session::{History, Requests, Surface, Turns};

/// Refuses a step's request unless it is exactly what the log says. It runs on every request.
pub(crate) fn check(agents: &Agents, request: &Request) -> Result<(), Failure> {
    if request.purpose != Purpose::Step {
        return Ok(());
    }
    let fault = match request.session.as_ref().and_then(|id| agents.get(id)) {
        Some(agent) => agent
            .session
            .history(|history| difference(history, request)),
        None => Some("the request names no live session"),
    };
    fault.map_or(Ok(()), |fault| {
        Err(Failure::new(
            code::INVARIANT,
            format!("agent-loop: log-reconstruction desync: {fault}"),
        ))
    })
}

fn difference(history: &History, request: &Request) -> Option<&'static str> {
    let mut logged = history.fold::<Surface>().messages();
    if history.fold::<Turns>().step().is_none() {
        Some("no step is open")
    } else if !history
        .fold::<Requests>()
        .header
        .as_ref()
        .is_some_and(|header| same(header, &request.header))
    {
        Some("the model settings, system prompt or tools are not those of the last header")
    } else if !request
        .messages
        .iter()
        .all(|sent| logged.next().is_some_and(|it| same(it, sent)))
        || logged.next().is_some()
    {
        Some("the messages are not those of the log")
    } else {
        None
    }
}

/// Identity settles almost every case, so the check reads no text.
fn same<T: PartialEq>(a: &Arc<T>, b: &Arc<T>) -> bool {
    Arc::ptr_eq(a, b) || a == b
}
