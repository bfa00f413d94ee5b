//! `onbook acp`.

use onbook::Tenant;

use crate::{error::CliResult, input};

pub async fn run(tenant: &Tenant) -> CliResult {
    tokio::select! {
        served = onbook::acp::serve_stdio(tenant) => Ok(served?),
        signal = input::stop_signal() => Ok(signal?),
    }
}
