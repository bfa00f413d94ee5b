//! The result of a run: its events, the cases that it covered, and the first rule that it broke.

use std::{cell::RefCell, collections::BTreeMap, fmt::Arguments, panic, sync::Once};

use tokio::time::Instant;

/// Adds an event to the trace.
macro_rules! trace {
    ($($line:tt)*) => { $crate::trace::add_event(format_args!($($line)*)) };
}

/// Fails the run unless `$holds`. It does not panic, because an actor would catch that.
macro_rules! ensure {
    ($holds:expr, $rule:literal, $($detail:tt)*) => {
        if !$holds {
            $crate::trace::fail($rule, format_args!($($detail)*));
        }
    };
}

#[derive(Default)]
pub struct Trace {
    /// The events as text. Formatting them is slow, so a seed that fails is run again for this.
    pub lines: Option<Vec<String>>,
    /// How often each case was covered.
    pub covered: BTreeMap<&'static str, u64>,
    pub violation: Option<String>,
    events: u64,
    start: Option<Instant>,
}

impl Trace {
    pub fn failed(violation: String) -> Self {
        Self { violation: Some(violation), ..Self::default() }
    }

    pub fn print(&self) {
        for line in self.lines.iter().flatten() {
            println!("{line}");
        }
    }
}

thread_local!(static TRACE: RefCell<Trace> = RefCell::default());

pub fn begin(keep_lines: bool) {
    static PANIC_HOOK: Once = Once::new();
    PANIC_HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            fail("nothing panics", format_args!("{panic}"));
            previous(panic);
        }));
    });
    let lines = keep_lines.then(Vec::new);
    TRACE.set(Trace { lines, start: Some(Instant::now()), ..Trace::default() });
}

pub fn end() -> Trace {
    TRACE.take()
}

pub fn add_event(line: Arguments<'_>) {
    TRACE.with_borrow_mut(|trace| {
        trace.events += 1;
        if trace.violation.is_none()
            && let (Some(lines), Some(start)) = (&mut trace.lines, trace.start)
        {
            lines.push(format!("{:8.3} {line}", start.elapsed().as_secs_f64()));
        }
    });
}

pub fn event_count() -> u64 {
    TRACE.with_borrow(|trace| trace.events)
}

/// Counts a case that the seeds should cover.
pub fn cover(case: &'static str) {
    TRACE.with_borrow_mut(|trace| *trace.covered.entry(case).or_default() += 1);
}

/// Records that `rule` was broken. Only the first violation of a run is kept.
pub fn fail(rule: &str, detail: Arguments<'_>) {
    let violation = format!("broken rule \"{rule}\": {detail}");
    trace!("{violation}");
    TRACE.with_borrow_mut(|trace| {
        trace.violation.get_or_insert(violation);
    });
}

pub fn has_failed() -> bool {
    TRACE.with_borrow(|trace| trace.violation.is_some())
}
