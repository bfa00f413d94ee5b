//! Reads what `git ls-tree` and `git cat-file` print.

use std::io::{BufRead, Read};

use onbook_protocol::{Error, ErrorCode, Result};

use super::{
    staging::SourceStaging,
    unpacker::{EntryKind, MAX_NAME_BYTES, Unpacker},
};

#[derive(Default)]
pub struct TreeListing {
    pub blobs: Vec<GitBlob>,
    pub submodules: Vec<String>,
}

pub struct GitBlob {
    pub id: String,
    path: Vec<u8>,
    kind: EntryKind,
}

impl TreeListing {
    /// Parses the output of `git ls-tree`. This stops at the limit, since a few trees that share
    /// their subtrees can list without end.
    pub(super) fn read(mut output: impl BufRead, staging: &SourceStaging) -> Result<Self> {
        let mut listing = Self::default();
        let mut others = 0;
        while let Some(line) = read_line(b'\0', &mut output, staging)? {
            let tab =
                line.iter().position(|&byte| byte == b'\t').ok_or_else(|| damaged(staging))?;
            let about = String::from_utf8_lossy(&line[..tab]);
            let path = &line[tab + 1..];
            match about.split(' ').collect::<Vec<_>>()[..] {
                [mode, "blob", id] => {
                    let kind = match mode {
                        "120000" => EntryKind::Link,
                        _ => EntryKind::File { executable: mode == "100755" },
                    };
                    listing.blobs.push(GitBlob { id: id.to_owned(), path: path.to_owned(), kind });
                }
                [_, kind, _] => {
                    others += 1;
                    if kind == "commit" {
                        listing.submodules.push(String::from_utf8_lossy(path).into());
                    }
                }
                _ => return Err(damaged(staging)),
            }
            staging.check_count(listing.blobs.len().max(others), path)?;
        }
        Ok(listing)
    }
}

/// Unpacks the output of `git cat-file --batch`. Each blob comes as `ID blob SIZE`, a newline, its
/// bytes and another newline.
pub(super) fn write(
    blobs: &[GitBlob],
    mut output: impl BufRead,
    staging: &SourceStaging,
) -> Result<()> {
    let mut unpacker = Unpacker::new(staging);
    for blob in blobs {
        let heading = read_line(b'\n', &mut output, staging)?.unwrap_or_default();
        let size =
            String::from_utf8_lossy(&heading).rsplit(' ').next().and_then(|it| it.parse().ok());
        let mut content = (&mut output).take(size.ok_or_else(|| damaged(staging))?);
        unpacker.add(&blob.path, blob.kind, &mut content)?;
        // The unpacker reads nothing of an entry that it skips.
        std::io::copy(&mut content, &mut std::io::sink()).map_err(|_| damaged(staging))?;
        read_line(b'\n', &mut output, staging)?;
    }
    // A subfolder may link to the rest of its repository. Those links get warnings when the plugin
    // is read.
    unpacker.finish().map(drop)
}

/// A line without its end. One that is cut short has a name that the unpacker refuses.
fn read_line(
    end: u8,
    output: &mut impl BufRead,
    staging: &SourceStaging,
) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    output
        .take(2 * MAX_NAME_BYTES as u64)
        .read_until(end, &mut line)
        .map_err(|_| damaged(staging))?;
    let is_line = !line.is_empty();
    line.pop_if(|last| *last == end);
    Ok(is_line.then_some(line))
}

pub(super) fn damaged(staging: &SourceStaging) -> Error {
    staging.error(ErrorCode::PluginInvalid, "git cannot read its commit; check the repository")
}
