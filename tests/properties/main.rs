//! A short seeded run of each fuzz target. `fuzz/run` gives the same targets to libFuzzer.

#![allow(clippy::unwrap_used)]

mod targets;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use targets::{Fuzzer, NAMES};

fn run(name: &str, cases: usize) {
    assert!(NAMES.contains(&name));
    let mut fuzzer = Fuzzer::named(name).unwrap();
    let mut rng = Rng::with_seed(1);
    let samples = fuzzer.samples.clone();
    let mut accepts = |input: &[u8]| {
        let checked = catch_unwind(AssertUnwindSafe(|| (fuzzer.check)(input)));
        checked.unwrap_or_else(|_| panic!("{name} fails on b\"{}\"", input.escape_ascii()))
    };
    for sample in &samples {
        assert!(accepts(sample), "a sample is refused: {}", sample.escape_ascii());
    }
    let mut accepted = 0;
    for _ in 0..cases {
        let mut input = rng.choice(&samples).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            targets::mutate(&mut input, &samples, &mut rng);
        }
        accepted += usize::from(accepts(&input));
    }
    // Most properties apply only to accepted inputs, so enough must be accepted.
    assert!(accepted > cases / 50, "only {accepted} of {cases} inputs were accepted");
}

macro_rules! tests {
    ($($name:ident: $cases:literal,)*) => {
        $(#[test]
        fn $name() {
            run(stringify!($name), $cases);
        })*
    };
}

tests! {
    frames: 2000,
    sse: 2000,
    openai: 500,
    responses: 500,
    anthropic: 500,
    manifests: 400,
    front_matter: 300,
    templates: 150,
    imports: 300,
    exports: 400,
}
