//! The files of plugins, tenants and projects.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use onbook::{Caller, Error, ErrorCode, PluginId, Result, TenantId, async_trait};
use onbook_actors::ports::{
    Files, ListedPlugin, PluginSource, SkillLocation, StagedPlugin, TenantAccess,
};
use onbook_protocol::{Blob, FileChange, Library, Plugin, PluginCommand, Skill};

use super::{FakePorts, plugins};
use crate::{
    checks::{changes, loading},
    definitions::{Definition, Source, profiles},
    faults::{PortCall, with_faults},
    markers::{marker, markers},
    world::{TenantName, reference, tenant_name, unique_number, versions},
};

/// A folder that does not exist.
pub const MISSING_PLUGIN: &str = "missing";
pub const TENANT_SKILL: &str = "tenant";
/// Starts the text of a skill. A marker with the skill's name follows.
pub const SKILL_TEXT: &str = "text of the skill ";

pub fn project_folder(tenant: TenantName) -> PathBuf {
    Path::new("/projects").join(tenant)
}

async fn file_io<T>(ports: &FakePorts, call: PortCall, work: impl FnOnce() -> T) -> Result<T> {
    let result = with_faults(&ports.process, call, async { work() }).await;
    result.map_err(|_| Error::new(ErrorCode::FileUnavailable, "simulated"))
}

#[async_trait]
impl Files for FakePorts {
    async fn stage_plugin(
        &self,
        _: &PluginSource,
        _: TenantAccess<'_>,
        _: Duration,
    ) -> Result<Option<StagedPlugin>> {
        Ok(None)
    }

    async fn read_plugin(
        &self,
        source: &Path,
        _: Option<&Path>,
        _: Option<&ListedPlugin>,
    ) -> Result<Option<Plugin>> {
        let read = || (source != Path::new(MISSING_PLUGIN)).then(|| plugins::read(source));
        file_io(self, PortCall::ReadPlugin, read).await
    }

    async fn read_marketplace(
        &self,
        _: &Path,
        _: Option<&Path>,
    ) -> Result<Option<(PathBuf, Vec<ListedPlugin>)>> {
        unreachable!("the simulation has no marketplace")
    }

    async fn keep_plugin(&self, _: &TenantId, _: &Plugin) -> Result<Option<String>> {
        file_io(self, PortCall::CopyPlugin, || Some(unique_number().to_string())).await
    }

    async fn discard_plugin(&self, _: &TenantId, _: &str) {
        let _ = file_io(self, PortCall::DiscardCopy, || ()).await;
    }

    async fn discard_data(&self, _: &TenantId, _: &PluginId) {}

    async fn sweep_plugins(&self, _: &TenantId, _: BTreeSet<String>) {}

    async fn erase_tenant(&self, _: &TenantId, _: Option<&Path>) -> Result<()> {
        unreachable!("the simulation deletes no tenant")
    }

    async fn read_tenant(&self, tenant: &TenantId) -> Result<Option<Library>> {
        let tenant = tenant_name(tenant);
        let read = || versions(tenant, |versions| *versions);
        let now = file_io(self, PortCall::ReadTenantFiles, read).await?;
        let system_md = Definition { source: Source::SystemMd, version: now.tenant_files / 2 };
        let agent_files = [
            (Source::TenantDefault, now.tenant_default),
            (Source::TenantSpecialist, now.tenant_specialist),
        ];
        let skill = now.tenant_files.div_ceil(2);
        let [default, specialist] =
            agent_files.map(|(source, version)| Some(Definition::at(source, version)?.version));
        let files = [Some(system_md.version), Some(skill), default, specialist];
        reference(|it| changes::files_read(it.tenant(tenant), self.process.id, files));
        Ok(Some(Library {
            instructions: Some(system_md.template(tenant).into()),
            skills: vec![plugins::skill(tenant, TENANT_SKILL, skill)],
            profiles: profiles(tenant, &agent_files),
            ..Library::default()
        }))
    }

    async fn make_folder(&self, _: &Path, _: &Path) -> Result<()> {
        Ok(())
    }

    async fn erase_folder(&self, _: &Path, _: &Path) -> Result<()> {
        Ok(())
    }

    async fn check_cwd(&self, _: &Path, _: Option<&Path>) -> Result<()> {
        file_io(self, PortCall::CheckFolder, || ()).await
    }

    async fn read_project(
        &self,
        folder: &Path,
        _: Option<&Path>,
    ) -> Result<(Library, Vec<(PathBuf, String)>)> {
        let tenant = tenant_name(folder.file_name().unwrap_or_default().to_string_lossy());
        let read = || versions(tenant, |versions| versions.project);
        reference(|it| loading::project_read_started(it, self.process.id));
        let version = file_io(self, PortCall::ReadProject, read).await?;
        reference(|it| loading::project_read(it, tenant, self.process.id, version));
        let agent_files = [(Source::ProjectDefault, version), (Source::ProjectSpecialist, version)];
        let library = Library { profiles: profiles(tenant, &agent_files), ..Library::default() };
        Ok((library, vec![("AGENTS.md".into(), marker(tenant, "project", version))]))
    }

    async fn read_skill(
        &self,
        caller: &Caller,
        location: SkillLocation<'_>,
        skill: &Skill,
        _: &str,
    ) -> Result<String> {
        // A plugin's skill changes with every version of the plugin.
        let version = match location.plugin() {
            Some(plugin) => plugin.version.as_ref().and_then(|it| it.parse().ok()),
            None => markers(&skill.description).into_values().next(),
        };
        let version = version.expect("every skill has a version");
        let marker = marker(tenant_name(caller.tenant()), &skill.name, version);
        file_io(self, PortCall::ReadFile, || format!("{SKILL_TEXT}{marker}, {}", unique_number()))
            .await
    }

    async fn read_command(
        &self,
        _: &Caller,
        _: &Plugin,
        command: &PluginCommand,
        _: &str,
    ) -> Result<String> {
        file_io(self, PortCall::ReadFile, || command.description.clone()).await
    }

    async fn read_blob(&self, _: &Path, _: &Path) -> Result<Option<Blob>> {
        file_io(self, PortCall::ReadFile, || None).await
    }

    async fn apply_change(&self, _: &Path, _: &FileChange) -> Result<bool> {
        file_io(self, PortCall::ChangeFile, || false).await
    }
}
