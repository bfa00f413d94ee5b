//! `onbook bench`: load benchmarks that check every answer.
//!
//! This process is the mock model, and prints the report. Each case runs in a child process, so
//! that it has a clean heap and none of the mock's CPU, memory or file handles.

mod child;
mod driver;
mod error;
mod job;
mod load;
mod lower_bounds;
mod measurements;
mod mock;
mod options;
mod plan;
mod plot;
mod process_stats;
mod report;
mod scenarios;
mod script;
mod summary;
#[cfg(test)]
mod tests;

use std::{env, fs, net::Ipv4Addr};

use onbook::{Error, ErrorCode, internal::decode_text};
pub use options::BenchArgs;

use self::{
    error::{BenchError, BenchResult},
    job::Job,
    measurements::Measurements,
    mock::MockServer,
    options::Scenario,
    plan::Case,
    report::BenchReport,
};
use crate::{
    error::{CliError, CliResult},
    global::GlobalOptions,
    output::Output,
};

pub async fn run(global: &GlobalOptions, mut options: BenchArgs, output: Output) -> CliResult {
    let failed = |error: BenchError| Error::new(ErrorCode::Internal, error.to_string());
    let usage_error = |error: BenchError| CliError::Usage(error.to_string());
    if options.scenario == Scenario::Case {
        let measurements = child::run_job(global).await.map_err(failed)?;
        return Output::new(true).result(&measurements, || None);
    }
    // Ignore ONBOOK_STORE, which names the user's real store. Only the flag counts.
    let is_flag = |arg: &str| arg == "--store" || arg.starts_with("--store=");
    let has_store_flag = env::args_os().any(|arg| is_flag(&arg.to_string_lossy()));
    let store = global.store.as_deref().filter(|_| has_store_flag);
    let cases = prepare(&mut options, store).map_err(usage_error)?;
    let earlier =
        options.compare.as_deref().map(BenchReport::read).transpose().map_err(usage_error)?;

    let mut report = measure(&options, store, &cases, output).await.map_err(failed)?;
    if let Some(earlier) = &earlier {
        report.compare(earlier);
    }
    output.result(&report, || report.lines())?;
    if let Some(folder) = &options.plot {
        let write_error = |error| format!("cannot write plots to {}: {error}", folder.display());
        plot::write(&report, folder).map_err(|error| failed(write_error(error).into()))?;
    }
    let mut faults = report
        .cases
        .iter()
        .filter_map(|result| Some((result.case, result.measurements.fault.as_ref()?)));
    match faults.next() {
        Some((case, fault)) => Err(failed(format!("{case} failed: {fault}").into()).into()),
        None => Ok(()),
    }
}

/// Validates the options, and returns the cases that they ask for.
fn prepare(options: &mut BenchArgs, store: Option<&str>) -> BenchResult<Vec<Case>> {
    if let Some(path) = &options.token_file {
        let read_error =
            |error: String| format!("cannot read tokens from {}: {error}", path.display());
        let bytes = fs::read(path).map_err(|error| read_error(error.to_string()))?;
        let text = decode_text(&bytes).map_err(|error| read_error(format!("it {error}")))?;
        options.tokens = text.split_whitespace().map(str::to_owned).collect();
    }
    options.tokens.retain(|token| !token.is_empty());
    let has_servers = !options.servers.is_empty();
    let tokens = options.tokens.len();
    let cases = plan::cases(options, store);
    let problem = match store {
        Some(_) if has_servers => "a server has its own store; leave out --store",
        Some("memory") if options.spawn.is_some() => "servers cannot share a store in memory",
        _ if has_servers && tokens == 0 => {
            "--server needs --token, --token-file or ONBOOK_BENCH_TOKEN"
        }
        _ if has_servers && ![1, tokens].contains(&options.workspaces.len()) => {
            "--server needs one --workspace, or one for each token"
        }
        _ if cases.is_empty() => "--only names no part of this scenario",
        _ => return Ok(cases),
    };
    Err(problem.into())
}

async fn measure(
    options: &BenchArgs,
    store: Option<&str>,
    cases: &[Case],
    output: Output,
) -> BenchResult<BenchReport> {
    process_stats::raise_file_limit();
    let listen = options.mock_listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    let mock =
        MockServer::bind(listen).map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    let address = mock.address()?;
    let mut mock = tokio::spawn(mock.serve());

    let mut report = BenchReport::new();
    let run = format!("bench-{:08x}", fastrand::u32(..));
    for (index, &case) in cases.iter().enumerate() {
        if let Some(reason) = case.skip_reason(options, store) {
            report.notes.push(format!("Skipped {case}: {reason}."));
            continue;
        }
        if !output.json {
            output.note(format_args!("[{}/{}] {case}", index + 1, cases.len()));
        }
        let job = Job {
            options: options.clone(),
            case,
            store: case.store(store).map(str::to_owned),
            tenant_prefix: format!("{run}-{index}"),
            mock: address,
        };
        let measurements = tokio::select! {
            measurements = job.run_in_child() => measurements,
            stopped = &mut mock => {
                let Err(error) = stopped?;
                return Err(format!("the mock model stopped: {error}").into());
            }
        };
        // A signal ends the run, and what has been measured is still reported.
        let should_stop = measurements.is_err();
        let failed = |error: BenchError| Measurements {
            fault: Some(error.to_string()),
            ..Measurements::default()
        };
        report.add(case, job.setting(), measurements.unwrap_or_else(failed));
        if should_stop {
            break;
        }
    }
    mock.abort();
    if store.is_some_and(|url| url != "memory") {
        report.notes.push(format!("The tenants named {run}-* are left in the store."));
    }
    if !options.servers.is_empty() {
        report.notes.push("The tenants' usage records are left on the servers.".to_owned());
    }
    if options.quick {
        let warning = "These figures mean nothing: --quick only shows that the benchmarks run.";
        report.notes.push(warning.to_owned());
    }
    Ok(report)
}
