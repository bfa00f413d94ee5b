//! Nothing of one tenant reaches another.

use onbook::{Caller, Report};

use super::requests::SentRequest;
use crate::{
    markers::foreign_marker,
    reference::Reference,
    trace::{cover, fail},
    world::{TENANTS, TenantName},
};

/// `text` is part of `place`, which belongs to `tenant`.
pub fn check_text(tenant: TenantName, place: &str, text: &str) {
    if let Some(marker) = foreign_marker(text, tenant) {
        fail("tenants are isolated", format_args!("{place} of {tenant} has {marker}"));
    }
}

pub fn check_request(reference: &Reference, request: &SentRequest) {
    let tenant = reference.sessions[&request.session].tenant;
    if tenant == TENANTS[1] {
        cover("request of the second tenant");
    }
    check_text(tenant, "a request", &request.system_prompt);
    for text in request.messages.iter().chain(request.mcp_tools.values()) {
        check_text(tenant, "a request", text);
    }
}

pub fn check_caller(reference: &Reference, caller: &Caller) {
    let id = caller.session();
    let tenant = reference.sessions[id].tenant;
    let named = caller.tenant();
    ensure!(*named == tenant, "tenants are isolated", "{id} of {tenant} calls as {named}");
}

pub fn check_report(reference: &Reference, tenant: TenantName, report: &Report) {
    let exempt = report.exempt.sessions.iter().map(|session| &session.session_id);
    for id in report.late.iter().chain(&report.failed).chain(exempt) {
        let is_own = reference.sessions.get(id).is_none_or(|session| session.tenant == tenant);
        ensure!(is_own, "tenants are isolated", "a report of {tenant} names {id}");
    }
}
