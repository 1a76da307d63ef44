//! The one way to read a small text file of the user's: config, keys, hooks, instructions.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use crate::{ConfigError, Origin};

/// Larger files are refused.
pub const MAX_TEXT_BYTES: u64 = 1 << 20;

/// A file that gives no text. It never quotes the file, which may hold keys.
#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct TextError {
    pub path: PathBuf,
    pub fault: TextFault,
}

/// What is wrong with a file, and the way out.
#[derive(Debug, thiserror::Error)]
pub enum TextFault {
    #[error("it cannot be read: {0}")]
    Io(io::Error),
    #[error("it is a folder, pipe or device; put a file in its place")]
    NotAFile,
    #[error("it is over 1 MiB; shorten it")]
    TooLarge,
    #[error("it is UTF-16 or binary; save it as UTF-8")]
    Utf16,
    #[error("line {0} is not UTF-8; save the file as UTF-8")]
    NotUtf8(usize),
}

impl TextFault {
    fn at(self, path: &Path) -> TextError {
        TextError {
            path: path.into(),
            fault: self,
        }
    }
}

impl From<TextError> for ConfigError {
    fn from(TextError { path, fault }: TextError) -> Self {
        Origin::of(&path.to_string_lossy()).error(fault)
    }
}

/// A file's text without its BOM, or `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, TextError> {
    let decode = |bytes: Vec<u8>| decode_text(path, &bytes).map(str::to_owned);
    read_bytes(path)?.map(decode).transpose()
}

/// A file's bytes, or `None` if there is no such file. It never waits on a pipe or a device.
pub fn read_bytes(path: &Path) -> Result<Option<Vec<u8>>, TextError> {
    // A link to `/dev/null` is the usual way to blank a file.
    let is_blanked = || path.canonicalize().is_ok_and(|real| real == *"/dev/null");
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(about) if !about.is_file() && !is_blanked() => Err(TextFault::NotAFile.at(path)),
        _ => read_to_end(path).map(Some),
    }
}

/// The text, without its BOM, of a file whose bytes have been read already.
pub fn decode_text<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a str, TextError> {
    let fault = match str::from_utf8(bytes) {
        _ if bytes.len() as u64 > MAX_TEXT_BYTES => TextFault::TooLarge,
        _ if bytes.contains(&0) => TextFault::Utf16,
        Ok(text) => return Ok(text.trim_start_matches('\u{feff}')),
        Err(error) => {
            let lines = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n');
            TextFault::NotUtf8(lines.count())
        }
    };
    Err(fault.at(path))
}

/// Waits for the end of whatever `path` is.
pub(crate) fn read_to_end(path: &Path) -> Result<Vec<u8>, TextError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > MAX_TEXT_BYTES => Err(TextFault::TooLarge.at(path)),
        Ok(_) => Ok(bytes),
        Err(error) => Err(TextFault::Io(error).at(path)),
    }
}
