//! Lays out release builds so that a run maps less of the binary.
//!
//! Most of dsh's resident memory is its own code, which the kernel maps in large blocks around each
//! function that runs. Putting the functions of a usual run side by side halves that.

use std::{env, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let var = |name| env::var(name).unwrap_or_default();
    // Not every linker takes these options, so only the toolchain's own gets them.
    let flags = var("CARGO_ENCODED_RUSTFLAGS");
    let is_own_linker = var("RUSTC_LINKER").is_empty() && !flags.contains("link");
    let is_native = var("TARGET") == var("HOST") && var("TARGET") == "x86_64-unknown-linux-gnu";
    if var("PROFILE") != "release" || !is_native || !is_own_linker {
        return;
    }
    println!(
        "cargo::rustc-link-arg-bins=-T{}/layout.ld",
        var("CARGO_MANIFEST_DIR")
    );
    if glibc_version().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // With the unwinder linked in, each start has one library less to load.
    let unwinder = output("cc", "-print-file-name=libgcc_eh.a");
    if unwinder.is_some_and(|path| Path::new(path.trim()).is_file()) {
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
}

fn output(program: &str, argument: &str) -> Option<String> {
    String::from_utf8(Command::new(program).arg(argument).output().ok()?.stdout).ok()
}

fn glibc_version() -> Option<(u32, u32)> {
    let text = output("getconf", "GNU_LIBC_VERSION")?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
