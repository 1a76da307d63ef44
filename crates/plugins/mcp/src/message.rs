//! The limits on one message from a server, on any transport.

use serde::Deserialize;
use serde_json::json;

pub const MAX_BYTES: usize = 16 << 20;

/// The message to pass on in place of one with too many values: an error for the call that waits.
pub fn stand_in(message: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Head {
        id: u64,
        method: Option<String>,
    }

    let why = dsh_json::check(message).err()?;
    let message = match serde_json::from_slice(message) {
        Ok(Head { id, method: None }) => {
            let message = format!("its answer is too large to read: {why}");
            let error =
                json!({ "code": rmcp::model::ErrorCode::INTERNAL_ERROR, "message": message });
            json!({ "jsonrpc": "2.0", "id": id, "error": error })
        }
        _ => json!({ "jsonrpc": "2.0", "method": "notifications/dropped" }),
    };
    Some(message.to_string())
}
