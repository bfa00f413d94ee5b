//! File system basics: paths kept inside a boundary, atomic replacement, text decoding and syncs.

mod blob;
mod boundary;
pub mod durable;
mod error;
mod key_files;
mod path_lock;
mod read_policy;
pub mod real;
mod repository;
mod text;
mod tree;

pub use blob::{to_blob, to_bytes};
pub use boundary::{PathBoundary, real_path};
pub use error::{FileError, is_absent, unavailable};
pub use key_files::KeyFiles;
pub use read_policy::ReadPolicy;
pub use repository::repository;
pub use text::{decode_text, encoding_of, with_lf};
pub use tree::{FileTree, TreeNode, link_within, os};
