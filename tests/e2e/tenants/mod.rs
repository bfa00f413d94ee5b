//! Tenant isolation, tokens, quotas and usage.

#[cfg(all(feature = "cli", unix))]
mod confinement;
#[cfg(unix)]
mod no_home;
mod quotas;
mod tokens;
mod usage;
