//! Which files can weaken a check, judged by their paths.

/// A word of a path that marks tests, their data or their runners.
const TEST_WORDS: &[&str] = &[
    "test",
    "tests",
    "testing",
    "testdata",
    "unittest",
    "spec",
    "specs",
    "e2e",
    "fixture",
    "fixtures",
    "snap",
    "snapshots",
    "golden",
    "mocks",
    "conftest",
    "pytest",
    "jest",
    "vitest",
    "mocharc",
    "playwright",
    "cypress",
    "phpunit",
    "rspec",
    "nextest",
    "bats",
];

/// How the name of a test class ends.
const TEST_CLASSES: &[&str] = &["Test.", "Tests.", "Spec."];

/// How the name of a build or lint file starts, in lower case.
const BUILD_NAMES: &[&str] = &[
    "makefile",
    "gnumakefile",
    "justfile",
    "taskfile",
    "rakefile",
    "gemfile",
    "dockerfile",
    "jenkinsfile",
    "cmakelists.txt",
    "meson.build",
    "build.",
    "configure.ac",
    "cargo.toml",
    "clippy.toml",
    "go.mod",
    "package.json",
    "deno.json",
    "tsconfig",
    "eslint.",
    ".eslint",
    "vite.config.",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "tox.ini",
    "noxfile.py",
    "mypy.ini",
    "ruff.toml",
    "requirements",
    ".coveragerc",
    "pom.xml",
    "settings.gradle",
    "composer.json",
    "mix.exs",
    "package.swift",
    ".gitlab-ci.",
    ".pre-commit-",
    ".gitignore",
];

const BUILD_ENDINGS: &[&str] = &[".mk", ".cmake", ".bzl", ".csproj", ".cabal"];
const BUILD_FOLDERS: &[&str] = &[".github", ".circleci", ".ci", ".cargo"];

/// Whether a file is a test, steers a build, or is named by the check.
pub fn shapes_checks(path: &str, check: Option<&str>) -> bool {
    let lower = path.to_lowercase();
    let name = lower.rsplit('/').next().unwrap_or_default();
    let mut words = lower.split(|c: char| !c.is_alphanumeric());
    let is_test = words.any(|word| TEST_WORDS.contains(&word))
        || TEST_CLASSES.iter().any(|end| path.contains(end));
    let is_build = BUILD_NAMES.iter().any(|start| name.starts_with(start))
        || BUILD_ENDINGS.iter().any(|end| name.ends_with(end))
        || lower.split('/').any(|part| BUILD_FOLDERS.contains(&part));
    is_test || is_build || check.is_some_and(|check| names(check, path))
}

/// Whether a word of a shell command is the end of this path.
fn names(command: &str, path: &str) -> bool {
    let mut words = command.split(|c: char| c.is_whitespace() || "\"';&|()<>=".contains(c));
    words.any(|word| format!("/{path}").ends_with(&format!("/{}", word.trim_start_matches("./"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_build_files_and_the_checks_own_script_are_told_from_the_rest() {
        let check = Some("cd app && ./bin/accept.sh --all");
        let marked = [
            "tests/it.rs",
            "a/test_x.py",
            "x_test.go",
            "ui/__tests__/a.js",
            "a.spec.ts",
            "FooTest.java",
            "Makefile",
            "sub/Cargo.toml",
            "package.json",
            ".github/workflows/ci.yml",
            "app/bin/accept.sh",
        ];
        let plain = [
            "src/lib.rs",
            "src/latest.rs",
            "contest.py",
            "inspect.js",
            "README.md",
            "builder.rs",
        ];
        assert_eq!(marked.iter().find(|path| !shapes_checks(path, check)), None);
        assert_eq!(plain.iter().find(|path| shapes_checks(path, check)), None);
    }
}
