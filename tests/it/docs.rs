//! The files that are made from the code, or must keep up with it. `UPDATE=1 cargo test docs::` rewrites the former.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use zcode_bridge::frontend::stream_json::Additions;
use zcode_bridge::supervisor::PacketDraft;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

#[track_caller]
fn check_generated(name: &str, text: &str) {
    if std::env::var_os("UPDATE").is_some() {
        fs::write(path(name), text).unwrap();
    }
    assert!(fs::read_to_string(path(name)).unwrap() == text, "{name} is out of date: run `UPDATE=1 cargo test docs::`");
}

#[test]
fn the_schemas_are_those_of_the_types() {
    for (name, schema) in
        [("stream-json-additions", schemars::schema_for!(Additions)), ("packet", schemars::schema_for!(PacketDraft))]
    {
        check_generated(&format!("protocol/{name}.schema.json"), &format!("{:#}\n", schema.as_value()));
    }
}

#[test]
fn the_reference_lists_every_command_and_flag() {
    let (command, mut text) = (zcode_bridge::cli::command(), String::new());
    let shown =
        |command: &clap::Command| command.get_arguments().filter(|arg| !arg.is_hide_set()).cloned().collect::<Vec<_>>();
    let mut listed = BTreeMap::<String, Vec<clap::Arg>>::new();
    for command in [&command].into_iter().chain(command.get_subcommands()) {
        let (args, is_top) = (shown(command), command.has_subcommands());
        let mut headings: Vec<Option<&str>> = args.iter().map(|arg| arg.get_help_heading()).collect();
        headings.sort_by_key(|heading| args.iter().position(|arg| arg.get_help_heading() == *heading));
        headings.dedup();
        if !is_top {
            text += &format!("\n## {}\n\n{}.\n", command.get_name(), command.get_about().unwrap());
        }
        let mut shared = Vec::new();
        for heading in headings {
            if let Some(heading) = heading.filter(|heading| listed.contains_key(*heading)) {
                let lacks = |arg: &&clap::Arg| args.iter().all(|own| own.get_id() != arg.get_id());
                let lacked: Vec<String> = listed[heading]
                    .iter()
                    .filter(lacks)
                    .map(|arg| format!("`--{}`", arg.get_long().unwrap()))
                    .collect();
                let but = if lacked.is_empty() { String::new() } else { format!(" (but not {})", lacked.join(", ")) };
                shared.push(format!("[{heading}](#{}){but}", heading.to_lowercase().replace(' ', "-")));
                continue;
            }
            text += &heading.map(|heading| format!("\n### {heading}\n")).unwrap_or_default();
            let group = args.iter().filter(|arg| arg.get_help_heading() == heading);
            listed.extend(heading.map(|heading| (heading.to_owned(), group.clone().cloned().collect())));
            let rows: String = group.filter(|arg| is_top || arg.get_long() != Some("state-dir")).map(row).collect();
            if !rows.is_empty() {
                text += &format!("\n| Flag | Meaning |\n|---|---|\n{rows}");
            }
        }
        if !shared.is_empty() {
            text += &format!("\nAlso takes the flags of {}.\n", shared.join(", "));
        }
    }
    const MARK: &str = "<!-- The rest is made from the command line by tests/it/docs.rs. -->\n";
    let old = fs::read_to_string(path("docs/reference.md")).unwrap();
    check_generated("docs/reference.md", &[old.split_once(MARK).unwrap().0, MARK, &text].concat());
}

fn row(arg: &clap::Arg) -> String {
    let name = arg.get_value_names().map_or(arg.get_id().to_string().to_uppercase(), |names| names[0].to_string());
    let long = arg
        .get_long()
        .into_iter()
        .chain(arg.get_visible_aliases().into_iter().flatten())
        .map(|long| format!("--{long}"));
    let flags = arg.get_short().map(|short| format!("-{short}")).into_iter().chain(long).collect::<Vec<_>>().join(", ");
    let (mut usage, mut meaning) = (flags, arg.get_help().map(ToString::to_string).unwrap_or_default());
    if arg.get_action().takes_values() {
        usage = format!("{usage} {name}");
        let values: Vec<String> =
            arg.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
        meaning.extend((!values.is_empty()).then(|| format!(" ({})", values.join(", "))));
        meaning.extend(arg.get_default_values().first().map(|default| format!(" [default: {}]", default.display())));
    }
    format!("| `{}` | {} |\n", usage.trim().replace('|', "\\|"), meaning.trim())
}

#[test]
fn the_reference_names_every_variable_and_exit_code() {
    let reference = fs::read_to_string(path("docs/reference.md")).unwrap();
    let variable = regex::Regex::new(r#"env = "(\w+)"|_VARIABLE: &str = "(ZCODE_APPSERVER\w+|ZAI\w+)""#).unwrap();
    let code = regex::Regex::new(r"(?m)^    \w+ = (\d+),").unwrap();
    let cli = fs::read_dir(path("src/cli")).unwrap().map(|file| file.unwrap().path());
    for file in cli.chain(["src/engine/access.rs", "src/frontend/exit.rs"].map(path)) {
        let source = fs::read_to_string(file).unwrap();
        for found in variable.captures_iter(&source).chain(code.captures_iter(&source)) {
            let name = found.iter().flatten().last().unwrap().as_str();
            assert!(reference.contains(&format!("`{name}`")), "docs/reference.md lacks {name}");
        }
    }
}

#[test]
fn the_sdk_page_gives_the_fate_of_each_claude_option() {
    let (page, command) = (fs::read_to_string(path("docs/sdk.md")).unwrap(), zcode_bridge::cli::command());
    for flag in command.get_arguments().filter(|arg| arg.is_hide_set()).filter_map(|arg| arg.get_long()) {
        assert!(page.contains(&format!("`--{flag}`")), "docs/sdk.md lacks --{flag}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    let link = regex::Regex::new(r"\]\(([\w./-]+)(#[\w-]*)?\)").unwrap();
    let pages = fs::read_dir(path("docs")).unwrap().map(|file| file.unwrap().path());
    for page in pages.filter(|page| page.extension().unwrap() == "md").chain(["README.md", "CONTRIBUTING.md"].map(path))
    {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            assert!(page.with_file_name(&found[1]).exists(), "{}: {}", page.display(), &found[1]);
        }
    }
}

#[test]
fn a_folder_uses_only_those_below_it() {
    let page = fs::read_to_string(path("docs/architecture.md")).unwrap();
    let layers: Vec<&str> =
        page.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0)).collect();
    assert_eq!(layers.len(), 9);
    for (at, layer) in layers.iter().enumerate() {
        let files =
            ignore::Walk::new(path("src").join(layer)).map(Result::unwrap).filter(|entry| entry.path().is_file());
        for file in files {
            let source = fs::read_to_string(file.path()).unwrap();
            let above = layers[..at].iter().find(|above| source.contains(&format!("crate::{above}")));
            assert_eq!(above, None, "{}", file.path().display());
        }
    }
}
