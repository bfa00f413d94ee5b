//! Mutates text by words, values and lines, so that much of it still parses.

use std::ops::Range;

use fastrand::Rng;

/// Tokens that often break parsers, separated by `|`.
const SPECIAL_TOKENS: &[u8] =
    b"\n|\r|\r\n|\n\n|\t| |\0|\xff|\xc3|\xc3\xa9|\xef\xbb\xbf|\xc2\xa0|\xe2\x80\xa8|\
    \xf0\x9f\xa6\x80|\"|'|`|\\|\\\"|\\n|\\ud800|\\u0000|{|}|[|]|[[[[[[[[|,|:|#|$|@|*|&|/|../|\
    null|true|0|-1|1.10|1e999|18446744073709551615|9223372036854775807|\"\"|[]|{}";

pub fn mutate(input: &mut Vec<u8>, samples: &[Vec<u8>], rng: &mut Rng) {
    let special_tokens: Vec<_> = SPECIAL_TOKENS.split(|byte| *byte == b'|').collect();
    let token = rng.choice(special_tokens).unwrap();
    let sample = rng.choice(samples).unwrap();
    let ends: &[u8] = rng.choice([&b" \n\"':,{}[]"[..], b"\"", b":,}\n", b"\n"]).unwrap();
    let ours = span(input, ends, rng);
    let theirs = span(sample, ends, rng);
    let with_end = |span: Range<usize>, of: &[u8]| span.start..of.len().min(span.end + 1);
    let here = ours.start..ours.start;
    let (place, bytes) = match rng.u8(..13) {
        0..3 => (ours, &sample[theirs]),
        3..6 => (here, &sample[with_end(theirs, sample)]),
        6..8 => (with_end(ours, input), &[][..]),
        8..10 => (ours, token),
        10 => (here, token),
        _ => {
            let at = rng.usize(..=input.len());
            (at..at, token)
        }
    };
    input.splice(place, bytes.iter().copied());
}

/// A random range of `bytes` between two of the delimiters in `ends`.
fn span(bytes: &[u8], ends: &[u8], rng: &mut Rng) -> Range<usize> {
    let at = rng.usize(..=bytes.len());
    let is_end = |byte: &u8| ends.contains(byte);
    let start = bytes[..at].iter().rposition(is_end).map_or(0, |end| end + 1);
    start..bytes[at..].iter().position(is_end).map_or(bytes.len(), |more| at + more)
}
