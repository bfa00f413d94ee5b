//! The host's context hook and its participant in the barrier.

use onbook::{Change, ContextHook, HookContext, HookError, Participant, Remind, async_trait};

use super::FakePorts;
use crate::{
    checks::reminders,
    faults::{PortCall, with_faults},
    markers::marker,
    world::{reference, tenant_name, unique_number, versions},
};

#[async_trait]
impl ContextHook for FakePorts {
    fn name(&self) -> &str {
        "host"
    }

    async fn remind(&self, context: &HookContext) -> Result<Option<Remind>, HookError> {
        if !self.process.is_alive() {
            return Ok(None);
        }
        let caller = context.caller();
        let tenant = tenant_name(caller.tenant());
        let number = unique_number();
        reference(|reference| reminders::context_hook_called(reference, caller, number));
        let read = async { versions(tenant, |versions| versions.host_state) };
        let result = with_faults(&self.process, PortCall::ContextHook, read).await;
        let version = result.or(Err("simulated"))?;
        reference(|reference| reminders::context_hook_answered(reference, caller, number, version));
        Ok(Some(Remind::new(version.to_string(), marker(tenant, "host", version))))
    }
}

#[async_trait]
impl Participant for FakePorts {
    fn name(&self) -> &str {
        "host"
    }

    async fn converge(&self, _: &Change) -> Result<(), HookError> {
        let result = with_faults(&self.process, PortCall::Participant, async {}).await;
        Ok(result.or(Err("simulated"))?)
    }
}
