//! The CPU, memory and file handles that processes use. They can be read only on Linux. Elsewhere
//! every value is NaN, which reports leave out.

use std::{fs, io};

/// Reads totals over the processes with these ids.
#[derive(Clone)]
pub struct ProcessStats(pub Vec<u32>);

impl ProcessStats {
    pub fn current_process() -> Self {
        Self(vec![std::process::id()])
    }

    pub fn cpu_ms(&self) -> f64 {
        self.sum(cpu_ms)
    }

    pub fn resident_kib(&self) -> f64 {
        self.sum(|pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
        })
    }

    pub fn open_files(&self) -> f64 {
        self.sum(|pid| Some(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as f64))
    }

    fn sum(&self, read: impl Fn(u32) -> Option<f64>) -> f64 {
        let readings = self.0.iter().map(|pid| read(*pid).unwrap_or(f64::NAN));
        readings.reduce(|sum, reading| sum + reading).unwrap_or(f64::NAN)
    }
}

cfg_select! {
    target_os = "linux" => {
        use nix::{sched, time::ClockId, unistd::Pid};

        fn cpu_ms(pid: u32) -> Option<f64> {
            let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.try_into().ok()?)).ok()?;
            Some(std::time::Duration::from(clock.now().ok()?).as_secs_f64() * 1e3)
        }

        /// Restricts this thread, and the threads that it starts, to this many cores.
        pub fn pin_to_cores(cores: usize) -> io::Result<()> {
            let this_thread = Pid::from_raw(0);
            let allowed = sched::sched_getaffinity(this_thread)?;
            let mut chosen = sched::CpuSet::new();
            let usable = (0..sched::CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true));
            for core in usable.take(cores) {
                chosen.set(core)?;
            }
            Ok(sched::sched_setaffinity(this_thread, &chosen)?)
        }
    }
    _ => {
        fn cpu_ms(_: u32) -> Option<f64> {
            None
        }

        pub fn pin_to_cores(_: usize) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}

/// Lets this process and its children open as many files as the system allows.
pub fn raise_file_limit() {
    #[cfg(unix)]
    {
        use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
        // If it stays low, a large case fails with an error that names it.
        let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard));
    }
}
