//! The table of every method that a client can call, and who may call it.
//!
//! A method that is not in the table cannot be reached.

use onbook_protocol::{
    ChangePreview, Comparison, ErasedUser, ExposedSession, Inspection, Marketplace, PluginList,
    RebuiltRequest, Report, Reverted, UsageQuery, UserRole,
};
use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::wire::*;
use crate::access::{
    ChangesRequest, CompareRequest, ExposureRequest, MarketplaceRequest, Page, PluginContent,
    RollbackRequest,
};

/// What a method acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MethodScope {
    /// The client's tenant, or its connection.
    Tenant,
    /// The session that the `sessionId` parameter names.
    Session,
}

/// Defines [`Method`]. A row has the variant, the name on the wire, the lowest role that may call
/// the method and its scope. For Onbook's own methods, the types of the params and result follow.
macro_rules! methods {
    ($($variant:ident = $name:literal, $role:ident, $scope:ident $(, $params:ty => $result:ty)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method {
            $($variant,)*
        }

        impl Method {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The lowest role that may call the method.
            pub fn role(self) -> UserRole {
                match self {
                    $(Self::$variant => UserRole::$role,)*
                }
            }

            pub fn scope(self) -> MethodScope {
                match self {
                    $(Self::$variant => MethodScope::$scope,)*
                }
            }
        }

        fn method_schemas(generator: &mut SchemaGenerator) -> Map<String, Value> {
            let mut methods = Map::new();
            $($(methods.insert($name.to_owned(), json!({
                "role": UserRole::$role,
                "params": generator.subschema_for::<$params>(),
                "result": generator.subschema_for::<$result>(),
            }));)?)*
            methods
        }
    };
}

methods! {
    Initialize = "initialize", User, Tenant;
    Authenticate = "authenticate", User, Tenant;
    CancelRequest = "$/cancel_request", User, Tenant;
    NewSession = "session/new", User, Tenant;
    ListSessions = "session/list", User, Tenant;
    Load = "session/load", User, Session;
    Resume = "session/resume", User, Session;
    Fork = "session/fork", User, Session;
    Prompt = "session/prompt", User, Session;
    Cancel = "session/cancel", User, Session;
    SetMode = "session/set_mode", User, Session;
    SetOption = "session/set_config_option", User, Session;
    Close = "session/close", User, Session;
    Delete = "session/delete", User, Session;
    Steer = "_session/steering", User, Session;

    InstallPlugin = "_onbook/plugin/install", Admin, Tenant, InstallParams => Report;
    EnablePlugin = "_onbook/plugin/enable", Admin, Tenant, PluginParams => Report;
    DisablePlugin = "_onbook/plugin/disable", Admin, Tenant, PluginParams => Report;
    RemovePlugin = "_onbook/plugin/remove", Admin, Tenant, PluginParams => Report;
    ReloadPlugins = "_onbook/plugin/reload", Admin, Tenant, ReloadParams => Report;
    RepairPlugins = "_onbook/plugin/repair", Admin, Tenant, EmptyObject => Report;
    SetMcp = "_onbook/plugin/set_mcp", Admin, Tenant, SetMcpParams => Report;
    PlanChanges = "_onbook/plugin/plan", Admin, Tenant, ChangesRequest => ChangePreview;
    ApplyChanges = "_onbook/plugin/apply", Admin, Tenant, ChangesRequest => Report;
    RollBack = "_onbook/plugin/rollback", Admin, Tenant, RollbackRequest => Report;
    Exposure = "_onbook/plugin/exposure", Admin, Tenant, ExposureRequest => Page<ExposedSession>;
    CompareGenerations = "_onbook/plugin/compare", Admin, Tenant, CompareRequest => Comparison;
    ListMarketplace = "_onbook/plugin/marketplace", Admin, Tenant, MarketplaceRequest => Marketplace;
    ShowPlugin = "_onbook/plugin/show", Admin, Tenant, PluginParams => PluginContent;
    ListPlugins = "_onbook/plugin/list", User, Tenant, EmptyObject => PluginList;
    PluginHistory = "_onbook/plugin/history", Admin, Tenant, PluginHistoryParams => PluginHistoryResult;
    Stats = "_onbook/stats", Admin, Tenant, EmptyObject => StatsResult;
    Usage = "_onbook/usage", User, Tenant, UsageQuery => UsageResult;
    EraseUser = "_onbook/user/erase", Admin, Tenant, EraseUserParams => ErasedUser;
    ListInputs = "_onbook/input/list", User, Tenant, ListInputsParams => ListInputsResult;
    AnswerInput = "_onbook/input/answer", User, Tenant, AnswerInputParams => EmptyObject;
    ListTurns = "_onbook/turn/list", User, Session, SessionPageParams => ListTurnsResult;
    ResumeTurn = "_onbook/turn/resume", User, Session, TurnParams => EmptyObject;
    CancelTurn = "_onbook/turn/cancel", User, Session, TurnParams => EmptyObject;
    Messages = "_onbook/session/messages", User, Session, SessionPageParams => MessagesResult;
    Describe = "_onbook/session/describe", User, Session, SessionParams => DescribeResult;
    Transcript = "_onbook/session/transcript", User, Session, SessionParams => TranscriptResult;
    Inspect = "_onbook/session/inspect", Admin, Session, SessionParams => Inspection;
    ListRequests = "_onbook/session/requests", Admin, Session, ListRequestsParams => ListRequestsResult;
    GetRequest = "_onbook/session/request", Admin, Session, GetRequestParams => RebuiltRequest;
    Compact = "_onbook/session/compact", User, Session, SessionParams => EmptyObject;
    Reload = "_onbook/session/reload", User, Session, SessionParams => EmptyObject;
    SetSettings = "_onbook/session/set_settings", User, Session, SetSettingsParams => EmptyObject;
    SetContext = "_onbook/session/set_context", Admin, Session, SetContextParams => EmptyObject;
    SetTitle = "_onbook/session/set_title", User, Session, SetTitleParams => EmptyObject;
    SetTools = "_onbook/session/set_tools", User, Session, SetToolsParams => EmptyObject;
    Revert = "_onbook/session/revert", User, Session, RevertParams => Reverted;
    ClearRevert = "_onbook/session/revert_clear", User, Session, SessionParams => EmptyObject;
    CommitRevert = "_onbook/session/revert_commit", User, Session, SessionParams => EmptyObject;
    Synthetic = "_onbook/session/synthetic", Admin, Session, SyntheticParams => SyntheticResult;
    Subscribe = "_onbook/session/subscribe", User, Session, SubscribeParams => SubscribeResult;
}

impl Method {
    /// Whether calling the method subscribes the client to the session's updates.
    pub(super) fn subscribes(self) -> bool {
        matches!(
            self,
            Self::Load
                | Self::Resume
                | Self::Subscribe
                | Self::Prompt
                | Self::Steer
                | Self::Synthetic
                | Self::Compact
                | Self::SetMode
                | Self::SetOption
                | Self::SetSettings
                | Self::SetContext
                | Self::SetTitle
                | Self::SetTools
                | Self::ResumeTurn
                | Self::Reload
        )
    }

    /// Whether the session's later requests wait for this one to end. Such a method may read the
    /// store before it acts, so its first poll does not secure its place in the session's mailbox.
    pub(super) fn blocks_session(self) -> bool {
        matches!(self, Self::Cancel | Self::Load | Self::Resume | Self::ResumeTurn)
    }

    /// Whether the method reads or returns something that grows with use, such as a history.
    pub(super) fn has_large_response(self) -> bool {
        matches!(
            self,
            Self::Describe
                | Self::CompareGenerations
                | Self::Exposure
                | Self::Fork
                | Self::GetRequest
                | Self::Inspect
                | Self::ListInputs
                | Self::ListPlugins
                | Self::ListRequests
                | Self::ListSessions
                | Self::ListTurns
                | Self::Load
                | Self::Messages
                | Self::PluginHistory
                | Self::ShowPlugin
                | Self::Subscribe
                | Self::Transcript
                | Self::Usage
        )
    }

    /// Whether `$/cancel_request` applies. Only methods that wait for a turn can be cancelled; the
    /// others are brief and always complete.
    pub(super) fn is_cancellable(self) -> bool {
        matches!(self, Self::Prompt | Self::Compact)
    }
}

/// The JSON Schema of the `_onbook/*` methods and notifications.
pub fn schema() -> Value {
    let mut generator = SchemaSettings::draft2020_12().into_generator();
    let methods = method_schemas(&mut generator);
    let notifications = json!({
        WarningNotification::METHOD: { "params": generator.subschema_for::<WarningNotification>() },
        EventNotification::METHOD: { "params": generator.subschema_for::<EventNotification>() },
    });
    json!({
        "$schema": generator.settings().meta_schema,
        "title": "Onbook's extensions to the Agent Client Protocol",
        "description": "Later versions add methods, fields, codes and events. Ignore those that you do not know.",
        "x-methods": methods,
        "x-notifications": notifications,
        "$defs": generator.take_definitions(true),
    })
}
