//! The program's allocator, and the return of its free memory to the system.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RELEASE_PERIOD: Duration = Duration::from_secs(4);

/// By itself mimalloc returns free memory only while it is in use, so a process that falls idle after a
/// burst would keep all of it.
pub async fn release_free_memory() {
    loop {
        tokio::time::sleep(RELEASE_PERIOD).await;
        mimalloc::collect(true);
    }
}
