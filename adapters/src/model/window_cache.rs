//! Remembers the context window that a server has stated, for all the models that would ask it alike.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use super::window_lookup::{LOOKUP_TIMEOUT, WindowAnswer, WindowLookup, WindowRoute};

/// A local server may be restarted with another context size.
const REFRESH_AFTER: Duration = Duration::from_secs(5 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// The request that follows the lookup will load the model.
const RETRY_UNLOADED_AFTER: Duration = Duration::from_secs(1);

/// The endpoint's id, the server's name for the model, and where to ask.
type CacheKey = (u64, String, &'static [WindowRoute]);

static CACHES: LazyLock<Mutex<HashMap<CacheKey, Weak<WindowCache>>>> =
    LazyLock::new(Mutex::default);

#[derive(Debug)]
pub struct WindowCache {
    /// `None` while callers should wait for the lookup that is under way.
    answer: watch::Sender<Option<WindowAnswer>>,
    next_lookup: Mutex<Instant>,
}

impl WindowCache {
    /// The cache lives as long as a model holds it.
    pub fn shared(key: CacheKey) -> Arc<Self> {
        let mut caches = CACHES.lock();
        if let Some(cache) = caches.get(&key).and_then(Weak::upgrade) {
            return cache;
        }
        if caches.len() == caches.capacity() {
            caches.retain(|_, cache| cache.strong_count() > 0);
        }
        let cache =
            Arc::new(Self { answer: watch::Sender::new(None), next_lookup: Instant::now().into() });
        caches.insert(key, Arc::downgrade(&cache));
        cache
    }

    /// Callers wait for the first lookup, and for a model that was not loaded. Any other lookup
    /// runs in the background.
    pub async fn get(self: &Arc<Self>, lookup: impl FnOnce() -> WindowLookup) -> Option<u64> {
        if self.claim_lookup() {
            // A task of its own, so that a cancelled turn does not leave the others waiting.
            tokio::spawn(self.clone().refresh(lookup()));
        }
        let known = *self.answer.borrow();
        let answer = match known {
            Some(answer) => answer,
            None => {
                let mut answers = self.answer.subscribe();
                let answered = timeout(2 * LOOKUP_TIMEOUT, answers.wait_for(Option::is_some));
                (*answered.await.ok()?.ok()?)?
            }
        };
        if let WindowAnswer::Stated(tokens) = answer { Some(tokens) } else { None }
    }

    fn claim_lookup(&self) -> bool {
        let now = Instant::now();
        let mut next_lookup = self.next_lookup.lock();
        if now < *next_lookup {
            return false;
        }
        *next_lookup = now + RETRY_AFTER;
        self.answer
            .send_modify(|answer| *answer = answer.filter(|it| *it != WindowAnswer::NotLoaded));
        true
    }

    async fn refresh(self: Arc<Self>, lookup: WindowLookup) {
        let answer = lookup.run().await;
        let had_window = matches!(*self.answer.borrow(), Some(WindowAnswer::Stated(_)));
        let wait = match answer {
            WindowAnswer::Stated(_) | WindowAnswer::NotStated => REFRESH_AFTER,
            WindowAnswer::NotLoaded if !had_window => RETRY_UNLOADED_AFTER,
            WindowAnswer::NotLoaded | WindowAnswer::Failed => RETRY_AFTER,
        };
        *self.next_lookup.lock() = Instant::now() + wait;
        if !had_window || matches!(answer, WindowAnswer::Stated(_)) {
            self.answer.send_replace(Some(answer));
        }
    }
}
