//! Tenants, owners, failing stores, crashes, damage and panics.

#[cfg(all(feature = "cli", target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
pub mod crashes;
#[cfg(unix)]
mod damage;
mod isolation;
mod storage;
