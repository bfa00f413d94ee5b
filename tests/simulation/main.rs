//! A deterministic simulation: the real actors of two processes and two tenants, on one store,
//! under faults.
//!
//! A seed decides every operation, delay, failure, hang and crash. What the model is sent is
//! checked against a reference model, which sees only what a host could: texts, reports, warnings,
//! spans and calls to the ports. A run that stops making progress fails too.
//!
//! - `ONBOOK_SIM_SEEDS=N` runs `N` seeds, from 0 or from `ONBOOK_SIM_FIRST`.
//! - `ONBOOK_SIM_SEED=N` replays one seed and prints its trace.
//!
//! | To add | Change |
//! | --- | --- |
//! | An operation | [`operations`], with a row in its table |
//! | A kind of change to plugins | [`reference::ListChange`], and its call in [`operations::changes`] |
//! | Text that reaches the model | Give it a marker in [`fakes`], and read that in [`belief`] |
//! | A profile or a template | [`definitions`], and its rank in [`reference`] |
//! | Stored state | [`reference`] |
//! | A rule | The module of [`checks`] for its subject |
//! | A choice that holds for a whole run | [`world::RunOptions`] |
//! | A choice that differs between processes | [`process::ProcessSettings`] |
//! | A regression | [`scripts`]. A seed means something else after any change to the simulation |

#[macro_use]
mod trace;

mod belief;
mod checks;
mod definitions;
mod fakes;
mod faults;
mod markers;
mod operations;
mod process;
mod progress;
mod random;
mod reference;
mod run;
mod scenario;
mod scripts;
mod spans;
mod world;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use parking_lot::Mutex;

use crate::{run::run, scenario::random_scenario};

const DEFAULT_SEEDS: u64 = 200;

/// The cases that the default seeds must cover, or passing would mean little.
const REQUIRED_CASES: &[&str] = &[
    "agent forked",
    "agent got another profile",
    "call cancelled",
    "call refused by a hook",
    "call refused by the mode",
    "change during replay",
    "compaction",
    "compaction before a step",
    "crash",
    "empty summary",
    "exempt as frozen",
    "exempt as pinned",
    "exempt by its template",
    "generation check refused a request",
    "generation repeated",
    "hung call",
    "idle unload",
    "instructions changed",
    "late write",
    "MCP server stopped",
    "MCP tool ran",
    "message held during a step",
    "model overflow",
    "plan approved",
    "profile replaced by another owner's",
    "prompt refused by a hook",
    "reminder of a hook's output",
    "reminder of a hook's text",
    "reminder of plugins",
    "reminder of the date",
    "reminder of the host's state",
    "reminder of the mode",
    "reminder of the plan",
    "report names a failed session",
    "report names a late session",
    "request of a session that was counted as converged",
    "request of the second tenant",
    "request under a plugin's profile",
    "request under a project's profile",
    "request under a tenant's profile",
    "request under the host's profile",
    "restore",
    "revert",
    "revert past a checkpoint",
    "session changed process",
    "session forked",
    "snapshot",
    "stale request, announced",
    "step with a prompt that a compaction kept",
    "store went back",
    "subagent ran a tool",
    "subagent read in plan mode",
    "template changed",
    "tool taken away",
    "tool taken from a frozen agent",
    "turn continued by a hook",
    "uncertain write that was lost",
    "uncertain write that was stored",
    // Turns and inputs.
    "answer of the wrong kind",
    "approved call refused by the new mode",
    "call approved after a plugin change",
    "call approved after a switch of mode",
    "call approved after its session had left memory",
    "call approved by an admin",
    "client tool answered",
    "input abandoned",
    "input answered in another process",
    "input answered while its session was not in memory",
    "input timed out",
    "key of an ended turn",
    "key of an unfinished turn",
    "queued turn resumed",
    "resumed turn done",
    "running turn resumed",
    "session left memory with an open input",
    "started call interrupted",
    "subagent resumed",
    "turn cancelled through the store",
    "turn handed over",
    "turn interrupted",
    "turn resumed by hand",
    // Lists of changes and rollbacks.
    "append prompt rolled back",
    "carried skill rolled back",
    "compaction carried a skill",
    "condition failed",
    "condition held",
    "frozen prompt kept through a rollback",
    "frozen prompt rolled back",
    "hook's output rolled back",
    "kept prompt rolled back on waking",
    "list changed several things",
    "list with a broken change",
    "live prompt rolled back",
    "loaded skill withdrawn by a rollback",
    "outdated plan refused",
    "plan applied",
    "reload with a rolled-back plugin",
    "reload with rolled-back files",
    "reminder of plugins rolled back",
    "restart with rolled-back files",
    "rollback by several generations",
    "rollback to a generation that is no longer kept",
    "rollback to the generation before",
    "rollback under a repeated generation",
    "start skill rolled back",
    // Codes of errors and warnings.
    "input-answered",
    "input-expired",
    "key-reused",
    "owner-lost",
    "context-hook-failed",
    "convergence-timeout",
    "hook-failed",
    "mcp-server-failed",
    "permission-unanswered",
    "plugin-state-unavailable",
    "stale-binding",
    "system-prompt-refresh-failed",
    "system-prompt-refresh-profile-missing",
];

#[test]
fn the_model_is_told_what_the_host_decided_whatever_fails() {
    if let Some(seed) = env_number("ONBOOK_SIM_SEED") {
        return replay(seed);
    }
    let count = env_number("ONBOOK_SIM_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let first = env_number("ONBOOK_SIM_FIRST").unwrap_or(0);
    let end = first + count;
    let next = AtomicU64::new(first);
    let first_failure = AtomicU64::new(end);
    let covered = Mutex::new(BTreeMap::<_, u64>::new());
    let run_seeds = || {
        loop {
            let seed = next.fetch_add(1, Relaxed);
            if seed >= first_failure.load(Relaxed) {
                break;
            }
            let trace = run(seed, false, random_scenario);
            if let Some(violation) = trace.violation {
                println!("seed {seed}: {violation}");
                first_failure.fetch_min(seed, Relaxed);
            }
            let mut covered = covered.lock();
            for (case, times) in trace.covered {
                *covered.entry(case).or_default() += times;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(run_seeds);
        }
    });

    let failed = first_failure.into_inner();
    if failed < end {
        replay(failed);
        panic!("seed {failed} failed and then passed: something is not deterministic");
    }
    let covered = covered.into_inner();
    println!("{count} seeds covered {covered:#?}");
    let missed = Vec::from_iter(REQUIRED_CASES.iter().filter(|case| !covered.contains_key(*case)));
    assert!(count < DEFAULT_SEEDS || missed.is_empty(), "no seed covered {missed:?}");
}

#[test]
fn a_seed_gives_the_same_trace_every_time() {
    let lines = |seed| run(seed, true, random_scenario).lines;
    for seed in 0..8 {
        assert!(lines(seed) == lines(seed), "seed {seed} gave two different traces");
    }
    assert!(lines(0) != lines(1));
}

fn replay(seed: u64) {
    let trace = run(seed, true, random_scenario);
    trace.print();
    if let Some(violation) = trace.violation {
        panic!("{violation}\nreplay it with ONBOOK_SIM_SEED={seed}");
    }
}

fn env_number(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {value:?}")))
}
