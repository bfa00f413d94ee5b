//! The examples in `--help`.

use clap::Command;

/// Example command lines. A command's help shows all of its own, or the first example of each of
/// its subcommands.
pub const EXAMPLES: &[&str] = &[
    r#"onbook run "Explain this repository""#,
    "onbook run --model openai/smol --base-url http://127.0.0.1:8080/v1",
    r#"onbook run --mode plan --plugin ./house-style "Plan the migration""#,
    r#"onbook run --session SESSION --yes --json "Go ahead""#,
    r#"onbook run --output-schema ticket.json --effort low "File a ticket for the outage""#,
    "onbook acp --model openai/gpt-6.2-sol",
    "onbook serve",
    "onbook serve --listen 0.0.0.0:7420 --store postgres://onbook@db/onbook",
    "onbook plugin install ./house-style",
    "onbook plugin install --watch ./house-style",
    "onbook plugin install 'https://example.com/plugins.git#v2:house-style'",
    "onbook plugin install https://example.com/marketplace.git house-style",
    "onbook plugin plan --install ./new-policy --remove old-policy",
    "onbook plugin apply --install ./new-policy --remove old-policy --if-generation 7",
    "onbook plugin apply --set crm.region=eu",
    "onbook plugin rollback",
    "onbook plugin rollback 7 --force",
    "onbook plugin exposure 8",
    "onbook plugin update house-style",
    "onbook plugin new house-style",
    "onbook plugin check ./house-style",
    "onbook plugin list --tenant acme",
    "onbook plugin history",
    "onbook plugin enable house-style",
    "onbook plugin disable house-style",
    "onbook plugin remove house-style",
    "onbook plugin set-mcp house-style linter off",
    "onbook plugin reload",
    "onbook plugin repair",
    "onbook session list",
    "onbook session list --tenant acme --json",
    "onbook session show SESSION",
    "onbook session messages SESSION",
    "onbook session rename SESSION Refunds",
    "onbook session turns SESSION",
    "onbook session cancel SESSION",
    "onbook session cancel SESSION TURN",
    "onbook session requests SESSION",
    "onbook session request SESSION 3",
    "onbook session request SESSION 3 --body > sent.json",
    "onbook session reload SESSION --profile default",
    "onbook session export SESSION > session.jsonl",
    "onbook session import session.jsonl",
    "onbook session delete SESSION",
    "onbook session expire --older-than 90d --dry-run",
    "onbook session expire --older-than 90d --all-tenants",
    "onbook input list",
    "onbook input list --session SESSION --json",
    "onbook input allow INPUT --by ann",
    r#"onbook input deny INPUT --reason "Refunds over 500 need a ticket""#,
    r#"onbook input answer INPUT "The customer is in Oslo""#,
    "onbook store vacuum",
    #[cfg(feature = "postgres")]
    "onbook store copy --to postgres://onbook@db/onbook",
    "onbook tenant list",
    "onbook tenant set acme model=vendor/large api_key_file=/run/secrets/acme",
    r#"onbook tenant set acme 'allowed_hosts=["example.com"]'"#,
    "onbook tenant set acme tool_rules.refund=admin",
    "onbook tenant unset acme model",
    "onbook tenant unset acme --all",
    "onbook tenant show acme",
    "onbook tenant delete acme --yes",
    "onbook token create --role admin",
    "onbook token create --role user --user ann --tenant acme",
    "onbook token create --role operator --expires-in 12h",
    "onbook token list",
    "onbook token revoke TOKEN_ID",
    "onbook user erase ann --tenant acme",
    "onbook usage --by model",
    "onbook usage --all-tenants --by tenant --from 2026-12-01",
    "onbook usage --user ann --from 2026-12-01 --to 2026-12-31 --by day",
    "onbook doctor",
    "onbook doctor --replay --offline --json",
    "onbook backup /backups/onbook-monday",
    "onbook restore /backups/onbook-monday --home /srv/onbook",
    "onbook completions bash > ~/.local/share/bash-completion/completions/onbook",
    "onbook completions zsh > ~/.zfunc/_onbook",
    "onbook completions fish > ~/.config/fish/completions/onbook.fish",
    "onbook bench turns --quick",
    "onbook bench converge --sessions 1000 --json > converge.json",
];

/// Adds examples to the help of a command and all its subcommands. `path` is how the command is
/// invoked, such as `onbook plugin`.
pub fn add_to_help(command: Command, path: &str) -> Command {
    let path_of = |subcommand: &Command| format!("{path} {}", subcommand.get_name());
    let shown: Vec<_> = if command.has_subcommands() {
        command
            .get_subcommands()
            .filter_map(|subcommand| examples_for(&path_of(subcommand)).next())
            .collect()
    } else {
        examples_for(path).collect()
    };
    let heading = command.get_styles().get_header();
    let help = format!("{heading}Examples:{heading:#}\n  {}", shown.join("\n  "));
    command.after_help(help).mut_subcommands(|subcommand| {
        let path = path_of(&subcommand);
        add_to_help(subcommand, &path)
    })
}

fn examples_for(path: &str) -> impl Iterator<Item = &'static str> {
    let is_word_boundary = |rest: &str| rest.is_empty() || rest.starts_with(' ');
    EXAMPLES
        .iter()
        .copied()
        .filter(move |line| line.strip_prefix(path).is_some_and(is_word_boundary))
}
