//! `onbook usage`.

use onbook::{Day, SessionId, TenantId, UsageGroup, UsageQuery, UsageTotal, internal};
use serde::Serialize;
use serde_json::json;

use crate::{
    error::CliResult,
    output::{Output, table},
    setup::Launcher,
};

#[derive(clap::Args)]
pub struct UsageArgs {
    /// Count only this user's sessions
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Count only this session
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Count only the requests to this model
    #[arg(long, value_name = "PROVIDER/NAME")]
    of_model: Option<String>,
    /// The first day to count, in UTC, such as 2026-12-01
    #[arg(long, value_name = "DAY")]
    from: Option<Day>,
    /// The last day to count
    #[arg(long, value_name = "DAY")]
    to: Option<Day>,
    /// What to keep totals apart by
    #[arg(long, value_name = "GROUPS", value_delimiter = ',', default_value = "day,user,model")]
    by: Vec<GroupArg>,
    /// Count every tenant in the store, each apart
    #[arg(long)]
    all_tenants: bool,
}

#[derive(Serialize)]
struct TenantTotal {
    tenant: TenantId,
    #[serde(flatten)]
    total: UsageTotal,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum GroupArg {
    Day,
    User,
    Session,
    Model,
    /// Every tenant, unless --tenant names one
    Tenant,
}

pub async fn run(launcher: &mut Launcher<'_>, args: UsageArgs, output: Output) -> CliResult {
    let runtime = launcher.start_runtime().await?.runtime;
    let global = launcher.global;
    let tenants =
        if args.all_tenants || (args.by.contains(&GroupArg::Tenant) && !global.is_tenant_named) {
            runtime.stored_tenants().await?
        } else {
            vec![global.tenant.clone()]
        };
    let mut query = UsageQuery::by(args.by.iter().filter_map(|group| match group {
        GroupArg::Day => Some(UsageGroup::Day),
        GroupArg::User => Some(UsageGroup::User),
        GroupArg::Session => Some(UsageGroup::Session),
        GroupArg::Model => Some(UsageGroup::Model),
        GroupArg::Tenant => None,
    }));
    query.user = args.user;
    query.session_id = args.session;
    query.model = args.of_model;
    query.from = args.from;
    query.to = args.to;
    let mut totals = Vec::new();
    for tenant in tenants {
        let found = internal::usage(&runtime, &tenant, query.clone()).await?;
        totals.extend(found.into_iter().map(|total| TenantTotal { tenant: tenant.clone(), total }));
    }
    let heading = [
        "TENANT",
        "DAY",
        "USER",
        "SESSION",
        "MODEL",
        "REQUESTS",
        "INPUT",
        "CACHED",
        "CACHE WRITE",
        "OUTPUT",
        "REASONING",
        "ESTIMATED",
        "COST",
    ];
    output.result(&json!({ "totals": totals }), || match &totals[..] {
        [] => vec!["There are no model requests to count.".to_owned()],
        all => table(heading, all.iter().map(row).collect()),
    })
}

fn row(TenantTotal { tenant, total }: &TenantTotal) -> [String; 13] {
    fn cell(group: Option<impl ToString>) -> String {
        group.map_or_else(|| "-".to_owned(), |group| group.to_string())
    }

    [
        tenant.to_string(),
        cell(total.day),
        cell(total.user.as_ref()),
        cell(total.session_id.as_ref()),
        cell(total.model.as_ref()),
        total.requests.to_string(),
        total.input.to_string(),
        total.cached.to_string(),
        total.cache_write.to_string(),
        total.output.to_string(),
        total.reasoning.to_string(),
        if total.estimated { "yes" } else { "no" }.to_owned(),
        cell(total.cost),
    ]
}
