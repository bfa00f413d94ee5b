//! The input of every check.

use std::path::Path;

use crate::{config::Config, global::GlobalOptions};

/// The installation that is being checked.
pub struct DoctorContext<'a> {
    pub global: &'a GlobalOptions,
    pub home: &'a Path,
    pub config: &'a Config,
}
