use probelight_proto::v1::{Event, Hook, event::Detail};

use crate::Diagnoser;

#[test]
fn a_hook_that_finds_no_room_is_counted() {
    let mut diagnoser = Diagnoser::default();
    for index in 0..10_003 {
        let name = format!("hook-{index}");
        let detail = Some(Detail::Hook(Hook { name: name.clone(), ..Default::default() }));
        diagnoser.observe(&Event { id: name, detail, ..Default::default() });
    }
    assert_eq!(diagnoser.dropped(), 3);
}
