//! A seccomp filter for read-only commands and those of confined users. It forbids the ways to change
//! something that Landlock does not cover.

use std::collections::BTreeMap;

use libc::{
    BPF_ABS, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO,
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, apply_filter, sock_filter,
};

use crate::sandbox::SandboxPolicy;

/// From `fchmodat2` on, calls seem not to exist, and programs fall back on older ones. That closes
/// the newer ways to set attributes, the x32 numbers, and whatever a later kernel adds.
const FIRST_UNKNOWN: u32 = 452;

#[rustfmt::skip]
const FORBIDDEN: &[i64] = &[
    // A file's mode, owner, times and attributes.
    libc::SYS_fchmod, libc::SYS_fchmodat, libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat,
    libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr,
    libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr,
    // Asking a server or a daemon to make the change.
    libc::SYS_socket, libc::SYS_connect, libc::SYS_bind,
    libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl,
    libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl,
    libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_mq_open, libc::SYS_mq_unlink,
    // Keyrings, and the priorities of other processes.
    libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl,
    libc::SYS_setpriority, libc::SYS_ioprio_set,
    // io_uring's operations would bypass the filter.
    libc::SYS_io_uring_setup,
];

#[rustfmt::skip]
const FORBIDDEN_ON_THIS_PROCESSOR: &[i64] = cfg_select! {
    target_arch = "x86_64" => &[
        libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown,
        libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat,
    ],
    _ => &[],
};

/// These take a process id first, and are allowed with 0, which is the caller.
#[rustfmt::skip]
const ONLY_ON_ITSELF: &[i64] = &[
    libc::SYS_prlimit64, libc::SYS_sched_setaffinity, libc::SYS_sched_setattr,
    libc::SYS_sched_setparam, libc::SYS_sched_setscheduler,
];

#[rustfmt::skip]
const SIGNALS: &[i64] = &[
    libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_pidfd_send_signal,
    libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo,
];
const F_SETOWN_EX: u64 = 15;

/// Other requests can change a file that is open only for reading, as `chattr` does.
#[rustfmt::skip]
const HARMLESS_IOCTLS: &[libc::Ioctl] = &[
    libc::TCGETS, libc::TCGETS2, libc::TIOCGPGRP, libc::TIOCGWINSZ,
    libc::FIOCLEX, libc::FIONCLEX, libc::FIONBIO, libc::FIONREAD,
];

/// Applies the filters to the calling thread. Unless Landlock keeps signals inside the sandbox,
/// none can be sent.
pub fn restrict(policy: &SandboxPolicy, scopes_signals: bool) -> seccompiler::Result<()> {
    apply_filter(&filter(policy, scopes_signals)?)?;
    apply_filter(&only_known_calls())
}

fn filter(policy: &SandboxPolicy, scopes_signals: bool) -> Result<BpfProgram, BackendError> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    let argument =
        |index, op, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value);
    let when = |index, op, value| SeccompRule::new(vec![argument(index, op, value)?]);

    let mut rules = BTreeMap::new();
    rules.extend(FORBIDDEN.iter().chain(FORBIDDEN_ON_THIS_PROCESSOR).map(|call| (*call, vec![])));
    for call in ONLY_ON_ITSELF {
        rules.insert(*call, vec![when(0, Ne, 0)?]);
    }
    let is_other =
        HARMLESS_IOCTLS.iter().map(|request| argument(1, Ne, u64::from(*request as u32)));
    rules.insert(libc::SYS_ioctl, vec![SeccompRule::new(is_other.collect::<Result<_, _>>()?)?]);
    if !policy.read_only {
        // `touch` sets the times of a file that it has opened, and so gives no path.
        let has_path = SeccompCondition::new(1, SeccompCmpArgLen::Qword, Ne, 0)?;
        rules.insert(libc::SYS_utimensat, vec![SeccompRule::new(vec![has_path])?]);
    }
    if !policy.read_only && policy.sandbox.user_network {
        let is_local = [libc::AF_INET, libc::AF_INET6].map(|family| argument(0, Ne, family as u64));
        let is_local = SeccompRule::new(is_local.into_iter().collect::<Result<_, _>>()?)?;
        rules.insert(libc::SYS_socket, vec![is_local]);
        rules.remove(&libc::SYS_connect);
        rules.remove(&libc::SYS_bind);
    }
    // Runtimes talk to their children over pairs, but a pair for datagrams can send to any socket.
    // The bit of `SOCK_DGRAM` is also in `SOCK_RAW`, which means the same here.
    let datagrams = libc::SOCK_DGRAM as u64;
    rules.insert(libc::SYS_socketpair, vec![when(1, MaskedEq(datagrams), datagrams)?]);
    if !scopes_signals {
        rules.extend(SIGNALS.iter().map(|call| (*call, vec![])));
        let by_file = vec![when(1, Eq, libc::F_SETOWN as u64)?, when(1, Eq, F_SETOWN_EX)?];
        rules.insert(libc::SYS_fcntl, by_file);
    }
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let processor = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, processor)?.try_into()
}

/// Written out, since seccompiler cannot compare a call's number with a bound.
fn only_known_calls() -> [sock_filter; 4] {
    let step = |code: u32, k, skip_if_false| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k,
    };
    [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, FIRST_UNKNOWN, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ]
}
