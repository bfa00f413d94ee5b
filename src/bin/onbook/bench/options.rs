//! The command line of `onbook bench`.

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{ValueEnum, builder::RangedU64ValueParser};
use serde::{Deserialize, Serialize};

use super::script::Pacing;

#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct BenchArgs {
    pub scenario: Scenario,
    /// Run only these parts of the scenario
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    pub only: Vec<Part>,
    /// Use tiny sizes, to see that everything works; the figures then mean nothing
    #[arg(long)]
    pub quick: bool,
    /// Write SVG plots to this folder
    #[arg(long, value_name = "DIR")]
    pub plot: Option<PathBuf>,
    /// Compare with what an earlier run printed with --json
    #[arg(long, value_name = "FILE")]
    pub compare: Option<PathBuf>,
    /// Where to make the scratch home; it should be on a real disk [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
    /// A line for the scratch home's onbook.toml, such as workers=4; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", conflicts_with = "servers")]
    pub settings: Vec<String>,

    /// How long each timed load lasts, such as 500ms, 10s or 30m [default: 10s; 1m for the soak]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Load")]
    pub duration: Option<Duration>,
    /// Turns a second, each timed from when it was due [default: a closed loop; 200 for the soak
    /// and 100 for the quiet tenant]
    #[arg(long, value_name = "N", value_parser = count_parser(), help_heading = "Load")]
    pub rate: Option<usize>,
    /// Sessions that take turns at once [default: 32]
    #[arg(long, value_name = "N,...", value_parser = count_parser(), value_delimiter = ',', help_heading = "Load")]
    pub concurrency: Vec<usize>,
    /// Turns that stream at once [default: 10000]
    #[arg(long, value_name = "N,...", value_parser = count_parser(), value_delimiter = ',', help_heading = "Load")]
    pub streams: Vec<usize>,
    /// Live sessions [default: 10000,100000]
    #[arg(long, value_name = "N,...", value_parser = count_parser(), value_delimiter = ',', help_heading = "Load")]
    pub sessions: Vec<usize>,
    /// Stored sessions [default: 1000000]
    #[arg(long, value_name = "N,...", value_parser = count_parser(), value_delimiter = ',', help_heading = "Load")]
    pub stored: Vec<usize>,
    /// Connections to hold [default: 5000]
    #[arg(long, value_name = "N,...", value_parser = count_parser(), value_delimiter = ',', help_heading = "Load")]
    pub connections: Vec<usize>,
    /// Lengths of history [default: 10,300,1000]
    #[arg(long, value_name = "N,...", value_parser = count_parser(), value_delimiter = ',', help_heading = "Load")]
    pub turns: Vec<usize>,
    /// Tenants with plugins of their own [default: 1000]
    #[arg(long, value_name = "N,...", value_parser = count_parser(), value_delimiter = ',', help_heading = "Load")]
    pub tenants: Vec<usize>,
    /// Sessions of the noisy tenant [default: 1000]
    #[arg(long, value_name = "N,...", value_parser = count_parser(), value_delimiter = ',', help_heading = "Load")]
    pub flood: Vec<usize>,

    /// The wait before an answer [default: 0ms; 100ms for converge and noisy]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Mock model")]
    pub latency: Option<Duration>,
    /// Chunks in an answer [default: 8; for streaming, enough for the duration]
    #[arg(long, value_name = "N", value_parser = count_parser(), help_heading = "Mock model")]
    pub chunks: Option<usize>,
    /// Chunks a second in each answer [default: all at once; 20 for streaming]
    #[arg(long, value_name = "N", value_parser = count_parser(), help_heading = "Mock model")]
    pub chunk_rate: Option<usize>,
    /// Calls of the `read` tool in each turn of throughput and scaling, each in a step of its own
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = RangedU64ValueParser::<u64>::new().range(0..=20), help_heading = "Mock model")]
    pub tool_calls: u64,
    /// Where the mock listens [default: a free port on loopback]
    #[arg(long, value_name = "ADDR", help_heading = "Mock model")]
    pub mock_listen: Option<SocketAddr>,

    /// Start this many `onbook serve` processes, and send the load to them
    #[arg(long, value_name = "N", conflicts_with = "servers", help_heading = "Servers")]
    pub spawn: Option<NonZeroUsize>,
    /// Create sessions and take turns through the HTTP API, and not over WebSocket
    #[arg(long, requires = "spawn", help_heading = "Servers")]
    pub http: bool,
    /// Send the load to a server started with `--model openai/onbook-bench --base-url
    /// http://ADDR/v1`, where ADDR is --mock-listen; repeat it for each node
    #[arg(long = "server", value_name = "URL", requires = "mock_listen", help_heading = "Servers")]
    pub servers: Vec<String>,
    /// An admin's token for an empty tenant on those servers; repeat it for each tenant
    #[arg(
        long = "token",
        value_name = "TOKEN",
        env = "ONBOOK_BENCH_TOKEN",
        hide_env_values = true,
        value_delimiter = ',',
        help_heading = "Servers"
    )]
    pub tokens: Vec<String>,
    /// A file of such tokens, one on each line
    #[arg(long, value_name = "FILE", requires = "servers", help_heading = "Servers")]
    pub token_file: Option<PathBuf>,
    /// A folder in the tenant's workspace, with the same path here and on the servers; give one
    /// for each token, or one for all
    #[arg(long = "workspace", value_name = "DIR", requires = "servers", help_heading = "Servers")]
    pub workspaces: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Scenario {
    /// Throughput, streaming, scaling with cores, and a soak
    Turns,
    /// A plugin change that reaches many live sessions
    Converge,
    /// What live, dormant, waiting and stored sessions cost, and connections
    Sessions,
    /// What a long history costs
    History,
    /// Many tenants, and a quiet one beside a noisy one
    Noisy,
    /// All of those
    All,
    /// One case that another `onbook bench` describes on standard input
    #[value(hide = true)]
    Case,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Throughput,
    Streaming,
    Scaling,
    Soak,
    Baseline,
    Converge,
    Live,
    Dormant,
    Waiting,
    Stored,
    Connections,
    History,
    Tenants,
    Neighbours,
}

