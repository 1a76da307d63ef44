//! The command that reaches the far end. Only config goes on its line: the folder, like all that
//! users and models write, travels inside the pipe.

use std::ffi::OsString;
use std::path::PathBuf;

use dsh_runtime::Host;
use url::Url;

use crate::Config;

/// The argument that makes dsh the far end. As a flag, no other program takes it for a task.
const SERVE: &str = "--serve-world";

pub struct Target {
    /// For messages.
    pub name: String,
    pub argv: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    pub workspace: PathBuf,
}

impl Target {
    pub fn parse(config: &Config, host: &Host) -> Result<Self, String> {
        let target = config.target.trim();
        let parsed = if target.starts_with("ssh://") {
            over_ssh(target, config)
        } else {
            over_command(target, config)
        };
        let (name, argv, workspace) = parsed.map_err(|fault| {
            format!(
                "{fault}; a remote is ssh://[USER@]HOST[:PORT]/PATH, \
                 or a command such as \"docker exec -i NAME\""
            )
        })?;
        let env = dsh_world::scrubbed(host, &config.pass_env)
            .map(|(name, value)| (name.clone(), value.clone()));
        Ok(Self {
            name,
            argv,
            workspace,
            env: env.collect(),
        })
    }
}

type Parsed = Result<(String, Vec<String>, PathBuf), &'static str>;

fn over_command(line: &str, config: &Config) -> Parsed {
    let mut argv = shlex::split(line).ok_or("the command has an unclosed quote")?;
    if argv
        .first()
        .is_none_or(|program| program.contains(['@', ':']))
    {
        return Err("that names no machine");
    }
    argv.extend([config.program.clone(), SERVE.into()]);
    Ok((line.to_owned(), argv, config.workspace.clone()))
}

fn over_ssh(target: &str, config: &Config) -> Parsed {
    // The path is taken as written, so `#`, `?` and `%` need no escaping.
    let start = target["ssh://".len()..]
        .find('/')
        .map_or(target.len(), |at| at + "ssh://".len());
    let (authority, path) = target.split_at(start);
    let url = Url::parse(authority).map_err(|_| "the host or port is malformed")?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    // An SSH config may put either on the line of a ProxyCommand.
    let is_plain = |word: &str| {
        !word.starts_with('-')
            && word
                .chars()
                .all(|c| c.is_alphanumeric() || "._-:".contains(c))
    };
    if host.is_empty() || !is_plain(host) || !is_plain(url.username()) {
        return Err("the host or user is malformed");
    }
    if url.password().is_some() {
        return Err("passwords are not supported, so use a key");
    }
    if config.ssh.is_empty() {
        return Err("the ssh setting is empty");
    }
    let mut argv = config.ssh.clone();
    argv.extend(["-T", "-a", "-x", "-o", "BatchMode=yes"].map(String::from));
    if let Some(port) = url.port() {
        argv.extend(["-p".into(), port.to_string()]);
    }
    if !url.username().is_empty() {
        argv.extend(["-l".into(), url.username().into()]);
    }
    // SSH starts in the home, and its shell would not expand a quoted `~`.
    let program = config
        .program
        .strip_prefix("~/")
        .map_or(config.program.clone(), |rest| format!("./{rest}"));
    let program = shlex::try_quote(&program).map_err(|_| "the program setting holds a NUL")?;
    argv.extend(["--".into(), host.into(), format!("{program} {SERVE}")]);
    let workspace = match path {
        "" => config.workspace.clone(),
        _ if path == "/~" || path.starts_with("/~/") => path[1..].into(),
        _ => path.into(),
    };
    Ok((host.to_owned(), argv, workspace))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(target: &str) -> Result<(String, PathBuf), String> {
        let config = Config {
            target: target.into(),
            program: "~/my bin/dsh".into(),
            ..Config::default()
        };
        Target::parse(&config, &Host::default()).map(|it| (it.argv.join("|"), it.workspace))
    }

    #[test]
    fn the_folder_stays_off_the_command_line() {
        let line =
            "ssh|-T|-a|-x|-o|BatchMode=yes|-p|2222|-l|me|--|::1|'./my bin/dsh' --serve-world";
        assert_eq!(
            parse("ssh://me@[::1]:2222/a b/$(x)#%41"),
            Ok((line.into(), "/a b/$(x)#%41".into()))
        );
        assert_eq!(parse("ssh://box/~/app").unwrap().1, PathBuf::from("~/app"));
        let line = "docker|exec|-i|my box|~/my bin/dsh|--serve-world";
        assert_eq!(
            parse("docker exec -i 'my box'"),
            Ok((line.into(), PathBuf::new()))
        );
    }

    #[test]
    fn a_malformed_target_is_refused_with_the_right_form() {
        for target in [
            "",
            "ssh://",
            "ssh://-oX/p",
            "ssh://a;b/p",
            "ssh://u:pw@h/p",
            "ssh://h:x/p",
            "me@box:/p",
            "a 'b",
        ] {
            let error = parse(target).unwrap_err();
            assert!(
                error.contains("ssh://[USER@]HOST") && !error.contains("pw"),
                "{target}: {error}"
            );
        }
    }
}
