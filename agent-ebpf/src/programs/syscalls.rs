//! Notes the failed system calls of containers that are looked into.
//!
//! It runs for every system call of the machine, so the agent attaches it only for moments.

use aya_ebpf::{
    helpers::{
        bpf_get_current_comm, bpf_get_current_uid_gid,
        generated::{
            bpf_get_current_task, bpf_probe_read_kernel_str, bpf_probe_read_user,
            bpf_probe_read_user_str,
        },
    },
    macros::btf_tracepoint,
    programs::BtfTracePointContext,
};
use probelight_agent_ebpf::{
    look::{FOLDER_DEPTH, NOTES, argument},
    settings::Setting,
};

use crate::{
    kernel::{AF_INET6, Object, Untyped, current_cgroup, now_ns, setting},
    maps::{LOOKS, TRACED, value},
};

const ENOENT: u64 = 2;
const HIGHEST_ERROR: i64 = 127;
const AT_FDCWD: i32 = -100;
/// RLIMIT_NOFILE is the eighth of the limits, each of which is two words.
const OPEN_FILES_LIMIT: u32 = 7 * 16;

#[btf_tracepoint(function = "sys_exit")]
fn call_ended(context: BtfTracePointContext) -> u32 {
    let result: i64 = context.arg(1);
    if (-HIGHEST_ERROR..0).contains(&result) {
        note(Untyped::new(context.arg(0)), result.unsigned_abs());
    }
    0
}

#[inline(always)]
fn note(registers: Untyped, error: u64) -> Option<()> {
    let notes = value(LOOKS.get_ptr_mut(current_cgroup()))?;
    let number: u32 = registers.read(Setting::CallNumber);
    let traced = *TRACED.get(number).filter(|traced| traced.errors >> (error % 64) & 1 != 0)?;
    let [missing_files, other_calls] = &mut notes.calls;
    let (count, calls) = if error == ENOENT {
        (&mut notes.missing_files, missing_files)
    } else {
        (&mut notes.other_calls, other_calls)
    };
    *count += 1;
    let call = &mut calls[*count as usize % NOTES];
    // SAFETY: the helper has no preconditions.
    let task = Untyped::new(unsafe { bpf_get_current_task() } as *const u8);
    (call.time_ns, call.number, call.error) = (now_ns(), number as u16, error as u16);
    call.user = bpf_get_current_uid_gid() as u32;
    call.process = bpf_get_current_comm().unwrap_or_default();
    call.open_files_limit = task
        .follow(Setting::TaskSignal)?
        .read_at(setting(Setting::SignalLimits) + OPEN_FILES_LIMIT);
    call.argument[0] = 0;
    call.folder.iter_mut().for_each(|name| name[0] = 0);

    let [first, second] =
        [registers.read::<usize>(Setting::CallFirst), registers.read(Setting::CallSecond)];
    let (to, room) = (call.argument.as_mut_ptr().cast(), call.argument.len() as u32);
    let (descriptor, path) = match traced.argument {
        argument::PATH => (AT_FDCWD, first),
        argument::PATH_AT => (first as i32, second),
        argument::DESCRIPTOR => (first as i32, 0),
        argument::ADDRESS => {
            // SAFETY: the helper catches faults, and a socket address of either family fits.
            unsafe { bpf_probe_read_user(to, 8, second as *const _) };
            if u16::from_ne_bytes([call.argument[0], call.argument[1]]) == AF_INET6 {
                // SAFETY: the same.
                unsafe { bpf_probe_read_user(to, 24, second as *const _) };
            }
            return None;
        }
        _ => return None,
    };
    // SAFETY: the helper catches faults, and stays within the array.
    unsafe { bpf_probe_read_user_str(to, room, path as *const _) };
    if call.argument[0] != b'/' {
        name_folders(kernel_path(task, descriptor)?, &mut call.folder);
    }
    Some(())
}

/// The `struct path` of one of a task's descriptors.
#[inline(always)]
fn kernel_path(task: Untyped, descriptor: i32) -> Option<Untyped> {
    let (holder, offset) = if descriptor == AT_FDCWD {
        (task.follow(Setting::TaskFs)?.pointer(), setting(Setting::FsPwd))
    } else {
        let table = task.follow(Setting::TaskFiles)?.follow(Setting::FilesTable)?;
        let file: usize =
            table.follow(Setting::TableFiles)?.read_at(descriptor.cast_unsigned().wrapping_mul(8));
        (file as *const u8, setting(Setting::FilePath))
    };
    Some(Untyped::new(holder.wrapping_add(offset as usize)))
}

/// Walks up to the root. A step that crosses a mount leaves its name empty.
#[inline(always)]
fn name_folders(path: Untyped, names: &mut [[u8; 32]; FOLDER_DEPTH]) -> Option<()> {
    let vfsmount = path.follow(Setting::PathMount)?.pointer();
    let mut mount = Untyped::new(vfsmount.wrapping_sub(setting(Setting::MountVfsmount) as usize));
    let mut dentry = path.follow(Setting::PathDentry)?;
    for name in names {
        if mount.follow(Setting::MountRoot)?.pointer() == dentry.pointer() {
            let parent =
                mount.follow(Setting::MountParent).filter(|it| it.pointer() != mount.pointer())?;
            (dentry, mount) = (mount.follow(Setting::MountPoint)?, parent);
        } else {
            let text = dentry.follow(Setting::DentryName)?.pointer();
            // SAFETY: the helper catches faults, and stays within the array.
            unsafe {
                bpf_probe_read_kernel_str(name.as_mut_ptr().cast(), name.len() as u32, text.cast())
            };
            dentry = dentry.follow(Setting::DentryParent)?;
        }
    }
    Some(())
}
