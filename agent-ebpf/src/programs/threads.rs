//! Lists what the pods' threads are doing.

use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use probelight_agent_ebpf::{look::Thread, settings::Setting, tables::role};

use crate::{
    iterators::Task,
    kernel::{Object, Typed, Untyped},
    maps::roles,
};

/// Runs once for each thread.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn pod_threads(context: &Task) -> u32 {
    let task = context.task;
    if task.is_null() {
        return 0;
    }
    let cgroup = Typed::new(task).task_cgroup();
    if roles(cgroup) & role::POD != 0 {
        // SAFETY: the verifier checks that the argument is a task.
        let registers = unsafe { bpf_task_pt_regs(task.cast_mut().cast()) };
        context.output.write(&Thread {
            cgroup,
            state: Untyped::new(task).read(Setting::TaskState),
            call: Untyped::new(registers as *const u8).read(Setting::CallNumber),
        });
    }
    0
}
