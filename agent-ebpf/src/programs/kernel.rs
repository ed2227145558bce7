//! Reads the kernel's structures at the offsets that the agent found in BTF.

use aya_ebpf::{Global, helpers};
use bytemuck::Pod;
use probelight_agent_ebpf::{
    Address, mapped,
    settings::{ABSENT, SOURCES, Setting, Settings},
    tables::Endpoint,
};

pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
pub const IPPROTO_TCP: u8 = 6;

pub const ECONNRESET: u32 = 104;
pub const ECONNREFUSED: u32 = 111;

pub const TCP_ESTABLISHED: u32 = 1;
pub const TCP_SYN_SENT: u32 = 2;
pub const TCP_SYN_RECV: u32 = 3;
pub const TCP_CLOSE_WAIT: u32 = 8;
pub const TCP_LISTEN: u32 = 10;

#[unsafe(no_mangle)]
static SETTINGS: Global<Settings> = Global::new([0; SOURCES.len()]);

#[inline(always)]
pub fn setting(which: Setting) -> u32 {
    // SAFETY: `Global` is transparent, and the table has an entry for each setting.
    unsafe { (&raw const SETTINGS).cast::<u32>().add(which as usize).read_volatile() }
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn current_cgroup() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::generated::bpf_get_current_cgroup_id() }
}

/// Names a socket by its address. Socket cookies reach tracing programs only in Linux 5.12; the
/// swap makes the verifier see a number where it saw a pointer.
#[inline(always)]
pub fn socket_name(socket: *const u8) -> u64 {
    (socket as u64).swap_bytes()
}

/// A pointer to a structure of the kernel's.
pub trait Object: Copy {
    fn new(pointer: *const u8) -> Self;
    fn pointer(self) -> *const u8;
    fn read_at<T: Pod>(self, offset: u32) -> T;

    #[inline(always)]
    fn read<T: Pod>(self, field: Setting) -> T {
        self.read_at(setting(field))
    }

    /// Zero on a kernel without the field.
    #[inline(always)]
    fn read_optional<T: Pod>(self, field: Setting) -> T {
        if setting(field) == ABSENT { T::zeroed() } else { self.read(field) }
    }

    #[inline(always)]
    fn follow(self, field: Setting) -> Option<Self> {
        let pointer = self.read::<usize>(field) as *const u8;
        (!pointer.is_null()).then(|| Self::new(pointer))
    }

    /// A socket's address, from one of two fields by its family.
    #[inline(always)]
    fn address(self, v4: Setting, v6: Setting) -> Address {
        let v6 = setting(v6);
        if v6 == ABSENT || self.read::<u16>(Setting::SockFamily) == AF_INET {
            return mapped(self.read(v4));
        }
        [self.read_at(v6), self.read_at(v6 + 4), self.read_at(v6 + 8), self.read_at(v6 + 12)]
    }

    /// What a socket is connected to.
    #[inline(always)]
    fn remote(self) -> Endpoint {
        Endpoint {
            address: self.address(Setting::SockRemoteV4, Setting::SockRemoteV6),
            port: u16::from_be(self.read(Setting::SockRemotePort)).into(),
        }
    }

    /// The inode number of a socket's network namespace.
    #[inline(always)]
    fn socket_network(self) -> u32 {
        self.follow(Setting::SockNetwork).map_or(0, |net| net.read(Setting::NetworkInode))
    }

    #[inline(always)]
    fn cgroup_id(self) -> u64 {
        self.follow(Setting::CgroupKernfs).map_or(0, |node| node.read(Setting::KernfsId))
    }

    /// The ID of a task's cgroup in the v2 tree.
    #[inline(always)]
    fn task_cgroup(self) -> u64 {
        let cgroup = self.follow(Setting::TaskCgroups);
        cgroup.and_then(|set| set.follow(Setting::CgroupsUnified)).map_or(0, Self::cgroup_id)
    }
}

/// A pointer whose type the verifier knows. Reading through it is a plain load.
#[derive(Clone, Copy)]
pub struct Typed(*const u8);

impl Object for Typed {
    #[inline(always)]
    fn new(pointer: *const u8) -> Self {
        Self(pointer)
    }

    #[inline(always)]
    fn pointer(self) -> *const u8 {
        self.0
    }

    #[inline(always)]
    fn read_at<T: Pod>(self, offset: u32) -> T {
        // SAFETY: the verifier checks this load against BTF, or refuses the program.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }
}

/// Any other pointer. Reading through it takes a helper, which a locked-down kernel withholds.
#[derive(Clone, Copy)]
pub struct Untyped(*const u8);

impl Object for Untyped {
    #[inline(always)]
    fn new(pointer: *const u8) -> Self {
        Self(pointer)
    }

    #[inline(always)]
    fn pointer(self) -> *const u8 {
        self.0
    }

    #[inline(always)]
    fn read_at<T: Pod>(self, offset: u32) -> T {
        let field = self.0.wrapping_add(offset as usize).cast();
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills the value, with zeros after a fault, and any bytes are a valid `Pod`.
        // Its result is not tested, since each test would double the paths that the verifier follows.
        unsafe {
            let size = size_of::<T>() as u32;
            helpers::generated::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size, field);
            value.assume_init()
        }
    }
}
