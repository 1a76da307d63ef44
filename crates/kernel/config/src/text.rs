//! The one way to read and replace a small text file of the user's: config, keys, hooks, instructions.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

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

/// Like [`decode_text`], for a file of rules: one stray byte must not cost the user all of them.
pub fn decode_lossily(
    path: &Path,
    bytes: &[u8],
    warn: impl FnOnce(TextError),
) -> Result<String, TextError> {
    match decode_text(path, bytes) {
        Ok(_) => {}
        Err(error) if matches!(error.fault, TextFault::NotUtf8(_)) => warn(error),
        Err(error) => return Err(error),
    }
    Ok(String::from_utf8_lossy(bytes)
        .trim_start_matches('\u{feff}')
        .into())
}

/// Replaces a file's text all at once. A link stays a link, and a new file is private.
pub fn replace_text(path: &Path, text: &str) -> io::Result<()> {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    let old = real.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other(TextFault::NotAFile.at(path)));
    }
    let mut draft = NamedTempFile::new_in(real.with_file_name(""))?;
    draft.write_all(text.as_bytes())?;
    if let Some(old) = old {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(real)?;
    Ok(())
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

#[test]
fn only_a_regular_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [socket, link] = ["socket", "link"].map(|name| folder.path().join(name));
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    std::os::unix::fs::symlink(&socket, &link).unwrap();
    let error = replace_text(&link, "key").unwrap_err().to_string();
    assert!(error.ends_with("put a file in its place") && !socket.is_file());
}
