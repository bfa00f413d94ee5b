//! Agent Skills without a manifest: one skill, a `skills/` folder, or a folder of skills.

use crate::{library::skills, plugins::builder::PluginBuilder};

pub fn read(builder: &mut PluginBuilder) {
    if builder.root.is_skill() {
        skills::read_single(&mut builder.reader, builder.root);
        // Its folder may be called anything, such as `main` after a download.
        if let Some(name) = builder.reader.library.skills.first().map(|skill| skill.name.clone()) {
            builder.name = name;
        }
        return;
    }
    match builder.default_path("skills") {
        Some(folder) => skills::read(&mut builder.reader, &folder),
        None => skills::read_folder(&mut builder.reader, builder.root),
    }
}
