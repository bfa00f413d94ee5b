//! A process: one runtime and its connection to the store, until it crashes or restarts.

use std::{fmt, sync::Arc};

use onbook::{Memory, Mode, Result, Runtime, ToolRule};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use crate::{
    checks,
    definitions::{Source, profiles},
    fakes::{FakePorts, HostTool},
    markers::{HOST, marker},
    operations::Client,
    random::{millis_below, one_in},
    trace::cover,
    world::{
        CONVERGENCE_TIMEOUT, HOOK_TIMEOUT, IO_TIMEOUT, InProcesses, MODEL_TIMEOUT, POLL_INTERVAL,
        TICK, TOOL_TIMEOUT, options, reference, unique_number, world,
    },
};

/// Room for the largest system prompt with its tools, and for only a few turns.
const CONTEXT_WINDOW: u64 = 2880;

pub type ProcessId = u32;

pub struct Process {
    pub id: ProcessId,
    settings: ProcessSettings,
    /// `None` once the process has exited.
    connection: Mutex<Option<Arc<Memory>>>,
    crashed: Notify,
    restart: Notify,
}

/// What differs between the processes of one run, as it may during a deploy.
#[derive(Clone, Copy, Debug)]
pub struct ProcessSettings {
    pub resumes_turns: bool,
    tool_rules: &'static [(&'static str, ToolRule)],
}

impl ProcessSettings {
    fn choose() -> Self {
        let has = |which| match which {
            InProcesses::None => false,
            InProcesses::Most => !one_in(3),
            InProcesses::All => true,
        };
        let options = options();
        Self {
            resumes_turns: has(options.resumes_turns),
            tool_rules: if has(options.has_tool_rules) { options.tool_rules } else { &[] },
        }
    }

    pub fn rule_for(self, tool: &str) -> Option<ToolRule> {
        self.tool_rules.iter().find(|(name, _)| *name == tool).map(|(_, rule)| *rule)
    }
}

/// Starts a process, and a new one whenever that exits.
pub async fn supervise(store: Arc<Memory>) {
    loop {
        let process = Arc::new(Process {
            id: unique_number(),
            settings: ProcessSettings::choose(),
            connection: Mutex::new(Some(Arc::new(store.connect()))),
            crashed: Notify::new(),
            restart: Notify::new(),
        });
        tokio::select! {
            biased;
            () = process.crashed.notified() => {}
            result = process.serve() => trace!("{process} exits: {result:?}"),
        }
        process.disconnect();
        sleep(TICK + millis_below(500)).await;
    }
}

impl Process {
    pub fn connection(&self) -> Option<Arc<Memory>> {
        self.connection.lock().clone()
    }

    pub fn is_alive(&self) -> bool {
        self.connection.lock().is_some()
    }

    /// Whether it takes calls: it has started, and has not begun to shut down.
    pub fn is_serving(&self) -> bool {
        world(|world| world.clients.iter().any(|client| client.process.id == self.id))
    }

    /// Disconnects the process at once. Its runtime is dropped within the same instant.
    pub fn crash(&self) {
        cover("crash");
        self.disconnect();
        self.crashed.notify_one();
    }

    pub fn restart(&self) {
        self.restart.notify_one();
    }

    async fn serve(self: &Arc<Self>) -> Result<()> {
        let runtime = self.start_runtime().await?;
        let mut clients = Vec::new();
        for &name in options().tenants() {
            let mut builder = runtime.tenant(name).allow_commands(options().allows_commands(name));
            for (tool, rule) in self.settings.tool_rules {
                builder = builder.tool_rule(*tool, *rule);
            }
            let tenant = builder.open().await?;
            reference(|reference| checks::changes::tenant_opened(reference.tenant(name)));
            tenant.plugins().join_barrier(FakePorts::new(self));
            clients.push(Client { process: self.clone(), tenant });
        }
        if self.is_alive() {
            trace!("{self} serves");
            world(|world| world.clients.append(&mut clients));
        }
        self.restart.notified().await;
        self.stop_serving();
        runtime.shutdown().await
    }

    async fn start_runtime(self: &Arc<Self>) -> Result<Runtime> {
        let ports = || FakePorts::new(self);
        let mut builder = Runtime::builder();
        for tool in HostTool::all(self) {
            builder = builder.tool(tool);
        }
        let version = world(|world| world.host_version);
        trace!("{self} has version {version} of the host's texts, and {:?}", self.settings);
        reference(|reference| reference.observed.processes.insert(self.id, self.settings));
        reference(|reference| reference.observed.host_versions.insert(self.id, version));
        let sources = [(Source::HostDefault, version), (Source::HostSpecialist, version)];
        for profile in profiles(HOST, &sources) {
            builder = builder.profile(profile);
        }
        builder
            .on_this_thread()
            .store(ports())
            .files(ports())
            .clock(ports())
            .ids(ports())
            .model(ports())
            .context_hook(ports())
            .command_hooks(ports())
            .mcp(ports())
            .mode(Mode::new("review", "Review")?.on_enter("Only comment.").on_leave("Edit again."))
            .instructions(marker(HOST, "instructions", version))
            .profile_updates(options().profile_updates)
            .keep_generations(options().keep_generations)
            .on_stale(options().on_stale)
            .idle_unload(options().idle_unload)
            .convergence_timeout(CONVERGENCE_TIMEOUT)
            .io_timeout(IO_TIMEOUT)
            .hook_timeout(HOOK_TIMEOUT)
            .model_timeout(MODEL_TIMEOUT)
            .tool_timeout(TOOL_TIMEOUT)
            .permission_timeout(options().permission_timeout)
            .resume_turns(self.settings.resumes_turns)
            .poll_interval(POLL_INTERVAL)
            .context_window(CONTEXT_WINDOW)
            .start()
            .await
    }

    fn disconnect(&self) {
        self.connection.lock().take();
        self.stop_serving();
    }

    fn stop_serving(&self) {
        let is_own = |client: &mut Client| client.process.id == self.id;
        // Dropped outside `world`, because dropping a tenant may call the ports.
        drop(world(|world| Vec::from_iter(world.clients.extract_if(.., is_own))));
        reference(|reference| checks::loading::process_stopped(reference, self.id));
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {}", self.id)
    }
}
