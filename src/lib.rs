//! Hands work to ZCode and judges each turn by the files.
