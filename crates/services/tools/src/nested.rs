//! Calls that another call makes, as a script does, or that run in its place. They are logged for
//! people; the model sees only the outer result.

use std::sync::Arc;

use dsh_llm::{Block, CallId};
use dsh_session::{LogError, Record, View};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Call, Output, Tools};

/// A nested call is about to run.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubCalled {
    pub parent_call_id: CallId,
    pub sub_call_id: CallId,
    pub name: String,
    pub arguments: Arc<Value>,
}

impl Record for SubCalled {
    const TYPE: &'static str = "tool/code-dispatch-start";
}

/// What a nested call gave.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubResult {
    pub sub_call_id: CallId,
    pub is_error: bool,
    pub content: Vec<Block>,
    #[serde(default, rename = "meta", skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
}

impl Record for SubResult {
    const TYPE: &'static str = "tool/code-dispatch";
}

/// The id of the call that runs in place of one that a hook changed.
pub fn substitute_id(of: &CallId) -> CallId {
    format!("{of}:changed").into()
}

impl Tools {
    /// Logs a nested call, takes it through the whole pipeline, and logs its result.
    pub async fn run_nested(
        self: &Arc<Self>,
        parent: &CallId,
        mut call: Call,
    ) -> Result<Output, LogError> {
        call.parent = Some(parent.clone());
        let (session, sub_call_id) = (call.agent.session.clone(), call.id.clone());
        session.append(SubCalled {
            parent_call_id: parent.clone(),
            sub_call_id: sub_call_id.clone(),
            name: call.name.clone(),
            arguments: call.arguments.clone(),
        })?;
        let output = self.run(call).await;
        session.append(SubResult {
            sub_call_id,
            is_error: output.error.is_some(),
            content: output.content.clone(),
            view: output.view.clone(),
        })?;
        Ok(output)
    }
}
