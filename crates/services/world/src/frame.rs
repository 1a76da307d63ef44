//! How messages travel over a pipe between two dsh processes: a length, then postcard.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest message.
const MAX_BYTES: usize = 64 << 20;
const HEADER: usize = size_of::<u32>();

/// The bytes to send for `message`.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let length = checked(frame.len() - HEADER)? as u32;
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

/// Takes the first message off `received`, if all of it has arrived.
pub fn take<T: DeserializeOwned>(received: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((header, rest)) = received.split_first_chunk::<HEADER>() else {
        return Ok(None);
    };
    let length = checked(u32::from_le_bytes(*header) as usize)?;
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    let message = postcard::from_bytes(body).map_err(io::Error::other)?;
    received.drain(..HEADER + length);
    Ok(Some(message))
}

fn checked(length: usize) -> io::Result<usize> {
    if length > MAX_BYTES {
        return Err(io::Error::other(format!(
            "a message is larger than {} MiB",
            MAX_BYTES >> 20
        )));
    }
    Ok(length)
}
