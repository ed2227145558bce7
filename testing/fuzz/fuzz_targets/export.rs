//! Exports, as `--from` reads and prints them.

#![no_main]

use probelight_report::export::{Item, Reader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(reader) = Reader::new(bytes) else { return };
    for item in reader.map_while(Result::ok) {
        if let Item::Event(event) = item {
            let line = probelight_report::event::line(&event);
            assert!(!line.contains(char::is_control), "a terminal would obey {line:?}");
        }
    }
});
