//! How far an install has come.

/// A step of an install. A folder needs only the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// A repository is being fetched.
    Downloading {
        /// What has arrived so far.
        bytes: u64,
    },
    /// An archive or a commit is being unpacked.
    Unpacking {
        /// The files written so far.
        files: usize,
        /// Their size.
        bytes: u64,
    },
    /// The plugin's files are being read and checked.
    Reading,
    /// They are being copied into the home. This is skipped if nothing has changed.
    Copying,
}
