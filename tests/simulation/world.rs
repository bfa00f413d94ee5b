//! All state outside the runtime. Each run has its own thread, so this is a thread-local.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    num::NonZeroUsize,
    time::Duration,
};

use fastrand::Rng;
use onbook::{OnStale, ProfileUpdates, ToolRule};

use crate::{fakes::WallClock, faults::Faults, operations::Client, reference::Reference};

pub const CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(1);
pub const IO_TIMEOUT: Duration = Duration::from_secs(3);
pub const HOOK_TIMEOUT: Duration = Duration::from_millis(500);
pub const MODEL_TIMEOUT: Duration = Duration::from_secs(4);
pub const TOOL_TIMEOUT: Duration = Duration::from_secs(2);
pub const POLL_INTERVAL: Duration = Duration::from_secs(3);
pub const SERVER_START_TIMEOUT: Duration = Duration::from_millis(500);
/// The timer's resolution.
pub const TICK: Duration = Duration::from_millis(1);

pub type TenantName = &'static str;
pub const TENANTS: [TenantName; 2] = ["acme", "globex"];
/// The number of plugins that a tenant can install. Both tenants use the same ids.
pub const PLUGINS: usize = 3;

pub struct World {
    pub rng: Rng,
    pub options: RunOptions,
    pub faults: Faults,
    pub clock: WallClock,
    pub reference: Reference,
    /// One for each tenant of each process that takes calls.
    pub clients: Vec<Client>,
    /// The version of the instructions and profiles that a new process gets.
    pub host_version: u32,
    /// The tools that a script or an operation has the model call, one in each of its next answers.
    pub planned_calls: VecDeque<&'static str>,
    /// How many of the next requests a script has the model refuse as too large.
    pub planned_overflows: u32,
    versions: BTreeMap<TenantName, Versions>,
    last_number: u32,
}

/// The choices that differ from run to run.
#[derive(Clone, Copy, Debug)]
pub struct RunOptions {
    pub on_stale: OnStale,
    pub profile_updates: ProfileUpdates,
    pub idle_unload: Duration,
    pub model_calls_tools: bool,
    /// Whether the model loads skills, and a plugin has one that sessions start with.
    pub uses_skills: bool,
    pub keep_generations: NonZeroUsize,
    pub plugins_have_hooks: bool,
    pub plugins_have_servers: bool,
    /// Whether hooks sometimes refuse a prompt or a call, or keep a turn going.
    pub hooks_block: bool,
    /// The runtime paces a tenant only while another is active, so some runs use just one.
    pub uses_second_tenant: bool,
    pub second_tenant_allows_commands: bool,
    pub resumes_turns: InProcesses,
    pub permission_timeout: Duration,
    pub has_client_tools: bool,
    pub tool_rules: &'static [(&'static str, ToolRule)],
    pub has_tool_rules: InProcesses,
}

/// Which of a run's processes have a setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InProcesses {
    None,
    Most,
    All,
}

/// The current version of each text of one tenant that reaches the model.
#[derive(Clone, Copy, Default)]
pub struct Versions {
    pub plugins: [u32; PLUGINS],
    /// `SYSTEM.md` and the tenant's skill change in turn.
    pub tenant_files: u32,
    pub tenant_default: u32,
    pub tenant_specialist: u32,
    pub project: u32,
    pub host_state: u32,
}

thread_local!(static WORLD: RefCell<Option<World>> = const { RefCell::new(None) });

impl World {
    pub fn begin(seed: u64) {
        WORLD.set(Some(Self {
            rng: Rng::with_seed(seed),
            options: RunOptions::default(),
            faults: Faults::default(),
            clock: WallClock::new(),
            reference: Reference::new(),
            clients: Vec::new(),
            host_version: 0,
            planned_calls: VecDeque::new(),
            planned_overflows: 0,
            versions: BTreeMap::new(),
            last_number: 0,
        }));
    }

    pub fn end() {
        WORLD.take();
    }
}

impl RunOptions {
    /// Must come before the processes start.
    pub fn apply(self) {
        world(|world| {
            world.options = self;
            world.reference.observed.profile_updates = self.profile_updates;
            for tenant in world.reference.tenants.values_mut() {
                tenant.keep_generations = self.keep_generations.get();
            }
        });
    }

    pub fn tenants(self) -> &'static [TenantName] {
        if self.uses_second_tenant { &TENANTS } else { &TENANTS[..1] }
    }

    pub fn allows_commands(self, tenant: TenantName) -> bool {
        tenant == TENANTS[0] || self.second_tenant_allows_commands
    }
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            on_stale: OnStale::Fail,
            profile_updates: ProfileUpdates::default(),
            idle_unload: Duration::from_secs(3600),
            model_calls_tools: false,
            uses_skills: false,
            keep_generations: NonZeroUsize::new(50).expect("it is not zero"),
            plugins_have_hooks: false,
            plugins_have_servers: false,
            hooks_block: false,
            uses_second_tenant: true,
            second_tenant_allows_commands: true,
            resumes_turns: InProcesses::None,
            permission_timeout: Duration::from_secs(1),
            has_client_tools: false,
            tool_rules: &[],
            has_tool_rules: InProcesses::All,
        }
    }
}

pub fn world<T>(visit: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| visit(world.as_mut().expect("a run is under way")))
}

pub fn reference<T>(visit: impl FnOnce(&mut Reference) -> T) -> T {
    world(|world| visit(&mut world.reference))
}

pub fn options() -> RunOptions {
    world(|world| world.options)
}

pub fn versions<T>(tenant: TenantName, visit: impl FnOnce(&mut Versions) -> T) -> T {
    world(|world| visit(world.versions.entry(tenant).or_default()))
}

/// A number that this run has not used yet.
pub fn unique_number() -> u32 {
    world(|world| {
        world.last_number += 1;
        world.last_number
    })
}

pub fn tenant_name(id: impl AsRef<str>) -> TenantName {
    TENANTS.into_iter().find(|name| *name == id.as_ref()).expect("there are no other tenants")
}
