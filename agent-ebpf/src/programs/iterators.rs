//! What the iterators are given, and how they answer.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_seq_write;
use bytemuck::Pod;
use probelight_agent_ebpf::settings::Setting;

use crate::kernel::{Object, Untyped};

const S_IFMT: u16 = 0o170_000;
const S_IFSOCK: u16 = 0o140_000;

/// The kernel's `bpf_iter_meta`, which starts with the file that the agent reads.
#[repr(transparent)]
pub struct Output(*const *mut c_void);

/// The kernel's `bpf_iter__task`.
#[repr(C)]
pub struct Task {
    pub output: Output,
    pub task: *const u8,
}

/// The kernel's `bpf_iter__task_file`.
#[repr(C)]
pub struct OpenFile {
    pub output: Output,
    pub task: *const u8,
    descriptor: u64,
    pub file: *const u8,
}

impl OpenFile {
    /// The file's `struct sock`, if it is a socket.
    #[inline(always)]
    pub fn socket(&self) -> Option<Untyped> {
        let file = Untyped::new(self.file);
        if file.follow(Setting::FileInode)?.read::<u16>(Setting::InodeMode) & S_IFMT != S_IFSOCK {
            return None;
        }
        file.follow(Setting::FilePrivate)?.follow(Setting::SocketSock)
    }
}

impl Output {
    #[inline(always)]
    pub fn write<T: Pod>(&self, record: &T) {
        let (start, length) = (core::ptr::from_ref(record).cast(), size_of::<T>() as u32);
        // SAFETY: the verifier checks the file, and the record is as long as we say.
        unsafe { bpf_seq_write((*self.0).cast(), start, length) };
    }
}
