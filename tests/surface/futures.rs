//! Every public future is `Send`.

use std::time::Duration;

use futures_util::future::BoxFuture;
use onbook::{
    Agent, Changes, Limits, MessageId, Plugin, PluginUpdates, Runtime, SessionOptions, Tenant,
    Updates, UsageQuery, UserRole, server::Server,
};
use tokio::net::TcpListener;

#[expect(unused_must_use, reason = "it is only compiled")]
fn all_are_send(
    (runtime, tenant, agent): (Runtime, Tenant, Agent),
    (mut changes, mut updates): (Changes, Updates),
    (message, query, listener): (MessageId, UsageQuery, TcpListener),
) -> BoxFuture<'static, onbook::Result<()>> {
    Box::pin(async move {
        Runtime::builder().start().await;
        onbook::check_plugin("", Limits::default()).await;
        runtime.tenant("").open().await;
        runtime.stored_tenants().await;
        runtime.expire_sessions("", Duration::ZERO).run().await;
        runtime.authenticate("").await;
        runtime.delete_tenant("").await;
        runtime.shutdown().await;
        tenant.usage(query).await;

        let tokens = tenant.tokens();
        tokens.create(UserRole::User, None).await;
        tokens.list().await;
        tokens.revoke("").await;

        let plugins = tenant.plugins();
        plugins.install("").await;
        plugins.install_with_progress("", |_| ()).await;
        plugins.install_from_memory(Plugin::new("")).await;
        plugins.enable("").await;
        plugins.disable("").await;
        plugins.remove("").await;
        plugins.set_mcp("", "", true).await;
        plugins.reload().await;
        plugins.reload_one("").await;
        plugins.reload_replacing_files().await;
        plugins.repair().await;
        plugins.list().await;
        plugins.history(None, 0).await;
        plugins.instructions().await;
        plugins.commands().await;
        plugins.change().plan().await?.apply().await;
        plugins.update("").await;
        plugins.rollback(None).await;
        plugins.compare(0, 0).await;
        plugins.exposure(0, None, 0).await;
        plugins.marketplace("").await;
        plugins.text("").await;
        changes.next().await;

        let sessions = tenant.sessions();
        sessions.open("").await;
        sessions.list(None, 0).await;
        sessions.list_of("", None, 0).await;
        sessions.import("").await;

        let session = sessions.create(SessionOptions::new("")).await?;
        session.prompt("").await?.next().await;
        session.command("").await?.finish().await;
        session.has_command("").await;
        session.steer("").await;
        session.synthetic("", true).await;
        session.synthetic_once("", "", true).await;
        session.cancel().await;
        session.subscribe().await;
        session.subscribe_after(0).await;
        session.set_mode("").await;
        session.set_model("").await;
        session.set_folders([]).await;
        session.set_plugin_updates(PluginUpdates::Live).await;
        session.reload().await;
        session.set_profile("").await;
        session.compact().await;
        session.revert(message).await;
        session.revert_history(message).await;
        session.clear_revert().await;
        session.commit_revert().await;
        session.fork().await;
        session.fork_in("").await;
        session.move_to("").await;
        session.set_context("", "").await;
        session.context().await;
        session.start_agent("").await;
        session.summary().await;
        session.transcript().await;
        session.messages(None, 1).await;
        session.inspect().await;
        session.usage().await;
        session.export().await;
        session.requests(None, 0).await;
        session.request(0).await;
        session.unload().await;
        session.delete().await;
        updates.next().await;

        agent.prompt("").await;
        agent.prompt("").await?.output::<String>().await;
        agent.transcript().await;
        agent.compact().await;
        agent.fork().await;
        agent.end().await;

        let server = Server::new(runtime);
        server.advertise("").await;
        server.serve(listener, server.router()).await;
        server.drain(Duration::ZERO).await
    })
}
