//! Finds the processes that descend from this one.

use std::collections::HashMap;

use nix::unistd::Pid;
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// Remembers our descendants, so that one that loses its parent is still known.
#[derive(Default)]
pub struct Census {
    /// The start time tells a descendant from a later process with the same id.
    started: HashMap<sysinfo::Pid, u64>,
}

impl Census {
    /// Returns the descendants that are alive now.
    pub fn take(&mut self) -> Vec<Pid> {
        let Ok(mut system) = System::new() else { return Vec::new() };
        let facts = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, facts);
        let me = sysinfo::Pid::from_u32(std::process::id());
        let is_ours = |process: &sysinfo::Process| {
            std::iter::successors(Some(process), |child| system.process(child.parent()?))
                .take(system.processes().len())
                .any(|ancestor| {
                    ancestor.parent() == Some(me) || self.started.get(&ancestor.pid()) == Some(&ancestor.start_time())
                })
        };
        self.started = (system.processes().values())
            .filter(|process| process.status() != ProcessStatus::Zombie && is_ours(process))
            .map(|process| (process.pid(), process.start_time()))
            .collect();
        self.started.keys().map(|pid| Pid::from_raw(pid.as_u32().cast_signed())).collect()
    }
}
