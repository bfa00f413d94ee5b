//! Collects everything that the program printed, stored or sent, so that it can be searched.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use crate::support::program::{CommandOutput, Invocation};

/// Captured text, keyed by where it was found.
#[derive(Default)]
pub struct CapturedOutput(BTreeMap<String, String>);

impl CapturedOutput {
    pub fn add(&mut self, place: &str, bytes: impl AsRef<[u8]>) {
        let text = self.0.entry(place.to_owned()).or_default();
        text.extend([&String::from_utf8_lossy(bytes.as_ref()), "\n"]);
    }

    /// Runs a command, and adds its output and its log.
    pub async fn run(&mut self, place: &str, invocation: Invocation) -> CommandOutput {
        let output = invocation.await;
        self.add(place, &output.stdout);
        self.add(&format!("errors of {place}"), &output.stderr);
        output
    }

    /// Adds a folder's files, with their names.
    pub fn add_files(&mut self, place: &str, folder: &Path) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            self.add(place, path.as_os_str().as_encoded_bytes());
            if path.is_dir() {
                self.add_files(place, &path);
            } else {
                self.add(place, fs::read(path).unwrap());
            }
        }
    }

    /// The places that contain any of `forms`.
    pub fn places(&self, forms: &[&str]) -> BTreeSet<&str> {
        let found = self.0.iter().filter(|(_, text)| forms.iter().any(|form| text.contains(form)));
        found.map(|(place, _)| place.as_str()).collect()
    }
}
