//! Any packet is read or refused, and one that was saved for recovery means the same when it is read again.

#![no_main]

use std::path::Path;

use zcode_bridge::supervisor::{Packet, PacketDraft};

libfuzzer_sys::fuzz_target!(|json: &str| {
    let workspace = Path::new("/no/such/workspace");
    let Ok(packet) = Packet::parse(json, workspace) else { return };
    let saved = serde_json::to_string::<PacketDraft>(&packet).unwrap();
    let again = Packet::parse(&saved, workspace).unwrap();
    assert_eq!(again.prompt("go"), packet.prompt("go"));
    for path in ["a", "src/a.js", "test/x/a.lock", ".env"].map(Path::new) {
        assert_eq!(again.may_write(path), packet.may_write(path));
    }
});
