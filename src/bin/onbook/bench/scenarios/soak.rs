//! A steady mix of all that a host does, to see whether anything grows without end.

use std::{fs, mem, time::Instant};

use tokio::{sync::Mutex, time::sleep};

use super::common::LARGE_PLUGIN_BYTES;
use crate::bench::{
    driver::{BenchSession, Harness},
    error::BenchResult,
    load,
    measurements::{Measurements, Timer},
};

const SAMPLES: u32 = 200;

pub async fn measure(harness: &Harness<'_>, slots: usize, out: &mut Measurements) -> BenchResult {
    let options = &harness.job.options;
    let pacing = options.pacing_or(0);
    let duration = options.duration_or(60);
    let tenant = |slot: usize| &harness.tenants[slot % harness.tenants.len()];
    let create = async |slot| BenchSession::create(tenant(slot)).await.map(Mutex::new);
    let sessions =
        load::concurrently("creating sessions", slots, load::SETUP_CONCURRENCY, create).await?;

    let turns = Timer::start(&harness.stats)?;
    let changes = Timer::unmetered()?;
    let act = async |index: usize, due: Instant| {
        // A random choice leaves some sessions unused for long enough to be unloaded as idle.
        let slot = fastrand::Rng::with_seed(index as u64).usize(..slots);
        let mut session = sessions[slot].lock().await;
        session.turn(pacing).await?;
        turns.record(due.elapsed());
        match index % 25 {
            5 => session.compact().await,
            10 => session.unload().await,
            15 => {
                mem::replace(&mut *session, BenchSession::create(tenant(slot)).await?)
                    .delete()
                    .await
            }
            20 if index % 500 == 20 => {
                changes.record(tenant(slot).install(LARGE_PLUGIN_BYTES).await?.elapsed);
                Ok(())
            }
            20 => {
                mem::replace(&mut *session, BenchSession::create(tenant(slot)).await?)
                    .unload()
                    .await
            }
            _ => Ok(()),
        }
    };
    let sample = async {
        let start = Instant::now();
        let database = harness.job.database(harness.home);
        let wal = database.map(|path| format!("{}-wal", path.display()));
        loop {
            let wal = wal.as_ref().and_then(|path| fs::metadata(path).ok());
            let readings = [
                ("memory, MiB", harness.stats.resident_kib() / 1024.0),
                ("handles of files and sockets", harness.stats.open_files()),
                ("WAL, MiB", wal.map_or(f64::NAN, |file| file.len() as f64 / 1024.0 / 1024.0)),
            ];
            for (name, value) in readings.into_iter().filter(|(_, value)| value.is_finite()) {
                let point = (start.elapsed().as_secs_f64(), value);
                out.series.entry(name.to_owned()).or_default().push(point);
            }
            sleep(duration / SAMPLES).await;
        }
    };
    tokio::select! {
        soaked = load::at_rate("soaking", options.rate.unwrap_or(200), duration, act) => soaked?,
        () = sample => {}
    }
    out.timing("turn", &turns);
    out.timing("plugin change", &changes);
    for (name, points) in out.series.clone() {
        let peak = |quarter: usize| {
            let part = &points[points.len() * (quarter - 1) / 4..points.len() * quarter / 4];
            part.iter().map(|(_, value)| *value).fold(f64::NAN, f64::max)
        };
        out.figure(format!("{name}: peak in the last quarter"), peak(4), "");
        out.figure(format!("{name}: against the second quarter"), peak(4) / peak(2), "times");
    }
    Ok(())
}
