//! Which cases a command line asks for, and what each one needs.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::options::{BenchArgs, Part, Scenario};

/// One part at one size. Each runs in a new process, on a new home.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub part: Part,
    pub size: usize,
}

/// Where Onbook runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Deployment {
    InProcess,
    /// In this many `onbook serve` processes that the benchmark starts.
    Spawned(usize),
    /// On the servers that `--server` names.
    External,
}

/// The cases to run. `store` is the one that the command line names.
pub fn cases(options: &BenchArgs, store: Option<&str>) -> Vec<Case> {
    let is_default_setup = store.is_none() && options.spawn.is_none() && options.servers.is_empty();
    let parts = Part::value_variants().iter().copied().filter(|part| {
        [part.scenario(), Scenario::All].contains(&options.scenario)
            && (options.only.is_empty() || options.only.contains(part))
            // With the default setup, the baseline would only repeat `converge`.
            && !(is_default_setup && *part == Part::Baseline)
    });
    let sized = |part: Part| part.sizes(options).into_iter().map(move |size| Case { part, size });
    parts.flat_map(sized).collect()
}

pub fn is_cluster(store: Option<&str>) -> bool {
    store.is_some_and(|url| url.starts_with("postgres"))
}

impl Case {
    pub fn deployment(self, options: &BenchArgs) -> Deployment {
        match (self.part, options.spawn) {
            (Part::Scaling | Part::Baseline | Part::Waiting | Part::Stored, _) => {
                Deployment::InProcess
            }
            _ if !options.servers.is_empty() => Deployment::External,
            (_, Some(nodes)) => Deployment::Spawned(nodes.get()),
            (Part::Connections, None) => Deployment::Spawned(1),
            (_, None) => Deployment::InProcess,
        }
    }

    /// The store to use, given the one on the command line. `None` is SQLite in the scratch home.
    pub fn store(self, named: Option<&str>) -> Option<&str> {
        match self.part {
            Part::Scaling => Some("memory"),
            Part::Baseline => None,
            _ => named,
        }
    }

    pub fn tenants(self, options: &BenchArgs) -> usize {
        match self.part {
            Part::Tenants => self.size,
            Part::Neighbours => 2,
            Part::Soak if options.servers.is_empty() => 4,
            _ => 1,
        }
    }

    /// Why the case cannot run, if it cannot.
    pub fn skip_reason(self, options: &BenchArgs, store: Option<&str>) -> Option<String> {
        let deployment = self.deployment(options);
        let tenants = self.tenants(options);
        let has_servers = !options.servers.is_empty();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let reason = match self.part {
            Part::Scaling | Part::Stored | Part::Live | Part::Dormant | Part::Waiting
                if has_servers =>
            {
                "it measures processes of its own; leave out --server"
            }
            Part::Scaling if !cfg!(target_os = "linux") => "only on Linux can it choose its cores",
            Part::Scaling if self.size > cores => "this machine has too few cores",
            Part::Stored | Part::Connections if store == Some("memory") => {
                "it needs a store that processes can share"
            }
            Part::Converge
                if matches!(deployment, Deployment::Spawned(2..)) && !is_cluster(store) =>
            {
                "only on PostgreSQL do several servers share a barrier"
            }
            _ if deployment == Deployment::External && tenants > options.tokens.len() => {
                return Some(format!("it needs a token for each of {tenants} tenants"));
            }
            _ => return None,
        };
        Some(reason.to_owned())
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = self.part.to_possible_value().ok_or(fmt::Error)?;
        write!(f, "{}-{}", part.get_name(), self.size)
    }
}
