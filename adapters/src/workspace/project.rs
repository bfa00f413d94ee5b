//! The project around a session's working directory.

use std::{
    fs,
    path::{Path, PathBuf},
};

use onbook_protocol::{Error, Library, Result};

use crate::{
    fs::{PathBoundary, ReadPolicy, is_absent, repository, unavailable},
    library::{self, LibraryEntry, LibraryReader},
};

pub fn check_cwd(cwd: &Path, boundary: &PathBoundary) -> Result<()> {
    let problem = if cwd.is_absolute() {
        match fs::metadata(boundary.check(cwd)?) {
            Ok(found) if found.is_dir() => return Ok(()),
            Ok(_) => "is not a folder; give the folder that it is in",
            Err(cause) if is_absent(&cause) => "does not exist; create it or give another",
            Err(cause) => return Err(unavailable("use", cwd, &cause)),
        }
    } else {
        "is not absolute; give its whole path"
    };
    Err(Error::invalid(format!("the path {} {problem}", cwd.display())))
}

/// Reads the project's skills, agent files and AGENTS.md files. A deleted `cwd` is not an error,
/// since its session must still be able to refresh.
pub fn read(
    policy: &ReadPolicy,
    cwd: &Path,
    boundary: &PathBoundary,
) -> Result<(Library, Vec<(PathBuf, String)>)> {
    let cwd = boundary.check(cwd)?;
    let root = root(&cwd, boundary);

    let mut reader = LibraryReader::for_root(policy, root, boundary);
    let mut folder = LibraryEntry::folder(root, "");
    if let Ok(agents) = fs::symlink_metadata(root.join(".agents"))
        && !agents.is_file()
        && let Some(agents) = reader.child(&folder, Path::new(".agents"))
    {
        library::read_skills_and_agents(&mut reader, &agents);
    }
    let mut agents_md = Vec::from_iter(reader.instructions(&folder, "AGENTS.md"));
    for name in cwd.components().skip(root.components().count()) {
        folder.real.push(name);
        folder.display_path.push(name);
        agents_md.extend(reader.instructions(&folder, "AGENTS.md"));
    }
    Ok((reader.library, agents_md))
}

/// The repository that holds `cwd`, or else `cwd` itself.
pub fn root<'a>(cwd: &'a Path, boundary: &PathBoundary) -> &'a Path {
    repository(cwd, |above| boundary.contains(above)).unwrap_or(cwd)
}
