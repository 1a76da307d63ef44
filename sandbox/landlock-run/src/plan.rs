//! The launcher's arguments.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::Error;

/// What a path is opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    /// `--ro`: reading and executing. Below a writable path it holds only with namespaces.
    Read,
    /// `--rw`: every right on files.
    Write,
    /// `--hide`: nothing, whatever holds around it. Without namespaces the folders that lead to it
    /// take no new entries.
    Hide,
    /// `--pin`: it cannot be renamed or removed. This holds only with namespaces.
    Pin,
    /// `--socket`: connecting to a socket that was made outside.
    Connect,
}

const GRANT_FLAGS: [(&str, Grant); 5] = [
    ("--ro", Grant::Read),
    ("--rw", Grant::Write),
    ("--hide", Grant::Hide),
    ("--pin", Grant::Pin),
    ("--socket", Grant::Connect),
];

/// How to confine a command. Whatever no path grants is denied.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    /// Each must exist.
    pub paths: Vec<(Grant, PathBuf)>,
    /// `--namespaces`: add mount, PID and IPC namespaces, and a user namespace if they need one.
    pub namespaces: bool,
    /// `--reap`: wait outside the confinement, and kill all that the command leaves behind.
    pub reap: bool,
    /// `--no-network`: with namespaces only a private loopback remains; without, not even that.
    pub no_network: bool,
    /// `--no-unix-sockets`: for kernels that cannot tell one named socket from another.
    pub no_unix_sockets: bool,
    /// `--abi N`: use no Landlock feature that is newer.
    pub max_abi: Option<u8>,
}

impl Plan {
    /// The arguments that ask for this plan, up to and including `--`.
    pub fn args(&self) -> Vec<OsString> {
        let mut args: Vec<OsString> = Vec::new();
        for (grant, path) in &self.paths {
            let flag = GRANT_FLAGS
                .iter()
                .find(|(_, it)| it == grant)
                .expect("each has a flag")
                .0;
            args.extend([flag.into(), path.into()]);
        }
        let switches = [
            ("--namespaces", self.namespaces),
            ("--reap", self.reap),
            ("--no-network", self.no_network),
            ("--no-unix-sockets", self.no_unix_sockets),
        ];
        args.extend(
            switches
                .iter()
                .filter(|(_, on)| *on)
                .map(|(flag, _)| flag.into()),
        );
        if let Some(abi) = self.max_abi {
            args.extend(["--abi".into(), abi.to_string().into()]);
        }
        args.push("--".into());
        args
    }

    /// Reads a plan and the command that follows it.
    pub(crate) fn parse(args: Vec<OsString>) -> Result<(Self, Vec<OsString>), Error> {
        let mut plan = Self::default();
        let mut args = args.into_iter();
        while let Some(arg) = args.next() {
            let flag = arg.to_string_lossy();
            let mut value = |what| {
                let value = args.next().filter(|value| value != "--");
                value.ok_or_else(|| Error::Usage(format!("{flag} needs {what}")))
            };
            match &*flag {
                "--" => break,
                "--namespaces" => plan.namespaces = true,
                "--reap" => plan.reap = true,
                "--no-network" => plan.no_network = true,
                "--no-unix-sockets" => plan.no_unix_sockets = true,
                "--abi" => {
                    let abi = value("a number")?.to_string_lossy().parse();
                    plan.max_abi =
                        Some(abi.map_err(|_| Error::Usage("--abi needs a number".into()))?);
                }
                "--probe" => return Err(Error::Usage("--probe takes no other argument".into())),
                _ => match GRANT_FLAGS.iter().find(|(name, _)| *name == flag) {
                    Some((_, grant)) => plan.paths.push((*grant, value("a path")?.into())),
                    None => return Err(Error::Usage(format!("unknown argument {flag:?}"))),
                },
            }
        }
        let command: Vec<_> = args.collect();
        if command.is_empty() {
            return Err(Error::Usage("no command; put one after --".into()));
        }
        Ok((plan, command))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_survives_its_own_arguments() {
        let plan = Plan {
            paths: GRANT_FLAGS
                .map(|(flag, grant)| (grant, format!("/a \"{flag}").into()))
                .into(),
            namespaces: true,
            reap: true,
            no_network: true,
            no_unix_sockets: true,
            max_abi: Some(4),
        };
        let command = vec![OsString::from("ls"), "--ro".into()];
        let parsed = Plan::parse([plan.args(), command.clone()].concat()).unwrap();
        assert_eq!(parsed, (plan, command));
    }
}
