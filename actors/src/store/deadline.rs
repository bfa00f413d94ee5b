//! Puts a timeout on each call to the store, and takes the tenant's permit for it.

use std::{sync::Arc, time::Duration};

use tokio::{sync::SemaphorePermit, time::timeout};

use crate::{
    limiter::TenantLimiter,
    ports::{StoreError, StoreResult},
};

#[derive(Clone)]
pub struct StoreDeadline {
    pub timeout: Duration,
    /// `None` for calls that belong to no tenant.
    pub limiter: Option<Arc<TenantLimiter>>,
}

impl StoreDeadline {
    pub async fn read<T>(&self, call: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
        let _permit = self.permit(false).await?;
        let answer = timeout(self.timeout, call).await;
        answer.map_err(|_| StoreError::Unavailable(self.timed_out()))?
    }

    /// A write that times out may still be stored.
    pub async fn write<T>(&self, call: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
        self.append(false, call).await
    }

    /// A write that `is_plain` adds records, and changes no listing or total.
    pub async fn append<T>(
        &self,
        is_plain: bool,
        call: impl Future<Output = StoreResult<T>>,
    ) -> StoreResult<T> {
        let _permit = self.permit(is_plain).await?;
        let answer = timeout(self.timeout, call).await;
        answer.map_err(|_| StoreError::Uncertain(self.timed_out()))?
    }

    async fn permit(&self, is_plain: bool) -> StoreResult<Option<SemaphorePermit<'_>>> {
        let Some(limiter) = &self.limiter else { return Ok(None) };
        match limiter.store_call(is_plain, self.timeout).await {
            Ok(None) => Err(StoreError::Purged),
            permit => permit.map_err(|_| StoreError::Unavailable(self.timed_out())),
        }
    }

    fn timed_out(&self) -> String {
        format!("it did not answer within {:?}", self.timeout)
    }
}
