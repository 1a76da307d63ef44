//! The launcher as a program of its own.

fn main() -> std::process::ExitCode {
    landlock_run::main(std::env::args_os().skip(1))
}
