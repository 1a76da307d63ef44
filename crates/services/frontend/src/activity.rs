//! Tool calls as front ends report them, whether the model made them or a script did.

use std::borrow::Cow;

use dsh_llm::{Block, CallId};
use dsh_session::{
    Entry, SurfaceOp, View,
    record::{ToolCalled, ToolResult},
};
use dsh_tools::{SubCalled, SubResult};

/// The start or the end of a tool call.
pub enum Activity<'a> {
    Called {
        id: &'a CallId,
        /// The call whose script made this one, or in whose place it runs.
        parent: Option<&'a CallId>,
        name: &'a str,
        /// As the model sent them, so possibly not JSON.
        arguments: Cow<'a, str>,
    },
    Finished {
        id: &'a CallId,
        failed: bool,
        content: &'a [Block],
        view: Option<&'a View>,
    },
}

impl<'a> Activity<'a> {
    /// What an entry says of a call. A result that only replaces an older one says nothing new.
    pub fn of(entry: &'a Entry) -> Option<Self> {
        if let Some(ToolCalled {
            call_id,
            name,
            arguments,
            ..
        }) = entry.get()
        {
            Some(Self::Called {
                id: call_id,
                parent: None,
                name,
                arguments: arguments.into(),
            })
        } else if let Some(SubCalled {
            parent_call_id,
            sub_call_id,
            name,
            arguments,
        }) = entry.get()
        {
            Some(Self::Called {
                id: sub_call_id,
                parent: Some(parent_call_id),
                name,
                arguments: arguments.to_string().into(),
            })
        } else if let Some(SubResult {
            sub_call_id,
            is_error,
            content,
            view,
        }) = entry.get()
        {
            Some(Self::Finished {
                id: sub_call_id,
                failed: *is_error,
                content,
                view: view.as_ref(),
            })
        } else {
            let result = entry
                .get::<ToolResult>()
                .filter(|_| entry.surface_op == Some(SurfaceOp::Append))?;
            let (id, content) = result.parts()?;
            Some(Self::Finished {
                id,
                failed: result.error.is_some(),
                content,
                view: result.view.as_ref(),
            })
        }
    }
}
