use super::*;

impl Fixture {
    /// The library, and each AGENTS.md as `path: text`.
    async fn project(&self, cwd: &str, workspace: Option<&str>) -> (Library, Vec<String>) {
        let workspace = workspace.map(|path| self.path(path));
        let read = self.disk.read_project(&self.path(cwd), workspace.as_deref()).await;
        let (library, files) = read.unwrap();
        let show = |(path, text): &(PathBuf, String)| {
            format!("{}: {text}", path.strip_prefix(&self.root).unwrap().display())
        };
        (library, files.iter().map(show).collect())
    }
}

#[tokio::test]
async fn a_project_is_read_from_its_root_down_to_the_working_directory() {
    let fixture = Fixture::new(&[
        ("AGENTS.md", "above"),
        ("r/.git", "gitdir: elsewhere"),
        ("r/.agents/skills/s/SKILL.md", &definition("s")),
        ("r/.agents/agents/a.md", &definition("a")),
        ("r/AGENTS.md", "root\n"),
        ("r/AGENTS.MD", "outranked"),
        ("r/a/AGENTS.md", " \n"),
        ("r/a/b/Agents.md", "leaf"),
        ("r/a/b/c/AGENTS.md", "below"),
    ]);
    let (library, files) = fixture.project("r/a/b", None).await;
    assert_eq!(files, ["r/AGENTS.md: root", "r/a/b/Agents.md: leaf"]);
    assert_eq!(skills(&library), ["s .agents/skills/s/SKILL.md"]);
    assert_eq!(profiles(&library), ["a"]);
    assert_eq!(fixture.project("r/a/b/deleted", None).await, (library, files));

    let confined = (Library::default(), vec!["r/a/b/Agents.md: leaf".into()]);
    assert_eq!(fixture.project("r/a/b", Some("r/a")).await, confined);
}

#[tokio::test]
async fn instructions_that_cannot_be_read_are_errors() {
    let fixture = Fixture::new(&[("w/.git", ""), ("secret", "Secret")]);
    fixture.write("w/AGENTS.md", b"caf\xe9");
    fixture.fifo("w/a/AGENTS.md");
    fixture.link("w/a/b/AGENTS.md", "gone");
    fixture.link("w/a/b/c/AGENTS.md", fixture.path("secret"));
    fixture.link("w/a/b/c/d/AGENTS.md", fixture.path("no-secret"));
    let (library, files) = fixture.project("w/a/b/c/d", Some("w")).await;
    let expected = [
        "error file-encoding AGENTS.md",
        "error file-unreadable a/AGENTS.md",
        "error file-missing a/b/AGENTS.md",
        "error file-outside a/b/c/AGENTS.md",
        "error file-outside a/b/c/d/AGENTS.md",
    ];
    assert_eq!(diagnostics(&library), expected);
    assert_eq!(files, [""; 0]);
}

#[tokio::test]
async fn project_links_are_followed_unless_they_leave_the_workspace() {
    let fixture = Fixture::new(&[("w/.git", ""), ("shared/skills/s.md", &definition("s"))]);
    fixture.link("w/.agents", "../shared");
    assert_eq!(skills(&fixture.project("w", None).await.0), ["s .agents/skills/s.md"]);
    let (library, _) = fixture.project("w", Some("w")).await;
    assert_eq!(library.skills, []);
    assert_eq!(diagnostics(&library), ["warning file-outside .agents"]);
}

#[tokio::test]
async fn plugin_size_limits_apply_to_projects() {
    let text = definition("a");
    let files =
        [(".git", ""), (".agents/skills/a.md", &text), (".agents/skills/b.md", &definition("b"))];
    let mut fixture = Fixture::new(&files);
    fixture.limit(|limits| limits.plugin_bytes = text.len());
    let (library, _) = fixture.project("", None).await;
    assert_eq!(diagnostics(&library), ["warning limit-exceeded .agents/skills/b.md"]);

    fixture.write(".agents/skills/c.md", definition("c"));
    fixture.limit(|limits| limits.plugin_files = 1);
    let (library, _) = fixture.project("", None).await;
    assert_eq!(diagnostics(&library), ["warning limit-exceeded .agents/skills"]);
}

#[tokio::test]
async fn a_working_directory_is_an_absolute_path_to_a_folder() {
    let fixture = Fixture::new(&[("a/file", "")]);
    fixture.link("circle", "circle");
    assert_eq!(fixture.disk.check_cwd(&fixture.path("a"), None).await, Ok(()));
    let cases = [
        (PathBuf::from("a"), "a is not absolute;"),
        (fixture.path("a/file"), "a/file is not a folder;"),
        (fixture.path("b"), "b does not exist;"),
        (fixture.path("circle"), "circle is too long or a loop"),
    ];
    for (cwd, problem) in cases {
        let (code, message) = fixture.error_of(fixture.disk.check_cwd(&cwd, None).await);
        assert_eq!(code, ErrorCode::InvalidInput);
        assert!(message.contains(problem), "{message}");
    }
}

#[tokio::test]
async fn paths_outside_the_workspace_are_forbidden_whether_or_not_they_exist() {
    let fixture = Fixture::with_plugin("", &[("w/in/file", ""), ("w2/file", "")]);
    fixture.link("alias", "w");
    fixture.link("w/out", "../p");
    fixture.link("w/dangling", "../absent");
    fixture.link("circle", "circle");
    let workspace = Some(fixture.path("alias"));
    let disk = &fixture.disk;
    let workspace = workspace.as_deref();
    let outside =
        ["p", MANIFEST, "absent", "w2", "circle", "w/..", "w/out", "w/dangling", "w/no/../out"];
    for name in outside {
        let path = fixture.path(name);
        let message = format!("{name} is outside the workspace; use a folder in w");
        let expected = (ErrorCode::Forbidden, message);
        assert_eq!(fixture.error_of(disk.check_cwd(&path, workspace).await), expected);
        assert_eq!(fixture.error_of(disk.read_project(&path, workspace).await), expected);
        assert_eq!(fixture.error_of(disk.read_plugin(&path, workspace, None).await), expected);
    }
    for name in ["w", "alias/in", "p/../w", "absent/../w"] {
        assert_eq!(disk.check_cwd(&fixture.path(name), workspace).await, Ok(()));
    }
}
