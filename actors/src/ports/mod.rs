//! Everything that the actors need from the outside.

mod clock;
mod extension;
mod files;
mod host;
mod model;
mod parcel;
mod source;
mod store;
mod tool;

pub use clock::{Clock, Ids};
pub use extension::{
    HookDecision, HookInvocation, HookOutput, HookPayload, HookRunner, McpConnection, McpLaunch,
    McpLauncher, TenantAccess,
};
pub use files::{Files, SkillLocation};
pub use host::{Caller, ContextHook, HookContext, HookError, Participant, Remind};
pub use model::{Delta, DeltaStream, Failure, Model, ModelError, Request};
pub use parcel::{Bundle, BundleFiles};
pub use source::{PluginSource, StagedPlugin};
pub use store::{
    BarrierRequest, BarrierResult, Batch, CatalogReferences, Cluster, ClusterEvent, ClusterUpdate,
    DocumentStore, ExpiryCandidate, Lease, LeaseState, LeaseTerm, ListQuery, LogRange,
    MaintenanceStore, SessionKey, Store, StoreError, StoreResult, StoredCatalog, StoredListing,
    StoredLog, StoredToken, TokenCounts, TokenStore, UsageCharge, UsageStore,
};
pub(crate) use tool::Signal;
pub use tool::{Editor, Policy, RawTool, ToolContext, ToolInfo, ToolOutput, Verdict};
