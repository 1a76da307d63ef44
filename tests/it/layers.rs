//! Dependencies point down only: app, then front ends and plugins, then services, then the kernel.

use std::{path::Path, process::Command};

use dsh_support::Value;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Layer {
    Kernel,
    Service,
    Plugin,
    App,
}

/// `None` is for what the product does not contain.
fn layer(folder: &Path) -> Option<Layer> {
    let layers = [
        ("crates/kernel", Layer::Kernel),
        ("sandbox", Layer::Kernel),
        ("crates/services", Layer::Service),
        ("crates/plugins", Layer::Plugin),
        ("crates/frontends", Layer::Plugin),
        ("apps", Layer::App),
    ];
    layers
        .into_iter()
        .find(|(parent, _)| folder.parent().is_some_and(|it| it.ends_with(parent)))
        .map(|(_, layer)| layer)
}

#[test]
fn no_crate_depends_upwards_and_no_plugin_on_another() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let (mut edges, mut faults) = (0, Vec::new());
    for package in metadata["packages"].as_array().unwrap() {
        let Some(from) = layer(
            Path::new(package["manifest_path"].as_str().unwrap())
                .parent()
                .unwrap(),
        ) else {
            continue;
        };
        // Tests may mount real plugins from any layer.
        for dependency in package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["kind"] != "dev")
        {
            let Some(path) = dependency["path"].as_str() else {
                continue;
            };
            edges += 1;
            let allowed = layer(Path::new(path))
                .is_some_and(|to| to < from || (to == from && from <= Layer::Service));
            if !allowed {
                faults.push(format!(
                    "{} ({from:?}) depends on {}",
                    package["name"], dependency["name"]
                ));
            }
        }
    }
    assert!(edges > 0 && faults.is_empty(), "{faults:#?}");
}
