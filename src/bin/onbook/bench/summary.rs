//! The main result of each case, in a sentence.

use super::{
    measurements::{Measurements, format_number},
    options::Part,
    plan::Case,
};

/// `None` if the case failed, or if this system cannot measure its main figure.
pub fn of(case: Case, measured: &Measurements) -> Option<String> {
    if measured.fault.is_some() {
        return None;
    }
    let figure = |name: &str| {
        let found = measured.figures.iter().find(|it| it.name == name)?;
        Some(format!("{} {}", format_number(found.value), found.unit))
    };
    let timing = |name: &str| measured.timings.iter().find(|it| it.name == name);
    let median = |name: &str| Some(format!("{} ms", format_number(timing(name)?.p50)));
    let slow = |name: &str| Some(format!("{} ms", format_number(timing(name)?.p99)));
    let size = case.size;
    Some(match case.part {
        Part::Throughput => format!(
            "With {size} sessions at once, turns run at {}, and half of them take under {}.",
            figure("turns")?,
            median("turn")?
        ),
        Part::Scaling => format!("With {size} of the cores, turns run at {}.", figure("turns")?),
        Part::Streaming => format!(
            "Of the chunks of {size} streams, 99% arrive within {}.",
            slow("chunk, from when it was due")?
        ),
        Part::Soak => format!("Under a mixed load, 99% of turns end within {}.", slow("turn")?),
        Part::Baseline => format!(
            "In one process on SQLite, a plugin change reaches {size} live sessions in {}.",
            figure("convergence")?
        ),
        Part::Converge => format!(
            "A plugin change reaches {size} live sessions in {}. Its plan takes {}, and its rollback {}.",
            figure("convergence")?,
            median("plan")?,
            median("rollback")?
        ),
        Part::Live => format!(
            "Each of {size} live sessions takes {} of memory.",
            figure("memory for each live session")?
        ),
        Part::Dormant => format!(
            "Each of {size} unloaded sessions leaves {} in memory.",
            figure("memory for each dormant session")?
        ),
        Part::Waiting => format!(
            "Each of {size} sessions that wait for an approval leaves {} in memory.",
            figure("memory for each waiting session")?
        ),
        Part::Stored => format!(
            "With {size} stored sessions, starting takes {} as long as with none.",
            figure("start-up, against an empty store")?
        ),
        Part::Connections => format!(
            "Each of {size} connections takes {} of memory.",
            figure("memory for each connection")?
        ),
        Part::History => format!(
            "After {size} turns, the next takes {}, and loading the session {}.",
            median("turn")?,
            median("load")?
        ),
        Part::Tenants => {
            format!("Each of {size} tenants got its own plugin's text and no other's.")
        }
        Part::Neighbours => format!(
            "Beside a flood from {size} sessions, 99% of a quiet tenant's turns end within {}, against {} alone.",
            slow("quiet turn beside a flood")?,
            slow("quiet turn alone")?
        ),
    })
}
