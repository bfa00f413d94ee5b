//! Runs the fuzz target named in `ONBOOK_FUZZ` under libFuzzer.

#![no_main]

#[path = "../../tests/properties/targets/mod.rs"]
mod targets;

use std::sync::{LazyLock, Mutex};

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use targets::{Fuzzer, NAMES};

static FUZZER: LazyLock<Mutex<Fuzzer>> = LazyLock::new(|| {
    let name = std::env::var("ONBOOK_FUZZ").unwrap_or_default();
    Mutex::new(Fuzzer::named(&name).unwrap_or_else(|| {
        eprintln!("There is no target {name:?}. Choose from: {}", NAMES.join(", "));
        std::process::exit(2)
    }))
});

fuzz_target!(|input: &[u8]| {
    (FUZZER.lock().unwrap().check)(input);
});

// libFuzzer mostly mutates single bytes, which rarely leaves text that still parses.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let samples = &FUZZER.lock().unwrap().samples;
    let mut rng = Rng::with_seed(seed.into());
    let mut input = match rng.u8(..100) {
        0 => rng.choice(samples).unwrap().clone(),
        1..40 => return fuzzer_mutate(data, size, max_size),
        _ => data[..size].to_vec(),
    };
    targets::mutate(&mut input, samples, &mut rng);
    input.truncate(max_size);
    data[..input.len()].copy_from_slice(&input);
    input.len()
});
