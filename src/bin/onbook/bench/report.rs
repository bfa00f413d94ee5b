//! The result of a run, as JSON or as tables.

use std::{fs, path::Path};

use onbook::internal::decode_text;
use serde::{Deserialize, Serialize};

use super::{
    error::BenchResult,
    measurements::{Measurements, Timing, format_number},
    options::Part,
    plan::Case,
    summary,
};
use crate::output::table;

#[derive(Serialize, Deserialize)]
pub struct BenchReport {
    pub version: String,
    /// `debug` or `release`.
    pub build: String,
    pub cores: usize,
    pub cases: Vec<CaseReport>,
    /// What was skipped, and what has been left behind.
    pub notes: Vec<String>,
    pub comparison: Vec<Comparison>,
}

/// One case and its results.
#[derive(Serialize, Deserialize)]
pub struct CaseReport {
    #[serde(flatten)]
    pub case: Case,
    /// Where Onbook ran, and on what store.
    pub setting: String,
    /// Its main result, in a sentence.
    pub summary: Option<String>,
    #[serde(flatten)]
    pub measurements: Measurements,
}

/// One value in this run and in the run that `--compare` names.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    case: String,
    name: String,
    earlier: f64,
    now: f64,
}

impl BenchReport {
    pub fn new() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            build: if cfg!(debug_assertions) { "debug" } else { "release" }.to_owned(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            cases: Vec::new(),
            notes: Vec::new(),
            comparison: Vec::new(),
        }
    }

    pub fn read(path: &Path) -> BenchResult<Self> {
        let read = || -> BenchResult<Self> {
            let bytes = fs::read(path)?;
            Ok(serde_json::from_str(&decode_text(&bytes).map_err(|error| format!("it {error}"))?)?)
        };
        read().map_err(|error| {
            format!("{} is not a result of `onbook bench --json`: {error}", path.display()).into()
        })
    }

    /// Adds a case. Each headline figure also gets its ratio to the part's first size, and to the
    /// baseline.
    pub fn add(&mut self, case: Case, setting: String, mut measurements: Measurements) {
        let first = self.cases.iter().find(|other| other.case.part == case.part);
        let baseline = self.cases.iter().find(|other| {
            case.part == Part::Converge && other.case == Case { part: Part::Baseline, ..case }
        });
        for other in first.into_iter().chain(baseline) {
            for theirs in other.measurements.figures.iter().filter(|figure| figure.headline) {
                let ours = measurements.figures.iter().find(|figure| figure.name == theirs.name);
                let ratio = ours.map_or(f64::NAN, |ours| ours.value / theirs.value);
                measurements.figure(
                    format!("{}, against {}", theirs.name, other.case),
                    ratio,
                    "times",
                );
            }
        }
        let summary = summary::of(case, &measurements);
        self.cases.push(CaseReport { case, setting, summary, measurements });
    }

    pub fn compare(&mut self, earlier: &Self) {
        for CaseReport { case, setting, measurements, .. } in &self.cases {
            let same = earlier.cases.iter().find(|other| other.case == *case);
            if let Some(same) = same.filter(|other| other.setting != *setting) {
                self.notes.push(format!("The earlier {case} was {}.", same.setting));
            }
            let before: Vec<_> =
                same.iter().flat_map(|other| comparable_values(&other.measurements)).collect();
            self.comparison.extend(comparable_values(measurements).filter_map(|(name, now)| {
                let earlier = before.iter().find(|(known, _)| *known == name)?.1;
                Some(Comparison { case: case.to_string(), name, earlier, now })
            }));
        }
        if (&earlier.build, earlier.cores) != (&self.build, self.cores) {
            let Self { build, cores, .. } = earlier;
            self.notes.push(format!("The earlier result is of a {build} build on {cores} cores."));
        }
        if self.comparison.is_empty() {
            self.notes.push("The earlier result has none of these cases.".to_owned());
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let Self { version, build, cores, .. } = self;
        let mut lines = vec![format!("Onbook {version}, {build} build, {cores} cores")];
        for CaseReport { case, setting, measurements, .. } in &self.cases {
            lines.extend([String::new(), format!("{case}: {setting}")]);
            let heading = [
                "",
                "COUNT",
                "P50 MS",
                "P99 MS",
                "P99.9 MS",
                "MAX MS",
                "CPU MS EACH",
                "MEMORY MIB",
            ];
            let timings = table(heading, measurements.timings.iter().map(row).collect());
            let figures = measurements.figures.iter();
            let figures = figures.map(|figure| {
                [figure.name.clone(), format_number(figure.value) + " " + &figure.unit]
            });
            let figures = table(["", ""], figures.collect()).into_iter().skip(1);
            let timings = timings.into_iter().filter(|_| !measurements.timings.is_empty());
            let fault = measurements.fault.iter().map(|fault| format!("FAILED: {fault}"));
            lines.extend(timings.chain(figures).chain(fault).map(|line| format!("  {line}")));
        }
        if !self.comparison.is_empty() {
            let rows = self.comparison.iter().map(|Comparison { case, name, earlier, now }| {
                let change = Some((now - earlier) / earlier.abs() * 100.0)
                    .filter(|percent| percent.is_finite());
                let change = change.map_or("-".to_owned(), |percent| format!("{percent:+.0}%"));
                [case.clone(), name.clone(), format_number(*earlier), format_number(*now), change]
            });
            lines.push(String::new());
            lines.extend(table(["CASE", "FIGURE", "EARLIER", "NOW", "CHANGE"], rows.collect()));
        }
        let summaries = self.cases.iter().filter_map(|case| case.summary.clone()).collect();
        for paragraph in [summaries, self.notes.clone()] {
            if !paragraph.is_empty() {
                lines.push(String::new());
                lines.extend(paragraph);
            }
        }
        lines
    }
}

fn row(timing: &Timing) -> [String; 8] {
    let [p50, p99, p999, max] =
        [timing.p50, timing.p99, timing.p999, timing.max].map(format_number);
    let [cpu, memory] =
        [timing.cpu, timing.resident_mib].map(|value| value.map_or("-".into(), format_number));
    [timing.name.clone(), timing.count.to_string(), p50, p99, p999, max, cpu, memory]
}

/// The values that can be compared between runs, by name.
fn comparable_values(measurements: &Measurements) -> impl Iterator<Item = (String, f64)> {
    let timings = measurements.timings.iter().flat_map(|timing| {
        let columns = [("p50", Some(timing.p50)), ("p99", Some(timing.p99)), ("CPU", timing.cpu)];
        columns
            .into_iter()
            .filter_map(|(column, ms)| Some((format!("{}, {column}", timing.name), ms?)))
    });
    timings.chain(measurements.figures.iter().map(|figure| (figure.name.clone(), figure.value)))
}
