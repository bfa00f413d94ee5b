//! `onbook store vacuum`.

use indicatif::BinaryBytes;
use onbook::{Error, internal::SqliteFile};

use crate::{error::CliResult, global::GlobalOptions, output::Output, setup};

pub fn run(global: &GlobalOptions, output: Output) -> CliResult {
    let (home, config) = setup::load_config(global)?;
    let advice = "autovacuum lets it use the space again, and `VACUUM FULL` gives that back";
    let path = setup::sqlite_only(setup::store_location(global, &config, &home)?, advice)?;
    let file = SqliteFile::open(&path)?.ok_or_else(|| {
        Error::invalid(format!(
            "there is no store at {}; name the home with --home",
            path.display()
        ))
    })?;
    let (before, after) = file.vacuum()?;
    output.result(&serde_json::json!({ "bytesBefore": before, "bytesAfter": after }), || {
        [format!("The store went from {} to {}.", BinaryBytes(before), BinaryBytes(after))]
    })
}
