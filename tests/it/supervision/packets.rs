//! Reading packets, and the `packet` command.

use serde_json::{Value, json};
use zcode_bridge::supervisor::Packet;

use super::Site;
use crate::support::has;

#[test]
fn a_packet_may_be_written_as_people_write_them() {
    let site = Site::new("mkdir src");
    let clean = Packet::parse(r#"{"allowed_files": ["src"], "validation": "true"}"#, &site.root).unwrap();
    for text in [
        "\u{feff}{\r\n\t\"allowed_files\": [\"./src/\"],\r\n\t\"validation\": \"true\"\r\n}\r\n",
        r#"{"$schema": "x", "_note": "y", "allowed_files": "src", "forbidden_files": null, "validation_commands": ["true"]}"#,
        &json!({"allowed_files": [site.root.join("src"), "src"], "validation": "true", "objective": ""}).to_string(),
    ] {
        assert_eq!(Packet::parse(text, &site.root).unwrap().prompt("go"), clean.prompt("go"), "{text}");
    }
}

#[test]
fn a_bad_packet_is_refused_with_its_cause() {
    let site = Site::new("ln -s .. out");
    let good = r#""allowed_files": ["src"], "validation": "true""#;
    for (text, said) in [
        (format!(r#"{{{good}, "forbiden_files": ["a"]}}"#), "Did you mean `forbidden_files`?"),
        (format!(r#"{{{good}, "maxChangedFiles": 1}}"#), "Did you mean `max_changed_files`?"),
        (format!(r#"{{{good}, "max_changed_files": "2"}}"#), "max_changed_files: invalid type"),
        (format!(r#"{{{good}, "allowed_files": ["."]}}"#), "duplicate field"),
        (format!(r#"{{{good}, "workspace": "/elsewhere"}}"#), "for the workspace /elsewhere"),
        (format!("{{{good},}}"), "trailing comma"),
        (r#"{"allowed_files": ["../a"], "validation": "true"}"#.into(), "leads out of the workspace"),
        (r#"{"allowed_files": ["out/a"], "validation": "true"}"#.into(), "lead out of the workspace"),
        (r#"{"allowed_files": [], "validation": "true"}"#.into(), "no allowed_files"),
        (r#"{"allowed_files": ["src"]}"#.into(), "no `validation`"),
        (r#"{"allowed_files": ["src"], "validation": "true && git -C . clean -fd"}"#.into(), "can destroy work"),
        (String::new(), "EOF"),
    ] {
        let error = Packet::parse(&text, &site.root).unwrap_err().to_string();
        assert!(error.contains(said), "{text}: {error}");
    }
}

#[test]
fn a_secret_file_is_allowed_only_by_name() {
    let site = Site::new("");
    for (entry, allowed) in
        [(".", false), ("*", false), ("**", false), ("**/*", false), (".env", true), (".env*", true)]
    {
        let packet = site.packet(json!({"allowed_files": [entry], "validation": "true"})).packet.unwrap();
        assert_eq!(packet.may_write(".env".as_ref()), allowed, "{entry}");
    }
}

fn packet(site: &Site, flags: &str) -> Value {
    let output =
        site.try_sh(&format!("$Z packet --workspace . --objective Fix --validation true --out ../p.json {flags}"));
    let printed: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.success(), printed["ok"] != false);
    printed
}

#[test]
fn the_packet_command_writes_what_it_prints_and_refuses_what_is_unsafe() {
    let site = Site::new("");
    let printed =
        packet(&site, "--allowed b --allowed ./a --goal --prompt-out ../prompt --acceptance-criterion 'It adds'");
    has(
        &printed,
        json!({"version": 1, "allowed_files": ["a", "b"], "acceptance_criteria": ["It adds"], "prompt": "~Objective: Fix"}),
    );
    assert_eq!(serde_json::from_str::<Value>(&site.sh("cat ../p.json")).unwrap(), printed);
    assert!(site.sh("cat ../prompt").starts_with("/goal "));
    for (flags, said) in [
        ("--allowed .env", "~secret file"),
        ("--allowed ../a", "~leads out"),
        ("--allowed a --mode 'Full Access'", "~--allow-regular-full-access"),
        ("--allowed a --max-prompt-chars 10", "~--max-prompt-chars"),
        ("--allowed a --vision-image none.png", "~not a file"),
    ] {
        has(&packet(&site, flags), json!({"ok": false, "error": said}));
    }
}

#[test]
fn a_colour_sample_is_the_exact_pixel() {
    let site = Site::new("");
    let mut encoder = png::Encoder::new(std::fs::File::create(site.root.join("card.png")).unwrap(), 2, 2);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header().unwrap().write_image_data(&[0, 0, 0, 26, 115, 232, 1, 2, 3, 4, 5, 6]).unwrap();
    let printed =
        packet(&site, "--allowed a --vision-color-sample accent=card.png@1,0 --vision-color-sample b=card.png@0,1");
    let samples = json!([{"name": "accent", "hex": "#1A73E8", "rgba": [26, 115, 232, 255]}, {"hex": "#010203"}]);
    has(
        &printed,
        json!({"vision": {"required": true, "image_files": ["card.png"], "color_samples": samples}, "prompt": "~#1A73E8"}),
    );
    has(&packet(&site, "--allowed a --vision-color-sample a=card.png@2,0"), json!({"error": "~2 by 2"}));
}

#[test]
#[ignore = "reads ../shared"]
fn golden_packets_load_unchanged() {
    let site = Site::new("");
    for (name, allowed) in [("minimal", "src/ledger.js"), ("full", "src/money.js"), ("vision", "src/card.css")] {
        let text = std::fs::read_to_string(format!("../shared/golden/supervisor/packet-{name}.json")).unwrap();
        let text = text.replace("\"/workspace\"", &json!(site.root).to_string());
        let loaded = Packet::parse(&text, &site.root).unwrap();
        assert!(loaded.may_write(allowed.as_ref()) && !loaded.may_write("test/ledger.test.js".as_ref()));
        let written = packet(&site, "--allowed a");
        assert!(
            serde_json::from_str::<Value>(&text)
                .unwrap()
                .as_object()
                .unwrap()
                .keys()
                .all(|key| written.get(key).is_some())
        );
    }
}