impl BenchArgs {
    /// Returns `quick` with `--quick`, and otherwise `full`.
    pub fn full_or_quick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    pub fn duration_or(&self, seconds: u64) -> Duration {
        let default = self.full_or_quick(Duration::from_secs(seconds), Duration::from_millis(400));
        self.duration.unwrap_or(default)
    }

    pub fn pacing_or(&self, latency_ms: u64) -> Pacing {
        let gap = |rate| Duration::from_secs(1).div_f64(rate as f64);
        Pacing {
            latency: self.latency.unwrap_or(Duration::from_millis(latency_ms)),
            chunks: self.chunks.unwrap_or(8) as u64,
            gap: self.chunk_rate.map_or(Duration::ZERO, gap),
            tool_calls: 0,
        }
    }
}

fn count_parser() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=100_000_000)
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 1), ("s", 1_000), ("m", 60_000), ("h", 3_600_000)];
    let ms = units.into_iter().find_map(|(unit, ms)| {
        text.strip_suffix(unit)?.parse::<u32>().ok().map(|number| u64::from(number) * ms)
    });
    let ms = ms.filter(|ms| *ms <= 1_000 * 3_600_000);
    ms.map(Duration::from_millis).ok_or("give a whole number of ms, s, m or h, up to 1000h")
}

impl Part {
    pub fn scenario(self) -> Scenario {
        match self {
            Self::Throughput | Self::Streaming | Self::Scaling | Self::Soak => Scenario::Turns,
            Self::Baseline | Self::Converge => Scenario::Converge,
            Self::Live | Self::Dormant | Self::Waiting | Self::Stored | Self::Connections => {
                Scenario::Sessions
            }
            Self::History => Scenario::History,
            Self::Tenants | Self::Neighbours => Scenario::Noisy,
        }
    }

    /// The sizes to run this part at.
    pub fn sizes(self, options: &BenchArgs) -> Vec<usize> {
        let tokens = [options.tokens.len()];
        let (given, full, quick): (&[usize], &[usize], &[usize]) = match self {
            Self::Throughput => (&options.concurrency, &[32], &[4]),
            Self::Streaming => (&options.streams, &[10_000], &[20]),
            Self::Scaling => (&[], &[1, 2], &[1, 2]),
            Self::Soak => (&[], &[256], &[8]),
            Self::Baseline | Self::Converge | Self::Live => {
                (&options.sessions, &[10_000, 100_000], &[20, 40])
            }
            Self::Dormant | Self::Waiting => (&options.sessions, &[100_000], &[20]),
            Self::Stored => (&options.stored, &[1_000_000], &[150]),
            Self::Connections => (&options.connections, &[5_000], &[20]),
            Self::History => (&options.turns, &[10, 300, 1_000], &[10, 20]),
            Self::Tenants if !options.servers.is_empty() => (&options.tenants, &tokens, &tokens),
            Self::Tenants => (&options.tenants, &[1_000], &[10]),
            Self::Neighbours => (&options.flood, &[1_000], &[10]),
        };
        if given.is_empty() { options.full_or_quick(full, quick) } else { given }.to_vec()
    }
}
