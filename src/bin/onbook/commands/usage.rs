//! `onbook usage`.

use onbook::{Day, SessionId, Tenant, UsageGroup, UsageQuery, UsageTotal};
use serde_json::json;

use crate::{
    error::CliResult,
    output::{Output, table},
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
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GroupArg {
    Day,
    User,
    Session,
    Model,
    /// Alone, this gives one total
    Tenant,
}

pub async fn run(tenant: &Tenant, args: UsageArgs, output: Output) -> CliResult {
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
    let totals = tenant.usage(query).await?;
    let heading = [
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
    ];
    output.result(&json!({ "totals": totals }), || match &totals[..] {
        [] => vec!["There are no model requests to count.".to_owned()],
        all => table(heading, all.iter().map(row).collect()),
    })
}

fn row(total: &UsageTotal) -> [String; 11] {
    fn cell(group: Option<impl ToString>) -> String {
        group.map_or_else(|| "-".to_owned(), |group| group.to_string())
    }

    [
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
    ]
}
