//! Prints the report and the diagnostics of a plugin change.

use onbook::{ChangeKind, Diagnostic, Report};

use crate::{error::CliResult, output::Output};

/// Prints a change's report. `verb` says what was done, such as "Installed".
pub fn print_report(verb: &str, report: &Report, output: Output) -> CliResult {
    output.result(report, || {
        print_diagnostics(&report.diagnostics, output);
        let verb = if report.kind == ChangeKind::None { "Nothing changed" } else { verb };
        [format!("{verb}. The catalog is at generation {}.", report.generation)]
    })
}

pub fn print_diagnostics(diagnostics: &[Diagnostic], output: Output) {
    for diagnostic in diagnostics {
        output.note(format_args!("{}: {diagnostic}", diagnostic.severity));
    }
}
