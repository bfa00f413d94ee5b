//! `onbook store copy`: from SQLite to PostgreSQL.

use indicatif::{ProgressBar, ProgressStyle};
use onbook::{
    Error,
    internal::{CopyProgress, copy_to_postgres},
};

use crate::{
    error::CliResult,
    global::GlobalOptions,
    output::Output,
    setup::{self, StoreLocation},
};

pub async fn run(global: &GlobalOptions, to: &str, output: Output) -> CliResult {
    let (home, config) = setup::load_config(global)?;
    let StoreLocation::Sqlite(from) = setup::store_location(global, &config, &home)? else {
        return Err(
            Error::invalid("only SQLite is copied; name it with --store sqlite:PATH").into()
        );
    };
    let bar = if output.json { ProgressBar::hidden() } else { ProgressBar::no_length() };
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {human_pos}/{human_len} rows");
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let show = |CopyProgress { is_comparing, done, total }| {
        if done == 1 || done == total || done % 256 == 0 {
            bar.set_length(total);
            bar.set_position(done);
            bar.set_message(if is_comparing { "Comparing" } else { "Copying" });
        }
    };
    let copied = copy_to_postgres(&from, setup::disk(global, &config, &home), to, show).await;
    bar.finish_and_clear();
    let rows = copied?;
    let all: u64 = rows.values().sum();
    output.result(&serde_json::json!({ "rows": rows }), || {
        [format!("Both sides have the same {all} rows. Start the nodes with that store.")]
    })
}
