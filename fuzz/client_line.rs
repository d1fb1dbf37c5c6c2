//! Any line from a client is decoded or refused, and any text can be written back as one line.

#![no_main]

use zcode_bridge_protocol::line::{self, Escape};
use zcode_bridge_protocol::stream_json::input::ClientFrame;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = ClientFrame::decode(&line::mend_surrogates(text));
    for escape in [Escape::NonAscii, Escape::LineSeparators] {
        let written = line::encode(&text, escape).unwrap();
        assert!(!written.trim_end_matches('\n').contains(['\n', '\u{2028}', '\u{2029}']));
        assert_eq!(serde_json::from_str::<String>(&written).unwrap(), text);
    }
});
