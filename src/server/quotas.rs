//! The limits on open connections, for the server and for each tenant.

use std::{collections::HashMap, sync::Arc};

use onbook_protocol::{Error, ErrorCode, Result, TenantId};
use parking_lot::Mutex;

use crate::api::Tenant;

#[derive(Default)]
pub struct ConnectionQuotas(Mutex<ConnectionCounts>);

#[derive(Default)]
struct ConnectionCounts {
    total: usize,
    by_tenant: HashMap<TenantId, usize>,
}

/// Counts as one connection of its tenant until it is dropped.
pub struct ConnectionPermit {
    quotas: Arc<ConnectionQuotas>,
    tenant: TenantId,
}

impl ConnectionQuotas {
    pub fn acquire(
        self: &Arc<Self>,
        tenant: &Tenant,
        server_limit: usize,
    ) -> Result<ConnectionPermit> {
        let exceeded = |owner, limit| {
            let message = format!("the {owner}'s max_connections is {limit}; try again later");
            Err(Error::new(ErrorCode::LimitExceeded, message))
        };
        let tenant_limit = tenant.max_connections().unwrap_or(usize::MAX);
        let mut counts = self.0.lock();
        if counts.by_tenant.get(tenant.id()).copied().unwrap_or_default() >= tenant_limit {
            return exceeded("tenant", tenant_limit);
        }
        if counts.total >= server_limit {
            return exceeded("server", server_limit);
        }
        counts.total += 1;
        *counts.by_tenant.entry(tenant.id().clone()).or_default() += 1;
        Ok(ConnectionPermit { quotas: self.clone(), tenant: tenant.id().clone() })
    }

    pub fn open_connections(&self) -> usize {
        self.0.lock().total
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut counts = self.quotas.0.lock();
        counts.total -= 1;
        match counts.by_tenant.get_mut(&self.tenant) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                counts.by_tenant.remove(&self.tenant);
            }
        }
    }
}
