//! The one call that differs between Linux and macOS.

/// Asks the kernel to make us the parent of our orphaned descendants, and says
/// whether it agreed.
#[cfg(target_os = "linux")]
pub fn adopt_orphans() -> bool {
    nix::sys::prctl::set_child_subreaper(true).is_ok()
}

/// macOS hands every orphan to `launchd`, so the keeper takes a regular census instead.
#[cfg(not(target_os = "linux"))]
pub fn adopt_orphans() -> bool {
    false
}
