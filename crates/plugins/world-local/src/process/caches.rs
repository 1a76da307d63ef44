//! Package caches that are private to a workspace.
//!
//! A shared cache holds code that the user later runs outside the sandbox, so it stays unwritable.
//! The tools are pointed at private ones, and still read the user's settings.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use dsh_runtime::Host;
use dsh_world::{Access, Machine};

/// Each tool's variable, and its folder among the private ones.
const CACHES: [(&str, &str); 10] = [
    ("XDG_CACHE_HOME", "."),
    ("npm_config_cache", "npm"),
    ("npm_package_config_node_gyp_devdir", "node-gyp"),
    ("pnpm_config_store_dir", "pnpm"),
    ("YARN_GLOBAL_FOLDER", "yarn-berry"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("UV_TOOL_DIR", "uv-tools"),
    ("GOCACHE", "go-build"),
];
/// Those that hold only downloads. With no network, the user's own are of more use.
const DOWNLOADS: [(&str, &str); 2] = [("GOPATH", "go"), ("GOMODCACHE", "go/pkg/mod")];

/// Sets up the caches in `root`, and returns the variables that lead to them. Commands can write
/// inside its `cargo` and `tools` but cannot replace them, so nothing here follows their links.
pub fn prepare(
    root: &Path,
    access: &Access,
    network: bool,
    host: &Host,
    machine: &Machine,
) -> io::Result<Vec<(&'static str, PathBuf)>> {
    let (cargo, tools) = (root.join("cargo"), root.join("tools"));
    for folder in [&cargo, &tools] {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
    }
    let caches = CACHES.iter().chain(DOWNLOADS.iter().filter(|_| network));
    let mut vars: Vec<_> = caches
        .map(|(name, folder)| (*name, tools.join(folder)))
        .collect();
    let own = |name, default: &str| {
        host.var(name)
            .map_or_else(|| machine.home.join(default), PathBuf::from)
    };

    if network {
        let shared = own("CARGO_HOME", ".cargo");
        for name in ["config", "config.toml", "credentials.toml"] {
            let _ = fs::remove_file(cargo.join(name));
            if let Some(file) = access
                .read(&shared.join(name))
                .ok()
                .filter(|it| it.is_file())
            {
                // Another session may be making the same link.
                let _ = symlink(file, cargo.join(name));
            }
        }
        vars.push(("CARGO_HOME", cargo));
    }

    // npm keeps its mirror and its tokens in one file, which is hidden for the tokens' sake.
    let npmrc = own("NPM_CONFIG_USERCONFIG", ".npmrc");
    if let (Err(_), Ok(settings)) = (access.read(&npmrc), fs::read_to_string(&npmrc)) {
        let copy = tempfile::NamedTempFile::new_in(root)?;
        fs::write(&copy, without_tokens(&settings))?;
        copy.persist(root.join("npmrc"))?;
        vars.push(("NPM_CONFIG_USERCONFIG", root.join("npmrc")));
    }

    // Browsers are installed in the cache folder, and are too large to fetch for each project.
    let browsers = machine.cache_home.join("ms-playwright");
    if host.var("PLAYWRIGHT_BROWSERS_PATH").is_none() && browsers.is_dir() {
        vars.push(("PLAYWRIGHT_BROWSERS_PATH", browsers));
    }
    Ok(vars)
}

fn without_tokens(npmrc: &str) -> String {
    let is_setting = |line: &&str| {
        let key = line
            .split('=')
            .next()
            .unwrap_or_default()
            .trim()
            .to_lowercase();
        !key.starts_with(['#', ';', '_'])
            && !key.contains(":_")
            && !key.ends_with("key")
            && !key.contains("token")
    };
    npmrc
        .trim_start_matches('\u{feff}')
        .split_inclusive('\n')
        .filter(is_setting)
        .map(without_login)
        .collect()
}

/// Takes the user and password out of a URL. Without the line, npm would ask the public registry.
fn without_login(line: &str) -> String {
    let stripped = line.split_once("://").and_then(|(start, rest)| {
        let at = rest.split('/').next()?.rfind('@')?;
        Some(format!("{start}://{}", &rest[at + 1..]))
    });
    stripped.unwrap_or_else(|| line.into())
}
