//! What Landlock does not take away: root's powers and kinds of socket.

use std::collections::BTreeMap;

use nix::errno::Errno;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::Plan;

const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
/// What root needs to work on files that other users own: `CHOWN`, `DAC_OVERRIDE`, `FOWNER`,
/// `FSETID`, `KILL`, `SETGID`, `SETUID` and `NET_BIND_SERVICE`. None of them reaches past a mount
/// or a Landlock rule.
const KEPT_CAPABILITIES: u32 = 0b100_1111_1011;
/// x86-64 takes each system call under a second number as well.
const X32_BIT: i64 = 0x4000_0000;

#[repr(C)]
#[derive(Default, Clone, Copy)]
struct Capabilities {
    effective: u32,
    permitted: u32,
    inheritable: u32,
}

/// `no_new_privs` then keeps `exec` from handing them back to root.
pub fn drop_capabilities() -> nix::Result<()> {
    let mut header = [CAPABILITY_VERSION_3, 0];
    let mut sets = [Capabilities::default(); 2];
    // SAFETY: version 3 takes a header of two words and fills two sets, which is what it gets.
    Errno::result(unsafe { libc::syscall(libc::SYS_capget, &mut header, &mut sets) })?;
    let kept = sets[0].permitted & KEPT_CAPABILITIES;
    sets = [
        Capabilities {
            effective: kept,
            permitted: kept,
            inheritable: 0,
        },
        Capabilities::default(),
    ];
    // SAFETY: the same layout, which this call only reads.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, &mut header, &sets) }).map(drop)
}

/// Refuses the socket families that the plan rules out.
pub fn filter_sockets(plan: &Plan) -> Result<(), seccompiler::Error> {
    let family =
        |op, family: i32| SeccompCondition::new(0, SeccompCmpArgLen::Dword, op, family as u64);
    let mut refused = Vec::new();
    if plan.no_network {
        let mut local = vec![libc::AF_UNIX, libc::AF_NETLINK];
        if plan.namespaces {
            local.extend([libc::AF_INET, libc::AF_INET6]);
        }
        let others = local.into_iter().map(|it| family(SeccompCmpOp::Ne, it));
        refused.push(SeccompRule::new(others.collect::<Result<_, _>>()?)?);
    }
    if plan.no_unix_sockets {
        refused.push(SeccompRule::new(vec![family(
            SeccompCmpOp::Eq,
            libc::AF_UNIX,
        )?])?);
    }
    if refused.is_empty() {
        return Ok(());
    }
    // io_uring can make sockets without the system call.
    let calls = [
        (libc::SYS_socket, refused),
        (libc::SYS_io_uring_setup, Vec::new()),
    ];
    let rules: BTreeMap<_, _> = calls
        .into_iter()
        .flat_map(|(call, rules)| [(call | X32_BIT, rules.clone()), (call, rules)])
        .collect();
    let refuse = SeccompAction::Errno(libc::EACCES as u32);
    let arch = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
