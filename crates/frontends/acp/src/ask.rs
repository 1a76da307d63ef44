//! Puts approvals and multiple-choice questions to the user, as `session/request_permission`.

use std::sync::Arc;

use agent_client_protocol::v1::schema::{
    self as wire, PermissionOption, PermissionOptionKind, SessionUpdate,
};
use dsh_agent::Agent;
use dsh_interaction::{Approval, ApprovalRequest, Asking, Question, Response};
use dsh_llm::MessageId;
use dsh_runtime::Result;

use crate::update::Updates;

const ALLOW: &str = "allow-once";

/// Answers this agent's requests until it ends.
pub fn answer_for(agent: &Agent, updates: &Arc<Updates>) -> Result {
    let approver = updates.clone();
    agent
        .ctx
        .around(move |request: ApprovalRequest, _| approve(approver.clone(), request))?;
    let asker = updates.clone();
    agent.ctx.around(move |asking: Asking, next| {
        let asker = asker.clone();
        async move {
            // The protocol has buttons, but no field for free text.
            if asking
                .questions
                .iter()
                .any(|question| question.options.is_empty())
            {
                return next.run(asking).await;
            }
            let mut responses = Vec::new();
            for question in asking.questions {
                let Some(response) = ask(&asker, question).await? else {
                    return Ok(None);
                };
                responses.push(response);
            }
            Ok(Some(responses))
        }
    })?;
    Ok(())
}

async fn approve(updates: Arc<Updates>, request: ApprovalRequest) -> Result<Approval> {
    let mut fields = request
        .call_id
        .as_ref()
        .and_then(|id| updates.running(id))
        .unwrap_or_default();
    fields.title.get_or_insert(request.tool_name);
    fields
        .content
        .get_or_insert_default()
        .insert(0, dsh_text::reveal(&request.reason).into());
    let id = request
        .call_id
        .map_or_else(|| MessageId::fresh().to_string(), |id| id.to_string());
    let options = vec![
        PermissionOption::new(ALLOW, "Allow once", PermissionOptionKind::AllowOnce),
        PermissionOption::new("reject-once", "Reject", PermissionOptionKind::RejectOnce),
    ];
    let chosen = choose(&updates, wire::ToolCallUpdate::new(id, fields), options).await?;
    Ok(match chosen.as_deref() {
        Some(ALLOW) => Approval::AllowedOnce,
        Some(_) => Approval::Rejected,
        None => Approval::Cancelled,
    })
}

/// A question is shown as a call of its own, with a button for each option.
async fn ask(updates: &Updates, question: Question) -> Result<Option<Response>> {
    let described = question.options.iter().filter_map(|it| {
        Some(format!(
            "- **{}**: {}\n",
            it.label,
            it.description.as_ref()?
        ))
    });
    let content = [question.detail.unwrap_or_default(), described.collect()]
        .into_iter()
        .filter(|text| !text.is_empty());
    let call = wire::ToolCall::new(MessageId::fresh().to_string(), question.question)
        .content(content.map(Into::into).collect());
    let id = call.tool_call_id.clone();
    updates.send(SessionUpdate::ToolCall(call.clone()));

    let options = question.options.iter().map(|it| {
        PermissionOption::new(it.label.clone(), &it.label, PermissionOptionKind::AllowOnce)
    });
    let dismiss =
        PermissionOption::new(id.to_string(), "Dismiss", PermissionOptionKind::RejectOnce);
    let chosen = choose(updates, call.into(), options.chain([dismiss]).collect()).await?;
    let done = wire::ToolCallUpdateFields::new().status(wire::ToolCallStatus::Completed);
    updates.send(SessionUpdate::ToolCallUpdate(wire::ToolCallUpdate::new(
        id, done,
    )));
    let label = chosen.filter(|chosen| question.options.iter().any(|it| it.label == *chosen));
    Ok(label.map(|label| Response {
        id: question.id,
        selected: vec![label],
        custom: None,
    }))
}

/// The id of the option that the user picked.
async fn choose(
    updates: &Updates,
    call: wire::ToolCallUpdate,
    options: Vec<PermissionOption>,
) -> Result<Option<String>> {
    let request = wire::RequestPermissionRequest::new(updates.id.clone(), call, options);
    let response = updates.client.send_request(request).block_task().await?;
    Ok(match response.outcome {
        wire::RequestPermissionOutcome::Selected(selected) => Some(selected.option_id.to_string()),
        _ => None,
    })
}
