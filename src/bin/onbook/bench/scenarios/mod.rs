//! What each case does and measures.

mod common;
mod converge;
mod history;
mod noisy;
mod sessions;
mod soak;
mod stored;
mod turns;
mod unfinished;

use self::common::SMALL_PLUGIN_BYTES;
use super::{driver::Harness, error::BenchResult, load, measurements::Measurements, options::Part};

pub async fn measure(harness: &Harness<'_>, out: &mut Measurements) -> BenchResult {
    let install = async |index: usize| harness.tenants[index].install(SMALL_PLUGIN_BYTES).await;
    load::concurrently(
        "installing plugins",
        harness.tenants.len(),
        load::SETUP_CONCURRENCY,
        install,
    )
    .await?;
    let size = harness.job.case.size;
    match harness.job.case.part {
        Part::Throughput => turns::throughput(harness, size, harness.job.options.rate, out).await,
        Part::Scaling => turns::throughput(harness, turns::SCALING_SESSIONS, None, out).await,
        Part::Streaming => turns::streaming(harness, size, out).await,
        Part::Soak => soak::measure(harness, size, out).await,
        Part::Baseline | Part::Converge => converge::measure(harness, size, out).await,
        Part::Live => sessions::live(harness, size, out).await,
        Part::Dormant => sessions::dormant(harness, size, out).await,
        Part::Waiting => unfinished::waiting(harness, size, out).await,
        Part::Stored => stored::measure(harness, size, out).await,
        Part::Connections => sessions::connections(harness, size, out).await,
        Part::History => history::measure(harness, size, out).await,
        Part::Tenants => noisy::tenants(harness, out).await,
        Part::Neighbours => noisy::neighbours(harness, size, out).await,
    }
}
