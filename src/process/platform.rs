//! The system calls that differ between Linux and macOS.

use std::ffi::CStr;
use std::path::PathBuf;
use std::{env, fs, io, mem};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

/// musl's own allocator maps and unmaps memory for each export, and triples the cost of one.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

/// Who sent a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Process,
    Kernel,
    Unknown,
}

#[cfg(target_os = "linux")]
pub(super) fn next_signal(set: &SigSet) -> nix::Result<(Signal, Sender)> {
    // SAFETY: all zeroes are a valid `siginfo_t`.
    let mut info: libc::siginfo_t = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to live values of the right types.
    let number = Errno::result(unsafe { libc::sigwaitinfo(set.as_ref(), &mut info) })?;
    let sender = if info.si_code <= libc::SI_USER { Sender::Process } else { Sender::Kernel };
    Ok((number.try_into()?, sender))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn next_signal(set: &SigSet) -> nix::Result<(Signal, Sender)> {
    // An interrupted `sigwait` reports success and writes nothing, so nix's would read garbage.
    let mut number = 0;
    while number == 0 {
        // SAFETY: both pointers are to live values of the right types.
        let error = unsafe { libc::sigwait(set.as_ref(), &mut number) };
        if error != 0 {
            return Err(Errno::from_raw(error));
        }
    }
    Ok((number.try_into()?, Sender::Unknown))
}

/// It fires when the parent *thread* ends, so spawn from the main thread. A sandbox may refuse it,
/// and macOS has no such request: if we are then killed outright, the child runs on.
pub(super) fn terminate_with_parent() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGTERM);
}

/// Sets the name that `ps` shows. On macOS, tmux reads the file's name, which nothing can change.
pub fn show_as(name: &CStr) {
    #[cfg(target_os = "linux")]
    let shown = {
        unsafe extern "C" {
            static program_invocation_name: *mut libc::c_char;
        }
        let _ = nix::sys::prctl::set_name(name);
        // SAFETY: the C library points this at `argv[0]` before `main`.
        unsafe { program_invocation_name }
    };
    #[cfg(not(target_os = "linux"))]
    // SAFETY: `_NSGetArgv` points at `argv`, whose first entry is a string or null.
    let shown = unsafe { **libc::_NSGetArgv() };
    // SAFETY: no other thread uses `argv`, and `strncpy` writes exactly the old length.
    unsafe {
        if !shown.is_null() && libc::strlen(shown) >= name.count_bytes() {
            libc::strncpy(shown, name.as_ptr(), libc::strlen(shown));
        }
    }
}

/// On Linux it is this very build, even if an upgrade has replaced its file.
pub fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

/// A check of whether a process is stopped, which is safe to make after `fork`.
#[cfg(target_os = "linux")]
pub(super) fn stop_check(pid: Pid) -> Option<impl Fn() -> bool> {
    use std::os::unix::fs::FileExt;
    // A `/proc` of another namespace has other processes under our numbers.
    if fs::read_link("/proc/self").ok()? != std::process::id().to_string() {
        return None;
    }
    let file = fs::File::open(format!("/proc/{pid}/stat")).ok()?;
    Some(move || {
        let mut stat = [0; 128];
        file.read_at(&mut stat, 0).is_ok() && matches!(state(&stat), Some(b'T' | b't'))
    })
}

#[cfg(not(target_os = "linux"))]
pub(super) fn stop_check(pid: Pid) -> Option<impl Fn() -> bool> {
    let (pid, size) = (pid.as_raw(), size_of::<libc::proc_bsdinfo>() as libc::c_int);
    let status = move || {
        // SAFETY: all zeroes are a valid `proc_bsdinfo`, and the call writes at most `size`.
        unsafe {
            let mut info: libc::proc_bsdinfo = mem::zeroed();
            let buffer = (&raw mut info).cast();
            let read = libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, buffer, size);
            (read == size).then_some(info.pbi_status)
        }
    };
    // A sandbox may refuse the call.
    status()?;
    Some(move || status() == Some(libc::SSTOP))
}

/// In a container, often nobody reaps an orphan. macOS has no `/proc`, and launchd reaps at once.
pub(super) fn is_zombie(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/stat")).is_ok_and(|stat| state(&stat) == Some(b'Z'))
}

/// The letter after the name in `/proc/PID/stat`.
fn state(stat: &[u8]) -> Option<u8> {
    let end_of_name = stat.iter().rposition(|byte| *byte == b')')?;
    stat.get(end_of_name + 2).copied()
}
