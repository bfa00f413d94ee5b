//! Prints the report and the diagnostics of a plugin change.

use onbook::{ChangeKind, Diagnostic, Report};

use crate::{error::CliResult, output::Output};

/// Prints a change's report. `verb` says what was done, such as "Installed".
pub fn print_report(verb: &str, report: &Report, output: Output) -> CliResult {
    output.result(report, || {
        print_diagnostics(&report.diagnostics, output);
        let verb = if report.kind == ChangeKind::None { "Nothing changed" } else { verb };
        let summary = format!("{verb}. The catalog is at generation {}.", report.generation);
        [summary]
            .into_iter()
            .chain(report.changes.iter().map(|change| format!("  {change}")))
            .chain(describe_sessions(report))
    })
}

/// `None` if no session was live.
fn describe_sessions(Report { converged, exempt, late, failed, .. }: &Report) -> Option<String> {
    let (exempt, late, failed) = (exempt.count, late.len(), failed.len());
    (converged + exempt + late + failed > 0).then(|| {
        format!(
            "Live sessions: {converged} converged, {exempt} exempt, {late} late, {failed} failed."
        )
    })
}

pub fn print_diagnostics(diagnostics: &[Diagnostic], output: Output) {
    for diagnostic in diagnostics {
        output.note(format_args!("{}: {diagnostic}", diagnostic.severity));
    }
}
