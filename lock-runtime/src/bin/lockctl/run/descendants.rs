//! Finds the processes that this one has started, directly or not, in Linux's `/proc`.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};

struct Process {
    pid: Pid,
    parent: Pid,
    session: Pid,
    is_zombie: bool,
}

/// The `/proc` of another PID namespace has other numbers, and we would signal strangers.
pub(super) fn can_be_found() -> bool {
    let own = fs::read_link("/proc/self");
    cfg!(target_os = "linux") && own.is_ok_and(|own| own == Path::new(&getpid().to_string()))
}

/// Leaves out a daemon, which has a session of its own, and the `spared` with their descendants.
/// A session that the `command` itself has made is no daemon's.
pub(super) fn find(spared: &[Pid], command: Option<Pid>) -> io::Result<Vec<Pid>> {
    let own = read(getpid()).ok_or_else(|| io::Error::other("can't read /proc"))?;
    let mut children = HashMap::<Pid, Vec<Process>>::new();
    for entry in fs::read_dir("/proc")? {
        let pid = entry?.file_name().to_str().and_then(|pid| pid.parse().ok());
        if let Some(process) = pid.map(Pid::from_raw).and_then(read) {
            children.entry(process.parent).or_default().push(process);
        }
    }
    let (mut found, mut parents) = (Vec::new(), vec![own.pid]);
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            if spared.contains(&child.pid) {
                continue;
            }
            parents.push(child.pid);
            let is_ours = child.session == own.session || Some(child.session) == command;
            // Our own zombie counts, because it may have left a child that this pass has missed.
            if is_ours && (!child.is_zombie || parent == own.pid) {
                found.push(child.pid);
            }
        }
    }
    Ok(found)
}

pub(super) fn signal(processes: &[Pid], signal: Signal) {
    for pid in processes {
        // It fails for a process that has ended, or that we may not signal, as under `sudo`.
        let _ = kill(*pid, signal);
    }
}

fn read(pid: Pid) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The fields follow the program's name, which is in brackets and may hold any byte.
    let fields = stat.rsplit(|byte| *byte == b')').next()?;
    let mut fields = str::from_utf8(fields).ok()?.split_whitespace();
    Some(Process {
        pid,
        is_zombie: fields.next()? == "Z",
        parent: Pid::from_raw(fields.next()?.parse().ok()?),
        session: Pid::from_raw(fields.nth(1)?.parse().ok()?),
    })
}
